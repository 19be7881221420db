"""Takes labels and groups from the names of files and folders. Every path here is relative to its source."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.storage import CODECS
from lingtext.files.locations import TABLES
from lingtext.files.table import MissingColumn
from lingtext.text.cells import folded

# The columns that a path gives: all of it, the folders in it, and its last part without the suffix.
PATH_COLUMNS = FILE, FOLDER, FILE_NAME = ("file", "folder", "file_name")
# The split that each word stands for.
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev")

_SUFFIXES = (".txt", ".text", ".md", *TABLES)
_LABEL_LIKE = re.compile(
    r"(.*[ _])?(labels?|class(es)?|category|categories|target|sentiment|polarity|intent|tags?)([ _.].*)?|y", re.I
)


def splits_in(name: str) -> set[str]:
    """Returns the splits that a name mentions, as `oos_val` and `val2` mention dev."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return {SPLIT_WORDS[word] for word in map(str.lower, words) if word in SPLIT_WORDS}


def is_note(name: str) -> bool:
    """Returns whether a file describes the data beside it."""
    return bool(re.search(r"(?i:(^|[._-])readme($|[._-]))|^(LICEN[CS]E|COPYING|CITATION)\b", name))


def cells_of(column: str, paths: Sequence[str]) -> list[str]:
    """Returns each path's cell in one of PATH_COLUMNS."""
    if folded(column) == FILE_NAME:
        return _file_names(paths)
    return [path.rpartition("/")[0] if folded(column) == FOLDER else path for path in paths]


def labels_of(source: str, paths: Sequence[str], label: str, others: Sequence[str] = ()) -> list[str]:
    """Returns each file's label: the name of its top folder or, if the files are in none, its own name.

    `label` may choose between these by being one of PATH_COLUMNS. If it does not, the names must look like those of
    classes, and none of `others`, the files' columns besides the text, like a column of labels.
    """
    folders = [path.split("/")[:-1] for path in paths]
    while all(folders) and len({parts[0] for parts in folders}) == 1 and folded(label) != FOLDER:
        folders = [parts[1:] for parts in folders]
    is_chosen = folded(label) in PATH_COLUMNS
    origin = FOLDER if (folded(label) == FOLDER if is_chosen else any(folders)) else FILE
    if origin == FOLDER and not all(folders):
        raise UserError(f"{source}: {paths[folders.index([])]} is in no class's folder. Move it, or give --label=file.")
    names = [parts[0] for parts in folders] if origin == FOLDER else _file_names(paths)
    if is_chosen:
        return names
    shown = some_of(distinct := sorted(set(names)))
    if doubt := _doubt(distinct, others):
        raise MissingColumn(
            f"{source} has no column named {label!r}, and {doubt}. If its {origin}s' names ({shown}) are the "
            f"labels, give --label={origin}."
        )
    instead = f" Give --label to use a column instead: {some_of(others)}." if others else ""
    instead += " With --label=file it is the file's." if origin == FOLDER else ""
    notice(f"{source}: each row's label is the name of its {origin}: {shown}.{instead}")
    return names


def _doubt(names: Sequence[str], others: Sequence[str]) -> str:
    """Returns why distinct names may not be those of classes, or ""."""
    if column := next(filter(_LABEL_LIKE.fullmatch, others), None):
        return f"--label={column} would read another"
    if any(folded(name) in ("label", "labels", "text", "texts", "classes", "mapping") for name in names):
        return "its files may be columns, which are named as in texts.txt,label=labels.txt"
    if any(map(splits_in, names)):
        return "seems to hold splits, which are named with --train, --dev and --test"
    patterns = {re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "0", name) for name in names}  # a part may be named by a hash
    if len(patterns) < len(names) or len(names) < 2 or any("=" in name for name in names):
        return "seems to be one table in parts, whose label column is named with --label"
    return ""


def _file_names(paths: Sequence[str]) -> list[str]:
    """Returns the names without what all files of the kind have: `pos` from pos.txt, train_pos.csv or reviews.pos."""
    files = [PurePosixPath(PurePosixPath(path).name) for path in paths]
    files = [file.with_suffix("") if file.suffix.lower() in CODECS else file for file in files]
    suffixes = {file.suffix for file in files}
    if all(suffix.lower() in _SUFFIXES for suffix in suffixes) or (len(suffixes) == 1 and len(set(files)) > 1):
        names = [file.stem for file in files]
    elif len({file.stem for file in files}) == 1 and all(suffixes):
        names = [file.suffix[1:] for file in files]
    else:  # as in sci.med and rec.autos
        names = [file.stem if file.suffix.lower() in _SUFFIXES else file.name for file in files]
    for word in SPLIT_WORDS:
        shorter = [re.sub(rf"^{word}[._ -](?=.)|(?<=.)[._ -]{word}$", "", name, flags=re.I) for name in names]
        if all(map(str.__ne__, names, shorter)):
            return shorter
    return names

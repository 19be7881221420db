"""Finds the files that a name stands for, on this machine or in an object store."""

import contextlib
import fnmatch
import glob
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import format_suffix
from lingtext.core.stores import AnyPath, StorePath, exists, is_folder, path_of

DELIMITED = (".csv", ".tsv", ".tab")
JSON = (".json", ".jsonl", ".ndjson")  # web corpora such as C4 name their JSON Lines .json.gz
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (*DELIMITED, *JSON, ".parquet", *WORKBOOKS, ".arff")
_CLUTTER = ("thumbs.db", "desktop.ini", "icon\r")


def expand(name: str) -> list[AnyPath]:
    """Returns the files that a name stands for.

    The name is a file, a glob pattern, a folder of tables, or several of these as `shlex.join` writes them. A folder of
    documents stands for itself, and so does a name that is not found.
    """
    if found := _found(name):
        return found
    with contextlib.suppress(ValueError):  # a name with one apostrophe
        words = shlex.split(name)
        if len(words) > 1 and _found(words[0]):
            return [path for word in words for path in _found(word) or [path_of(word)]]
    if glob.has_magic("".join(path_of(name).parts)):
        raise UserError(f"{name}: no file matches.")
    return [path_of(name)]


def _found(name: str) -> list[AnyPath]:
    path = path_of(name)
    if is_folder(path):
        return _tables_in(path) or [path]
    if exists(path):
        return [path]
    if (start := _before_wildcards(path)) == path:
        return []
    if isinstance(path, Path):
        return list(map(Path, sorted(glob.glob(str(path), recursive=True))))
    pattern = path.parts[len(start.parts) :]
    return [file for name, file in files_under(start).items() if _matches(name.split("/"), pattern)]


def _before_wildcards(path: AnyPath) -> AnyPath:
    while glob.has_magic("".join(path.parts)) and path != path.parent:
        path = path.parent
    return path


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Returns whether a path fits a glob pattern, in which `**` stands for any number of parts."""
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def relative_names(name: str, paths: Sequence[AnyPath]) -> list[str]:
    """Returns the `paths` from `expand(name)` relative to the folder that `name` gives, or else that they share."""
    root = _before_wildcards(path_of(name)) if not exists(name) else path_of(name)
    depth = len(root.parts)
    if not all(path.parent.parts[:depth] == root.parts for path in paths) or not (depth or _found(name)):
        paths = [Path(os.path.abspath(path)) if isinstance(path, Path) else path for path in paths]
        depth = len(os.path.commonprefix([path.parent.parts for path in paths]))
    return ["/".join(path.parts[depth:]).lstrip("/") for path in paths]


def _tables_in(folder: AnyPath) -> list[AnyPath]:
    """Returns a folder's tables if at least half of its files are tables, and otherwise nothing."""
    # Spark and Hive start the names of their own files with an underscore, as in _SUCCESS.
    found = {name: path for name, path in files_under(folder).items() if "/_" not in f"/{name}"}
    if "dataset_dict.json" in found or {"dataset_info.json", "state.json"} <= set(found):
        raise UserError(f"{folder} is from Hugging Face's save_to_disk. Write each split with to_parquet instead.")
    others = [name for name in found if format_suffix(name) not in TABLES]
    if 2 * len(others) > len(found):
        return []
    if others:
        notice(f"{folder} is read as a folder of tables, without {len(others):,} other files such as {others[0]}.")
    return [path for name, path in found.items() if format_suffix(name) in TABLES]


def files_under(folder: AnyPath) -> dict[str, AnyPath]:
    """Returns every file under a folder by its relative path, in order, without hidden files and unfinished drafts."""
    found = folder.files() if isinstance(folder, StorePath) else dict(_walk(folder))

    def is_shown(name: str) -> bool:
        last = name.rpartition("/")[2].lower()
        return not ("/." in f"/{name}" or last.startswith("~$") or last.endswith((".part", "~")) or last in _CLUTTER)

    return {name: found[name] for name in sorted(filter(is_shown, found))}


def _walk(folder: Path) -> Iterator[tuple[str, Path]]:
    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename}: {error.strerror}.")

    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        subfolders[:] = [
            name
            for name in subfolders  # a link to a folder further up would be followed for ever
            if not name.startswith(".") and not here.resolve().is_relative_to((here / name).resolve())
        ]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        yield from ((prefix + name, here / name) for name in names)

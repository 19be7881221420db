"""Reads users' files, in every supported format, as rows of strings."""

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import format_suffix
from lingtext.files import arff, delimited, folders, json_records, lines, parquet
from lingtext.files.decoding import is_pipe
from lingtext.files.table import Dialect, RowStream, positions

__all__ = ["Dialect", "RowStream", "expand", "positions", "read_table"]


def _read_xlsx(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    from lingtext.files import xlsx  # openpyxl is slow to import

    return xlsx.read(name, columns, dialect)


_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), delimited.read),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_records.read),
    ".parquet": parquet.read,
    **dict.fromkeys((".xlsx", ".xlsm"), _read_xlsx),
    ".arff": arff.read,
}
_UNSUPPORTED = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".pdf"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".arrow", ".feather", ".pkl", ".spacy"),
)


def expand(name: str) -> list[Path]:
    """Returns the files that a name stands for.

    The name is a file, a glob pattern, several files as `shlex.join` writes them, or a folder of tables. A folder of
    documents stands for itself.
    """
    if os.path.isdir(name):
        return _tables_in(name) or [Path(name)]
    if os.path.exists(name):
        return [Path(name)]
    try:
        words = shlex.split(name)
    except ValueError:  # a name with one apostrophe
        words = []
    if len(words) > 1 and os.path.exists(words[0]) and os.path.exists(words[-1]):
        return list(map(Path, words))
    if not glob.has_magic(name):
        return [Path(name)]
    if not (matches := sorted(glob.glob(name, recursive=True))):
        raise UserError(f"{name}: no file matches.")
    return list(map(Path, matches))


def _tables_in(folder: str) -> list[Path]:
    """Returns a folder's tables if at least half of its files are tables, and otherwise nothing."""
    # Spark and Hive start the names of their own files with an underscore, as in _SUCCESS.
    found = {name: path for name, path in folders.files_under(folder).items() if "/_" not in f"/{name}"}
    if "dataset_dict.json" in found or {"dataset_info.json", "state.json"} <= set(found):
        raise UserError(f"{folder} is from Hugging Face's save_to_disk. Write each split with to_parquet instead.")
    others = [name for name in found if format_suffix(name) not in _READERS]
    if 2 * len(others) > len(found):
        return []
    if others:
        notice(f"{folder} is read as a folder of tables, without {len(others):,} other files such as {others[0]}.")
    return [path for name, path in found.items() if format_suffix(name) in _READERS]


def read_table(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Opens one file with the reader that its suffix calls for.

    Args:
        name: The file's path, or `-` for standard input.
        columns: The columns that the file must have, with the text columns first.
        text_columns: How many of `columns` are text columns.
        dialect: What the user has said about the file's format.
    """
    suffix = format_suffix(name)
    if os.path.isdir(name):
        raise UserError(f"{name} is a folder among several names. Name one folder, or only files.")
    if suffix in _UNSUPPORTED:
        raise UserError(
            f"{name}: expected a file that ends in {', '.join(_READERS)} or .txt, and then perhaps in .gz or .zst."
        )
    if _READERS.get(suffix) is delimited.read and not dialect.columns and lines.starts_with_label(name, dialect):
        notice(f"{name} starts with a __label__ word, so it is read in fastText's format and not as a table.")
        return lines.read_text(name, columns, text_columns, dialect)
    if suffix in _READERS:
        return _READERS[suffix](name, columns, dialect)
    if is_pipe(name):
        if dialect.columns:
            return delimited.read(name, columns, dialect)
    elif not lines.is_fasttext(name, dialect):  # spreadsheets save tables as .txt too
        if dialect.delimiter or len(columns) > text_columns or delimited.fits_named_columns(name, dialect):
            return delimited.read(name, columns, dialect)
        if delimited.starts_with_header(name, columns, dialect):
            notice(f"{name} starts with a header that names {columns[0]!r}, so it is read as a table.")
            return delimited.read(name, columns, dialect)
        if len(dialect.columns) > 1:
            notice(f"{name} does not have the {len(dialect.columns)} columns named, so each line is read as a text.")
    return lines.read_text(name, columns, text_columns, dialect)

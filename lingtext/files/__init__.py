"""Reads users' files, in every supported format, as rows of strings."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from lingtext.core.errors import UserError, notice
from lingtext.files import delimited, lines, packed
from lingtext.files.table import Dialect, RowStream, positions

__all__ = ["Dialect", "RowStream", "expand", "positions", "read_table"]

_READERS = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".tab": delimited.read,
    ".jsonl": lines.read_json,
    ".ndjson": lines.read_json,
    ".parquet": packed.read_parquet,
    ".xlsx": packed.read_xlsx,
}
_UNSUPPORTED = (".xls", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".zip", ".json")


def expand(name: str) -> list[Path]:
    """Returns the named file, or the files that a glob pattern matches, in sorted order."""
    if os.path.exists(name) or not glob.has_magic(name):
        return [Path(name)]
    if not (matches := sorted(glob.glob(name, recursive=True))):
        raise UserError(f"{name}: no file matches.")
    return list(map(Path, matches))


def read_table(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Opens one file with the reader that its suffix calls for.

    Args:
        name: The file's path, or `-` for standard input.
        columns: The columns that the file must have, with the text columns first.
        text_columns: How many of `columns` are text columns.
        dialect: What the user has said about the file's format.
    """
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if os.path.isdir(name):
        raise UserError(f"{name} is a folder. Name a file, or a pattern such as '{Path(name, '*.csv')}'.")
    if suffix in _UNSUPPORTED:
        raise UserError(f"{name}: expected a file that ends in {', '.join(_READERS)} or .txt, gzipped or not.")
    if suffix in _READERS:
        return _READERS[suffix](name, columns, dialect)
    if name != "-" and not lines.is_fasttext(name, dialect):  # spreadsheets save tables as .txt too
        if dialect.delimiter or len(columns) > text_columns:
            return delimited.read(name, columns, dialect)
        if delimited.starts_with_header(name, columns, dialect):
            notice(f"{name} starts with a header that names {columns[0]!r}, so it is read as a table.")
            return delimited.read(name, columns, dialect)
    return lines.read_text(name, columns, text_columns, dialect)

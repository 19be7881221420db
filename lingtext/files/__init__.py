"""Reads and writes users' tables, with one reader and one writer for each format."""

import itertools
from collections.abc import Sequence

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import format_suffix
from lingtext.core.stores import is_folder
from lingtext.files import arff, delimited, json_records, lines, parquet
from lingtext.files.decoding import is_pipe, text_lines
from lingtext.files.locations import DELIMITED, JSON, TABLES, WORKBOOKS, expand
from lingtext.files.table import HEADER_ROWS, Dialect, MissingColumn, RowStream, positions

__all__ = ["Dialect", "RowStream", "expand", "positions", "read_table"]

_READERS = {**dict.fromkeys(JSON, json_records.read), ".parquet": parquet.read, ".arff": arff.read}
_UNSUPPORTED = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".pdf"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".arrow", ".feather", ".pkl", ".spacy"),
)


def read_table(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Opens one file with the reader that its suffix calls for.

    Args:
        name: The file's path, or `-` for standard input.
        columns: The columns that the file must have, with the text columns first.
        text_columns: How many of `columns` are text columns.
        dialect: What the user has said about the file's format.
    """
    suffix = format_suffix(name)
    if is_folder(name):
        raise UserError(f"{name} is a folder among several names. Name one folder, or only files.")
    if suffix in _UNSUPPORTED:
        raise UserError(
            f"{name}: expected a file that ends in {', '.join(TABLES)} or .txt, and then perhaps in .gz or .zst."
        )
    if suffix in WORKBOOKS:
        from lingtext.files import xlsx  # openpyxl is slow to import

        return xlsx.read(name, columns, dialect)
    if suffix in _READERS:
        return _READERS[suffix](name, columns, dialect)
    if is_pipe(name):
        is_table, top = bool(suffix in DELIMITED or dialect.columns), []
    else:
        top = list(itertools.islice(text_lines(name, dialect, is_table=True), HEADER_ROWS))
        is_table = _is_table(name, top, columns, text_columns, dialect)
    if not is_table:
        return lines.read_text(name, columns, text_columns, dialect)
    try:
        return delimited.read(name, columns, dialect)
    except MissingColumn:
        if suffix not in DELIMITED:
            lines.refuse_other_prefix(name, top)
        raise


def _is_table(name: str, top: list[str], columns: Sequence[str], text_columns: int, dialect: Dialect) -> bool:
    """Returns whether a text file that starts with the lines `top` is a table, and not one text on each line."""
    if format_suffix(name) in DELIMITED:
        # One line alone could be a header.
        is_fasttext = not dialect.columns and len(top) > 1 and all(line.startswith(lines.PREFIX) for line in top[:2])
        if is_fasttext:
            notice(f"{name} starts with a __label__ word, so it is read in fastText's format and not as a table.")
        return not is_fasttext
    if any(lines.PREFIX in line for line in top):
        return False
    # Spreadsheets save tables as .txt too.
    if dialect.delimiter or len(columns) > text_columns or delimited.fits_named_columns(top, dialect):
        return True
    if top and delimited.is_header(top[0], columns):
        notice(f"{name} starts with a header that names {columns[0]!r}, so it is read as a table.")
        return True
    if len(dialect.columns) > 1:
        notice(f"{name} does not have the {len(dialect.columns)} columns named, so each line is read as a text.")
    return False

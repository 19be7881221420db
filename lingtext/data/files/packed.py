"""Parquet and xlsx."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from lingtext.data.files.table import HEADER_ROWS, Dialect, Table, as_cell, find_header, has_columns, open_bytes
from lingtext.errors import UserError, notice
from lingtext.storage import explaining_gzip


@contextlib.contextmanager
def _explained(name: str, kind: str) -> Iterator[None]:
    try:
        with explaining_gzip(Path(name)), warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            yield
    except (pa.ArrowException, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise UserError(f"{name} is damaged, or is not {kind}: {str(error)[:200]}") from None


def read_parquet(name: str, columns: Sequence[str], dialect: Dialect) -> Table:
    from pyarrow import parquet

    with _explained(name, "Parquet"), open_bytes(name) as file:
        header = parquet.ParquetFile(file).schema_arrow.names

    def rows() -> Iterator[Sequence[str]]:
        with _explained(name, "Parquet"), open_bytes(name) as file:
            for batch in parquet.ParquetFile(file).iter_batches(10_000):
                yield from zip(*(map(as_cell, column.to_pylist()) for column in batch.columns), strict=True)

    return Table(header, rows())


def read_xlsx(name: str, columns: Sequence[str], dialect: Dialect) -> Table:
    """The named sheet, or the first that has the columns. A formula gives the value that was saved with it."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def cells(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs write them wrong
        return ([unescape(as_cell(value)) for value in row] for row in sheet.iter_rows(values_only=True))

    file = open_bytes(name)
    with _explained(name, "an xlsx workbook"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tops = {sheet.title: list(itertools.islice(cells(sheet), HEADER_ROWS)) for sheet in book.worksheets}
    if dialect.sheet and dialect.sheet not in tops:
        raise UserError(f"{name} has no sheet {dialect.sheet!r}. It has {', '.join(tops)}.")
    fitting = [title for title, top in tops.items() if any(has_columns(row, columns) for row in top)]
    title = dialect.sheet or [*fitting, *tops][0]
    if len(fitting) > 1 and not dialect.sheet:
        notice(f"{name}: only the sheet {title!r} is read. --sheet names another of {', '.join(fitting)}.")
    at = find_header(name, tops[title], columns)
    header = tops[title][at]

    def rows() -> Iterator[Sequence[str]]:
        with file, _explained(name, "an xlsx workbook"):
            for row in itertools.islice(cells(book[title]), at + 1, None):
                if any(map(str.strip, row)) or len(header) == 1:
                    yield (row + [""] * len(header))[: len(header)]

    return Table(header, rows())

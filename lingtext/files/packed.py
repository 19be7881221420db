"""Reads the compressed table formats, Parquet and xlsx."""

import contextlib
import itertools
import threading
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_expansion
from lingtext.core.storage import open_bytes
from lingtext.files.table import HEADER_ROWS, Dialect, RowStream, as_cell, find_header, has_columns

# Two threads in `catch_warnings` at once would restore each other's filters, and leave ours in place.
_WARNING_FILTERS = threading.Lock()


@contextlib.contextmanager
def _opened(name: str, kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, and reports any failure to parse it as a UserError."""
    with open_bytes(Path(name)) as file:
        try:
            yield file
        except UserError:
            raise
        except Exception as error:  # a damaged file fails anywhere in these libraries
            raise UserError(f"{name} is damaged, or is not {kind}: {' '.join(str(error).split())[:200]}") from None


def _size_checked(name: str, rows: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    """Yields the rows, and raises once their text is too large for the size of the file.

    Both formats store a repeated text once, so the sizes that they declare do not bound what the rows hold.
    """
    packed, unpacked = Path(name).stat().st_size, 0
    for row in rows:
        check_expansion(name, packed, unpacked := unpacked + sum(map(len, row)))
        yield row


def read_parquet(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads every column of a Parquet file as strings."""
    from pyarrow import parquet

    with _opened(name, "Parquet") as file:
        table = parquet.ParquetFile(file)
        unpacked = sum(table.metadata.row_group(i).total_byte_size for i in range(table.num_row_groups))
        check_expansion(name, Path(name).stat().st_size, unpacked)
        header = table.schema_arrow.names

    def rows() -> Iterator[Sequence[str]]:
        with _opened(name, "Parquet") as file:
            for batch in parquet.ParquetFile(file).iter_batches(256):
                yield from zip(*(_as_strings(column) for column in batch.columns), strict=True)

    return RowStream(header, _size_checked(name, rows()))


def _as_strings(column: pa.Array) -> Iterator[str]:
    if getattr(column.type, "unit", "") == "ns":  # pandas writes nanoseconds, which Python's times cannot hold
        is_date = pa.types.is_timestamp(column.type)
        kind = pa.duration if pa.types.is_duration(column.type) else pa.time64
        column = column.cast(pa.timestamp("us", column.type.tz) if is_date else kind("us"), safe=False)
    return map(as_cell, column.to_pylist())


def read_xlsx(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads the dialect's sheet, or else the first that has `columns`. A formula is read as its saved value."""
    rows = _sheet_rows(name, columns, dialect)
    return RowStream(next(rows), _size_checked(name, rows))


def _sheet_rows(name: str, columns: Sequence[str], dialect: Dialect) -> Iterator[Sequence[str]]:
    """Yields the header, and then each row that is not blank."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def decode(text: str) -> str:
        # An emoji may be escaped as a UTF-16 surrogate pair.
        return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def rows_in(title: str) -> Iterator[list[str]]:
        sheet = book[title]
        sheet.reset_dimensions()  # some programs save the wrong dimensions
        rows = sheet.iter_rows(values_only=True)
        while True:
            with _quiet_openpyxl():  # not held across a yield, where the caller's code runs
                chunk = list(itertools.islice(rows, HEADER_ROWS))
            if not chunk:
                return
            yield from ([decode(as_cell(value)) for value in row] for row in chunk)

    with _opened(name, "an xlsx workbook") as file:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_expansion(name, Path(name).stat().st_size, unpacked)
        with _quiet_openpyxl():
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tops = {sheet.title: list(itertools.islice(rows_in(sheet.title), HEADER_ROWS)) for sheet in book.worksheets}
        if dialect.sheet and dialect.sheet not in tops:
            raise UserError(f"{name} has no sheet {dialect.sheet!r}. It has {', '.join(tops)}.")
        matching = [title for title, top in tops.items() if any(has_columns(row, columns) for row in top)]
        title = dialect.sheet or [*matching, *tops][0]
        if len(matching) > 1 and not dialect.sheet:
            notice(f"{name}: only the sheet {title!r} is read. --sheet names another of {', '.join(matching)}.")
        header_at = find_header(name, tops[title], columns)
        yield (header := tops[title][header_at])
        for row in itertools.islice(rows_in(title), header_at + 1, None):
            if any(map(str.strip, row)) or len(header) == 1:
                yield (row + [""] * len(header))[: len(header)]


@contextlib.contextmanager
def _quiet_openpyxl() -> Iterator[None]:
    """Hides openpyxl's warnings, which concern styles and extensions that lingtext does not read."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield

"""Parquet and xlsx."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_expansion
from lingtext.core.storage import open_bytes
from lingtext.files.table import HEADER_ROWS, Dialect, RowStream, as_cell, find_header, has_columns


@contextlib.contextmanager
def _opened(name: str, kind: str) -> Iterator[IO[bytes]]:
    with open_bytes(Path(name)) as file:
        try:
            yield file
        except UserError:
            raise
        except Exception as error:  # a damaged file fails anywhere in these libraries
            raise UserError(f"{name} is damaged, or is not {kind}: {' '.join(str(error).split())[:200]}") from None


def _counted(name: str, rows: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    """Both formats keep a repeated text once, so their own sizes do not tell how much the rows hold."""
    packed, unpacked = Path(name).stat().st_size, 0
    for row in rows:
        check_expansion(name, packed, unpacked := unpacked + sum(map(len, row)))
        yield row


def read_parquet(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    from pyarrow import parquet

    with _opened(name, "Parquet") as file:
        found = parquet.ParquetFile(file)
        unpacked = sum(found.metadata.row_group(i).total_byte_size for i in range(found.num_row_groups))
        check_expansion(name, Path(name).stat().st_size, unpacked)
        header = found.schema_arrow.names

    def rows() -> Iterator[Sequence[str]]:
        with _opened(name, "Parquet") as file:
            for batch in parquet.ParquetFile(file).iter_batches(256):
                yield from zip(*(map(as_cell, _values(column)) for column in batch.columns), strict=True)

    return RowStream(header, _counted(name, rows()))


def _values(column: pa.Array) -> list[Any]:
    if getattr(column.type, "unit", "") == "ns":  # as pandas writes times. Python's own stop at microseconds
        is_date = pa.types.is_timestamp(column.type)
        kind = pa.duration if pa.types.is_duration(column.type) else pa.time64
        column = column.cast(pa.timestamp("us", column.type.tz) if is_date else kind("us"), safe=False)
    return column.to_pylist()


def read_xlsx(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """The named sheet, or the first that has the columns. A formula gives the value that was saved with it."""
    rows = _sheet_rows(name, columns, dialect)
    return RowStream(next(rows), _counted(name, rows))


def _sheet_rows(name: str, columns: Sequence[str], dialect: Dialect) -> Iterator[Sequence[str]]:
    """The header first."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def cell(value: Any) -> str:
        # An emoji may be escaped as the two halves that UTF-16 gives it.
        return unescape(as_cell(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def cells(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs write them wrong
        return (list(map(cell, row)) for row in sheet.iter_rows(values_only=True))

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
    with _opened(name, "an xlsx workbook") as file:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_expansion(name, Path(name).stat().st_size, unpacked)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tops = {sheet.title: list(itertools.islice(cells(sheet), HEADER_ROWS)) for sheet in book.worksheets}
        if dialect.sheet and dialect.sheet not in tops:
            raise UserError(f"{name} has no sheet {dialect.sheet!r}. It has {', '.join(tops)}.")
        fitting = [title for title, top in tops.items() if any(has_columns(row, columns) for row in top)]
        title = dialect.sheet or [*fitting, *tops][0]
        if len(fitting) > 1 and not dialect.sheet:
            notice(f"{name}: only the sheet {title!r} is read. --sheet names another of {', '.join(fitting)}.")
        at = find_header(name, tops[title], columns)
        yield (header := tops[title][at])
        for row in itertools.islice(cells(book[title]), at + 1, None):
            if any(map(str.strip, row)) or len(header) == 1:
                yield (row + [""] * len(header))[: len(header)]

"""Reads one sheet of a workbook, as a spreadsheet shows it, and writes tables as a workbook."""

import contextlib
import io
import itertools
import re
import threading
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import iterparse

import openpyxl
import pyarrow as pa
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_expansion
from lingtext.core.stores import path_of
from lingtext.files.packed import opened
from lingtext.files.table import (
    HEADER_ROWS,
    Cells,
    Dialect,
    RowStream,
    StringTable,
    as_cell,
    find_header,
    has_columns,
    positions,
)
from lingtext.text.cells import repaired

_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767  # Excel's limits
_TAG = f"{{{SHEET_MAIN_NS}}}"
# Two threads in `catch_warnings` at once would restore each other's filters, and leave ours in place.
_WARNING_FILTERS = threading.Lock()


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads the dialect's sheet, or else the first visible one that has `columns`.

    A formula is read as its saved value. In `columns`, an error such as #N/A is a missing value.
    """
    rows = _header_and_rows(name, columns, dialect)
    return StringTable(name, [cell or "" for cell in next(rows)[1]], columns, "row").stream_of(rows)


class _Workbook(ExcelReader):
    """An open workbook, with the few facts that openpyxl's streaming mode does not give."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        with _quiet_openpyxl():
            super().__init__(file, read_only=True, data_only=True)
            self.read()

    def read_strings(self) -> None:
        """Reads the shared strings as saved. openpyxl drops the escape that tells a typed `_x0020_` from a space."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as file:
                for _, element in iterparse(file):
                    if element.tag == f"{_TAG}si":
                        self.shared_strings.append(Text.from_tree(element).content)
                        element.clear()

    def rows(self, title: str) -> Iterator[tuple[list[str], set[int]]]:
        """Yields every row's cells, and the positions of those that hold an error."""
        sheet = self.wb[title]
        sheet.reset_dimensions()  # some programs save the wrong dimensions
        rows = sheet.iter_rows()
        while True:
            with _quiet_openpyxl():  # not held across a yield, where the caller's code runs
                chunk = list(itertools.islice(rows, HEADER_ROWS))
            if not chunk:
                return
            for row in chunk:
                cells = [repaired(unescape(as_cell(cell.value)), self.name) for cell in row]
                yield cells, {i for i, cell in enumerate(row) if cell.data_type == "e"}

    def scan(self, title: str) -> tuple[dict[tuple[int, int], int], dict[str, str]]:
        """Returns a sheet's merged cells, and its formulas that have no saved value.

        The first maps a merged cell's (row, column) to its last row, with rows from 1 and columns from 0. The second
        maps a reference such as B7 to the formula.
        """
        # XlsxWriter saves 0 as the value of every formula, and asks the spreadsheet to calculate them on opening.
        asks = re.search(rb'fullCalcOnLoad="(1|true)"', self.archive.read(self.parser.workbook_part_name))
        path = next(relation.target for sheet, relation in self.parser.find_sheets() if sheet.name == title)
        merged, unsaved = {}, {}
        with self.archive.open(path) as file:
            for _, element in iterparse(file):
                if element.tag == f"{_TAG}c" and (formula := element.findtext(f"{_TAG}f")) is not None:
                    value = element.findtext(f"{_TAG}v")
                    if (not value and element.get("t") not in ("str", "inlineStr")) or (asks and value == "0"):
                        unsaved[element.get("r", "")] = formula
                elif element.tag == f"{_TAG}mergeCell":
                    column, top, _, bottom = range_boundaries(element.attrib["ref"])
                    if top and column and bottom > top:
                        merged[top, column - 1] = bottom
                elif element.tag == f"{_TAG}row":
                    element.clear()
        return merged, unsaved


def _header_and_rows(name: str, columns: Sequence[str], dialect: Dialect) -> Iterator[tuple[int, Cells]]:
    """Yields the header, and then each row that is not blank, each with its number in the sheet."""
    with opened(name, "an xlsx workbook") as file:
        packed, unpacked = path_of(name).stat().st_size, 0
        check_expansion(name, packed, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        book = _Workbook(name, file)
        tops = {
            sheet.title: [cells for cells, _ in itertools.islice(book.rows(sheet.title), HEADER_ROWS)]
            for sheet in book.wb.worksheets
        }
        title = _chosen_sheet(book, tops, columns, dialect)
        header_at = find_header(name, tops[title], columns, dialect)
        header = tops[title][header_at] if header_at >= 0 else list(dialect.columns)
        yield header_at + 1, header
        for number, row in _rows(book, title, header, header_at, positions(name, header, columns)):
            # A repeated text is stored once, so the rows can be far larger than the file declares.
            check_expansion(name, packed, unpacked := unpacked + sum(map(len, filter(None, row))))
            yield number, row


def _chosen_sheet(
    book: _Workbook, tops: Mapping[str, list[list[str]]], columns: Sequence[str], dialect: Dialect
) -> str:
    """Returns the title of the sheet to read. `tops` has the first rows of each."""
    if dialect.sheet:
        if dialect.sheet not in tops:
            raise UserError(f"{book.name} has no sheet {dialect.sheet!r}. It has {', '.join(tops)}.")
        return dialect.sheet
    hidden = {sheet.title for sheet in book.wb.worksheets if sheet.sheet_state != "visible"}
    titles = sorted(tops, key=lambda title: (title in hidden, not any(map(any, tops[title]))))
    matching = [title for title in titles if any(has_columns(row, columns) for row in tops[title])]
    if dialect.columns:
        matching = [title for title in titles if any(map(any, tops[title]))]
    title = [*matching, *titles][0]
    if title in hidden:
        notice(f"{book.name}: the sheet {title!r} is hidden, but is read since no other has the columns.")
    if len(matching) > 1:
        notice(f"{book.name}: only the sheet {title!r} is read. --sheet names another of {', '.join(matching)}.")
    return title


def _rows(
    book: _Workbook, title: str, header: list[str], header_at: int, wanted: Sequence[int]
) -> Iterator[tuple[int, Cells]]:
    """Yields the numbered rows below the header. `wanted` are the positions of the columns that must be readable."""
    merged, unsaved = book.scan(title)
    name, width, errors = book.name, len(header), []
    spanning: dict[int, tuple[str | None, int]] = {}  # by column, the latest merged cell's value and its last row
    for number, (cells, failed) in itertools.islice(enumerate(book.rows(title), 1), header_at + 1, None):
        if cells[:width] == header:
            notice(f"{name}, row {number}: the header is repeated, and is skipped.")
            continue
        if header_at < 0 and any(map(str.strip, cells[width:])):
            raise UserError(f"{name}, row {number}: {len(cells)} cells, but --columns names {width}.")
        row: list[str | None] = [*cells[:width], *[""] * (width - len(cells))]
        for i in range(width) if unsaved or failed or merged else ():
            reference = f"{get_column_letter(i + 1)}{number}"
            if reference in unsaved and i in wanted:
                raise UserError(
                    f"{name}, cell {reference}: the formula {'=' + unsaved[reference]!r:.60} has no saved value. Have "
                    "a spreadsheet recalculate the workbook and save it, or, if this is a text, write a CSV."
                )
            if reference in unsaved:
                notice(f"{name}: the column {header[i]!r} has formulas with no saved value, which are read as blank.")
                row[i] = None
            elif i in failed and i in wanted:
                errors.append(f"{row[i]} in {reference}")
                row[i] = None
            if (number, i) in merged:
                notice(f"{name}: a cell that is merged over several rows is read as the value of each.")
                spanning[i] = row[i], merged[number, i]
        if any(map(str.strip, cells)) or width == 1:
            for i, (value, bottom) in spanning.items():
                row[i] = value if number <= bottom else row[i]
            yield number, row
    if errors:
        notice(f"{name}: {len(errors):,} cells hold an error, such as {errors[0]}, and are read as missing.")


@contextlib.contextmanager
def _quiet_openpyxl() -> Iterator[None]:
    """Hides openpyxl's warnings, which concern styles and extensions that lingtext does not read."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield


def sheet_rows(tables: Iterable[pa.Table]) -> Iterator[list[object]]:
    """Yields the header and the rows as a workbook holds them. Rows or cells past Excel's limits raise a UserError."""
    number = 0
    for table in tables:
        rows = zip(*(cells.to_pylist() for cells in table.columns), strict=True)
        for row in itertools.chain([] if number else [table.column_names], rows):
            if number == _SHEET_ROWS:
                raise UserError(f"An xlsx sheet holds at most {_SHEET_ROWS:,} rows. Write a .csv.")
            cells = list(map(_sheet_cell, row))
            if any(isinstance(cell, str) and len(cell) > _CELL_CHARACTERS for cell in cells):
                raise UserError(
                    f"A cell of an xlsx file holds at most {_CELL_CHARACTERS:,} characters, and one in row {number:,} "
                    "has more. Write a .csv."
                )
            number += 1
            yield cells


def _sheet_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"0|-?(?!0$)(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", value, re.ASCII) and "e" not in str(float(value)):
        return float(value)  # a number that is read back as it was spelt
    # XML cannot hold control characters, so the format has an escape for them.
    return re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})", lambda c: f"_x{ord(c[0]):04X}_", value)


def write(path: Path, tables: Iterable[pa.Table]) -> None:
    """Writes one or more tables of strings and numbers, which have the same columns, as one sheet."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_text(value: str) -> openpyxl.cell.Cell:
        """Without this, a string that starts with = would be saved as a formula."""
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    try:
        for row in sheet_rows(tables):
            sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    finally:
        # It saves even after a failure, since saving deletes openpyxl's temporary file. It saves to memory,
        # since on a full disk openpyxl would leave its archive open, to fail again at exit.
        book.save(archive := io.BytesIO())
    path.write_bytes(archive.getbuffer())

"""Writes tables for spreadsheets to open, one row at a time. Users' text is never written as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.text.cells import not_a_formula

Cell = str | float | None

# Excel's limits.
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767


def write_delimited(path: Path, rows: Iterable[Sequence[Cell]], delimiter: str) -> None:
    """Writes the rows as a CSV or TSV file in UTF-8."""
    # Without the byte-order mark, Excel would not take it for UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([not_a_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_xlsx(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    """Writes the rows as a workbook with one sheet. Rows or cells past Excel's limits raise a UserError."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def sheet_cell(value: Cell) -> Cell | openpyxl.cell.Cell:
        if not isinstance(value, str):
            return value
        if re.fullmatch(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", value, re.ASCII):  # a number that survives as one
            return float(value)
        # XML cannot hold control characters, so the format has an escape for them.
        value = re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})", lambda c: f"_x{ord(c[0]):04X}_", value)
        if len(value) > _CELL_CHARACTERS:
            raise UserError(f"A cell of an xlsx file holds at most {_CELL_CHARACTERS:,} characters. Write a .csv.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    try:
        for number, row in enumerate(rows):
            if number == _SHEET_ROWS:
                raise UserError(f"An xlsx sheet holds at most {_SHEET_ROWS:,} rows. Write a .csv.")
            sheet.append(list(map(sheet_cell, row)))
    finally:
        book.save(path)  # also after a failure, since saving deletes openpyxl's temporary file

"""Writes tables, a block of rows at a time, as CSV, TSV, Parquet or xlsx, and compresses streams."""

import codecs
import contextlib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.storage import CODECS, format_suffix
from lingtext.core.stores import AnyPath
from lingtext.files import formulas, parquet
from lingtext.files.columns import spelt, with_distinct_names
from lingtext.files.outputs import writing_output

Cell = str | float | None
Piece: TypeAlias = pa.Buffer | bytes

# Excel's limits.
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767
_GZIP_LEVEL = 2  # of ISA-L, which packs about as well as zlib's level 3, in a sixth of the time


def write_table(
    target: AnyPath, verb: str, tables: Iterator[pa.Table], escape_formulas: bool = True, label_separator: str = ""
) -> None:
    """Writes one or more tables with the same columns as an output of `verb`, in the format that its name says.

    Unless that is Parquet, the columns must hold strings, numbers or lists of labels.
    """
    suffix, first = format_suffix(target), next(tables)
    tables = itertools.chain([first], tables)
    with writing_output(target, verb, {"is_escaped": escape_formulas}) as draft:
        if suffix == ".parquet":
            parquet.write(draft, map(with_distinct_names, tables))
        elif suffix == ".xlsx":
            _write_xlsx(draft, _sheet_rows(tables, label_separator))
        else:
            style, pack = (
                CsvStyle("," if suffix == ".csv" else "\t", escape_formulas, label_separator),
                packer_for(target),
            )
            # Without the byte-order mark, Excel would not take the file for UTF-8.
            header = pack(b"".join([codecs.BOM_UTF8, style.header(first)]))
            lines = in_parallel(lambda table: pack(style.lines(table)), tables)
            write_pieces(draft, target, itertools.chain([header], lines))


def joined_lines(parts: Sequence[pa.Array | str], separator: str, ending: str) -> pa.Buffer:
    """Returns the UTF-8 of a line for each row of one or more string arrays, among which a string stands for itself."""
    lines = pc.binary_join_element_wise(*[piece for part in parts for piece in (part, separator)][:-1], ending, "")
    if not len(lines):
        return pa.py_buffer(b"")
    _, offsets, data = lines.buffers()
    return data.slice(0, np.frombuffer(offsets, np.int32)[len(lines)])


class CsvStyle(NamedTuple):
    """Spells tables of strings, numbers and lists of labels as CSV or TSV. Only the cells that need quotes get them."""

    delimiter: str
    escape_formulas: bool = True  # whether a cell that a spreadsheet would run gets a ' in front
    label_separator: str = ""
    quotes: bool = True  # without them, no cell may hold the delimiter or a line feed

    def header(self, table: pa.Table) -> pa.Buffer:
        return self.lines(pa.table([[name] for name in table.column_names], table.column_names))

    def lines(self, table: pa.Table) -> pa.Buffer:
        cells = [self._cells(column) for column in _flat_columns(table, self.label_separator)]
        return joined_lines(cells, self.delimiter, "\r\n" if self.quotes else "\n")

    def _cells(self, column: pa.Array) -> pa.Array:
        column = spelt(column).fill_null("")
        if self.escape_formulas:
            column = formulas.escaped(column)
        needs_quotes = pc.match_substring_regex(column, rf'["\r\n\x{{{ord(self.delimiter):x}}}]')
        if not (self.quotes and needs_quotes.true_count):
            return column
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        return pc.if_else(needs_quotes, quoted, column)


def _flat_columns(table: pa.Table, separator: str) -> list[pa.Array]:
    """Returns a table's columns, with each list of labels joined into one cell."""
    columns = [column.combine_chunks() for column in table.columns]
    return [pc.binary_join(cells, separator or "; ") if pa.types.is_list(cells.type) else cells for cells in columns]


def packer_for(name: AnyPath) -> Callable[[Piece], Piece]:
    """Returns what to apply to each piece of a file that `write_pieces` writes. Several threads may call it at once.

    gzip is slow, so each piece becomes a gzip member of its own. Every reader joins the members again.
    """
    if CODECS.get(name.suffix.lower()) == "gzip":
        return lambda piece: igzip.compress(piece, _GZIP_LEVEL, mtime=0)
    return lambda piece: piece


def write_pieces(path: Path, name: AnyPath, pieces: Iterable[Piece]) -> None:
    """Writes pieces from `packer_for(name)` to `path`. `name` is the file's final name, which says its compression."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(path.open("wb"))
        if CODECS.get(name.suffix.lower()) == "zstd":
            stream = stack.enter_context(pa.CompressedOutputStream(stream, "zstd"))
        for piece in pieces:
            stream.write(piece)


def check_fits(target: AnyPath, table: pa.Table) -> None:
    """Raises the UserError that `write_table` would for a table that is too large for the format of `target`."""
    if format_suffix(target) == ".xlsx":
        for _ in _sheet_rows([table], ""):
            pass


def _sheet_rows(tables: Iterable[pa.Table], label_separator: str) -> Iterator[list[Cell]]:
    """Yields the header and the rows as a workbook holds them. Rows or cells past Excel's limits raise a UserError."""
    number = 0
    for table in tables:
        rows = zip(*(cells.to_pylist() for cells in _flat_columns(table, label_separator)), strict=True)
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


def _sheet_cell(value: Cell) -> Cell:
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"0|-?(?!0$)(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", value, re.ASCII) and "e" not in str(float(value)):
        return float(value)  # a number that is read back as it was spelt
    # XML cannot hold control characters, so the format has an escape for them.
    return re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})", lambda c: f"_x{ord(c[0]):04X}_", value)


def _write_xlsx(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_text(value: str) -> openpyxl.cell.Cell:
        """Without this, a string that starts with = would be saved as a formula."""
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    try:
        for row in rows:
            sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    finally:
        # Also after a failure, since saving deletes openpyxl's temporary file. On a full disk it would leave its
        # archive open, to fail again at exit, so it saves to memory.
        book.save(archive := io.BytesIO())
    path.write_bytes(archive.getbuffer())

"""Writes tables of predictions, a block of rows at a time, as CSV, TSV, Parquet or xlsx, and compresses streams."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from lingtext.core.errors import UserError
from lingtext.core.storage import CODECS, format_suffix, replacing
from lingtext.text.cells import not_a_formula

Cell = str | float | None
BYTE_ORDER_MARK = b"\xef\xbb\xbf"

# Excel's limits.
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767
_ROW_GROUP_BYTES = 1 << 25
_GZIP_LEVEL = 2  # of ISA-L, which packs about as well as zlib's level 3, in a sixth of the time


def write_table(
    target: Path, tables: Iterator[pa.Table], escape_formulas: bool = True, label_separator: str = ""
) -> None:
    """Writes one or more tables with the same columns, atomically, in the format that `target`'s name says."""
    suffix, first = format_suffix(target), next(tables)
    tables = itertools.chain([first], tables)
    with replacing(target) as draft:
        if suffix == ".parquet":
            write_parquet(draft, tables)
        elif suffix == ".xlsx":
            blocks = ([cells.to_pylist() for cells in _flat_columns(table, label_separator)] for table in tables)
            rows = (row for block in blocks for row in zip(*block, strict=True))
            write_xlsx(draft, itertools.chain([first.column_names], rows))
        else:
            style = CsvStyle("," if suffix == ".csv" else "\t", escape_formulas, label_separator)
            # Without the byte-order mark, Excel would not take the file for UTF-8.
            pieces = itertools.chain([b"".join([BYTE_ORDER_MARK, style.header(first)])], map(style.lines, tables))
            write_pieces(draft, target, map(packer_for(target), pieces))


def as_text(column: pa.Array) -> pa.Array:
    """Returns a column as strings. A float is spelt so that it is read back as one, as in 1.0."""
    if not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    return pc.replace_substring_regex(column.cast(pa.string()), r"^(-?\d+)$", r"\1.0")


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
        column = as_text(column).fill_null("")
        if self.escape_formulas:
            column = pa.array(list(map(not_a_formula, column.to_pylist())), pa.string())
        needs_quotes = pc.match_substring_regex(column, rf'["\r\n\x{{{ord(self.delimiter):x}}}]')
        if not (self.quotes and needs_quotes.true_count):
            return column
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        return pc.if_else(needs_quotes, quoted, column)


def _flat_columns(table: pa.Table, separator: str) -> list[pa.Array]:
    """Returns a table's columns, with each list of labels joined into one cell."""
    columns = [column.combine_chunks() for column in table.columns]
    return [pc.binary_join(cells, separator or "; ") if pa.types.is_list(cells.type) else cells for cells in columns]


def packer_for(name: Path) -> Callable[[pa.Buffer | bytes], pa.Buffer | bytes]:
    """Returns what to apply to each piece of a file that `write_pieces` writes. Several threads may call it at once.

    gzip is slow, so each piece becomes a gzip member of its own. Every reader joins the members again.
    """
    if CODECS.get(name.suffix.lower()) == "gzip":
        return lambda piece: igzip.compress(piece, _GZIP_LEVEL, mtime=0)
    return lambda piece: piece


def write_pieces(path: Path, name: Path, pieces: Iterable[pa.Buffer | bytes]) -> None:
    """Writes pieces from `packer_for(name)` to `path`. `name` is the file's final name, which says its compression."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(path.open("wb"))
        if CODECS.get(name.suffix.lower()) == "zstd":
            stream = stack.enter_context(pa.CompressedOutputStream(stream, "zstd"))
        for piece in pieces:
            stream.write(piece)


def write_parquet(path: Path, tables: Iterator[pa.Table], compression: str = "snappy") -> None:
    """Writes one or more tables that have one schema, in row groups of about 32 MB."""
    from pyarrow import parquet

    group = [next(tables)]
    with path.open("wb") as file, parquet.ParquetWriter(file, group[0].schema, compression=compression) as writer:
        size = group[0].nbytes
        for table in filter(len, tables):
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(group))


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
        # Also after a failure, since saving deletes openpyxl's temporary file. On a full disk it would leave its
        # archive open, to fail again at exit, so it saves to memory.
        book.save(archive := io.BytesIO())
    path.write_bytes(archive.getbuffer())

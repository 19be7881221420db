"""Writes tables, a block of rows at a time, as CSV, TSV, Parquet or xlsx, and compresses streams."""

import codecs
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from lingtext.core.parallel import in_parallel
from lingtext.core.storage import CODECS, format_suffix
from lingtext.core.stores import AnyPath
from lingtext.files import formulas, parquet
from lingtext.files.columns import spelt, with_distinct_names
from lingtext.files.outputs import writing_output

Cell = str | float | None
Piece: TypeAlias = pa.Buffer | bytes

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
            from lingtext.files import xlsx  # openpyxl is slow to import

            xlsx.write(draft, (_with_joined_labels(table, label_separator) for table in tables))
        else:
            style = CsvStyle("," if suffix == ".csv" else "\t", escape_formulas, label_separator)
            pack = packer_for(target)
            # Without the byte-order mark, Excel would not take the file for UTF-8.
            header = pack(b"".join([codecs.BOM_UTF8, style.header(first)]))
            lines = in_parallel(lambda table: pack(style.lines(table)), tables)
            write_pieces(draft, target, itertools.chain([header], lines))


def joined_lines(parts: Sequence[pa.Array | str], separator: str, ending: str) -> pa.Buffer:
    """Joins string arrays row by row into lines of UTF-8. A plain string among `parts` is repeated on every line."""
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
        columns = _with_joined_labels(table, self.label_separator).columns
        cells = [self._cells(column.combine_chunks()) for column in columns]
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


def _with_joined_labels(table: pa.Table, separator: str) -> pa.Table:
    """Returns the table with each list of labels joined into one cell."""
    separator = separator or "; "
    columns = [pc.binary_join(cells, separator) if pa.types.is_list(cells.type) else cells for cells in table.columns]
    return pa.table(columns, table.column_names)


def packer_for(name: AnyPath) -> Callable[[Piece], Piece]:
    """Returns a thread-safe function that prepares each piece of a file for `write_pieces`, by compressing any gzip.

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
        from lingtext.files import xlsx

        for _ in xlsx.sheet_rows([_with_joined_labels(table, "")]):
            pass

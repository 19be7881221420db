"""Reads CSV and TSV files, and copes with titles above the header and with stray quotes."""

import collections
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from lingtext.core.errors import notice
from lingtext.core.parallel import in_parallel
from lingtext.files import formulas, long_cells
from lingtext.files.decoding import count_lines, is_pipe, line_blocks
from lingtext.files.plain_rows import MOST_COLUMNS, parse_plain_rows
from lingtext.files.table import HEADER_ROWS, Dialect, Parse, RowStream, StringTable, find_header, has_columns

# The number of the line on which a record starts, and its cells or else a message that says why it cannot be read.
_Record = tuple[int, list[str] | str]

_DELIMITERS = "\t;,|"  # in order of preference, since a comma may be part of a text or of a column's name
# Stands in as the delimiter of a file with one column, in which a comma is part of the text.
_NO_DELIMITER = "\x1f"
# Stands in for a carriage return inside a line, at which `csv` would end the row. No decoded text holds a surrogate.
_RETURN = "\ud800"


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Finds the header that has `columns`, or takes the dialect's names, and returns the rows."""
    runs, start = line_blocks(name, dialect, is_table=True), b""
    for _, lines in runs:
        start += lines
        # A live stream's writer may be waiting for an answer, so there the first line must show the layout.
        if count_lines(start) >= HEADER_ROWS or (dialect.columns and is_pipe(name) and start.strip()):
            break
    top = [line.decode() for line in itertools.islice(io.BytesIO(start), HEADER_ROWS)]
    delimiters = [dialect.delimiter or _delimiter_of(line, columns) for line in top]
    cells = list(map(_cells, top, delimiters))
    header_at = find_header(name, cells, columns, dialect)
    if header_at >= 0:
        header, delimiter = cells[header_at], delimiters[header_at]
    else:
        header, delimiter = list(dialect.columns), _delimiter_for(top, dialect) or delimiters[0]
    # As in `text, label`, where the space after each delimiter is not part of the cell.
    later_cells = top[max(header_at, 0)].split(delimiter)[1:]
    spaced = bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)

    table = StringTable(name, [cell.strip() for cell in header], columns)
    is_plain = 1 < len(header) <= MOST_COLUMNS and delimiter.isascii() and dialect.quotes and not spaced

    def rows(number: int, lines: bytes, later: Iterator[tuple[int, bytes]]) -> Iterator[_Record]:
        records = _records(name, number, lines, later, len(header), delimiter, spaced, dialect)
        return _rows(name, records, header, "the header has" if header_at >= 0 else "--columns names")

    def line_numbers(number: int, lines: bytes) -> Callable[[int], int]:
        """Returns a function that gives a row's line. Arrow does not count lines, so it parses the rows again."""
        numbers = functools.cache(lambda: [number for number, _ in rows(number, lines, iter(()))])
        return lambda row: numbers()[row]

    def parsed(lines: bytes) -> tuple[list[pa.Array], int]:
        return parse_plain_rows(lines, header, delimiter) if is_plain and not is_pipe(name) else ([], 0)

    def blocks(number: int, lines: bytes) -> Iterator[Parse]:
        """Parses each run of lines with Arrow up to its first irregular row, and from there with the `csv` parser."""
        # Other threads parse the later runs meanwhile, in the hope that each starts with a row and not inside a cell.
        ahead = (map if is_pipe(name) else in_parallel)(lambda run: (*run, parsed(run[1])), runs)
        found = None
        while True:
            if not lines:
                number, lines, found = next(ahead, (0, b"", None))
                if not lines:
                    return
            (arrays, size), found = found or parsed(lines), None
            if size:
                yield table.block(arrays, line_numbers(number, lines[:size]), {})
                # What is left may be a row whose quoted text goes on in the next run.
                if size < len(lines):
                    number, lines = number + count_lines(lines[:size]), lines[size:] + next(ahead, (0, b""))[1]
                else:
                    lines = b""
            else:
                yield from table.blocks(rows(number, lines, (run[:2] for run in ahead)))
                lines = b""

    stream = table.stream(blocks(header_at + 2, start[len("".join(top[: header_at + 1]).encode()) :]))
    return formulas.unescaped(stream._replace(delimiter=delimiter if len(header) > 1 else ""))


def is_header(line: str, columns: Sequence[str]) -> bool:
    """Returns whether a line has several cells, with `columns` among them."""
    return len(cells := _cells(line, _delimiter_of(line, columns))) > 1 and has_columns(cells, columns)


def fits_named_columns(top: list[str], dialect: Dialect) -> bool:
    """Returns whether the dialect names several columns, and most of a file's first lines have as many cells."""
    return len(dialect.columns) > 1 and bool(_delimiter_for(top, dialect))


def _cells(line: str, delimiter: str) -> list[str]:
    return next(long_cells.reader([line.replace("\r", " ")], delimiter=delimiter, skipinitialspace=True))


def _delimiter_for(lines: list[str], dialect: Dialect) -> str:
    """Returns the delimiter that cuts the most lines into the dialect's columns, or "" if none does so to half."""
    if dialect.delimiter or len(dialect.columns) == 1:
        return dialect.delimiter or _NO_DELIMITER

    def share(delimiter: str) -> float:
        plain = (line.replace("\r", " ") for line in lines if line.strip())
        quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        widths = list(map(len, long_cells.reader(plain, delimiter=delimiter, quoting=quoting, skipinitialspace=True)))
        return widths.count(len(dialect.columns)) / max(len(widths), 1)

    best = max(_DELIMITERS, key=share)
    return best if share(best) >= 0.5 else ""


def _delimiter_of(line: str, columns: Sequence[str]) -> str:
    """Returns the delimiter that cuts the most of `columns` out of a line, or else a guess that ignores quoted text."""
    cut = {delimiter: _cells(line[:10_000], delimiter) for delimiter in _DELIMITERS}
    found = {mark: sum(has_columns(cells, [name]) for name in columns) for mark, cells in cut.items() if len(cells) > 1}
    if any(found.values()):
        return max(found, key=found.__getitem__)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", line[:10_000]), _DELIMITERS).delimiter
    except csv.Error:
        return _NO_DELIMITER


def _records(
    name: str,
    number: int,
    lines: bytes,
    later: Iterator[tuple[int, bytes]],
    width: int,
    delimiter: str,
    spaced: bool,
    dialect: Dialect,
) -> Iterator[_Record]:
    """Yields the records of a run of lines, from line `number`. If the last is unfinished, it reads on in `later`.

    Files written without quoting can still have texts that start with a quote. The quote is taken as part of the text
    if parsing it as a quoted cell fails, or would join complete rows of a TSV.
    """
    record_lines: list[str] = []
    unread = collections.deque(map(bytes.decode, io.BytesIO(lines)))
    has_return = False

    def feed() -> Iterator[str]:
        nonlocal has_return
        while True:
            if record_lines and not unread:
                unread.extend(map(bytes.decode, io.BytesIO(next(later, (0, b""))[1])))
            if not unread:
                return
            record_lines.append(line := unread.popleft())
            if "\r" in line:
                has_return = True
                if not line.count('"') and len(record_lines) == 1:
                    notice(f"{name} has carriage returns inside its lines. They are read as part of the texts.")
                line = line.replace("\r", _RETURN)
            yield line

    def split_unquoted(line: str) -> list[str]:
        return line.removesuffix("\n").split(delimiter)

    quoting = csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE
    while True:
        try:
            parser = long_cells.reader(
                feed(), delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True
            )
            for row in parser:
                if (
                    len(record_lines) > 1
                    and delimiter == "\t"
                    and all(len(split_unquoted(line)) == width for line in record_lines)
                ):
                    raise long_cells.Error
                yield number, [cell.replace(_RETURN, "\r") for cell in row] if has_return else row
                number += len(record_lines)
                record_lines.clear()
            return
        except long_cells.Error:
            if len(row := split_unquoted(record_lines[0])) == width:
                notice(f"{name}: some texts start with a quote that does not close their cell. It is read as text.")
                yield number, row
            else:
                yield number, f"{name}, line {number}: a quote does not close its cell. Double any quotes inside it."
            number += 1
            unread.extendleft(reversed(record_lines[1:]))
            record_lines.clear()


def _rows(name: str, records: Iterator[_Record], header: list[str], origin: str) -> Iterator[_Record]:
    """Yields the records padded or trimmed to the header's width, skipping blank rows and repeats of the header.

    `origin` says, for an error, where the width comes from.
    """
    width, named_width = len(header), max(i for i, cell in enumerate(header) if cell.strip()) + 1
    # Files that were joined end to end keep their byte-order marks.
    first_cells, later_cells = (header[0], f"\ufeff{header[0]}", f'\ufeff"{header[0]}"'), header[1:]
    for number, row in records:
        if isinstance(row, str):
            yield number, row
        elif width > 1 and not any(map(str.strip, row)):
            continue
        elif row and row[0] in first_cells and row[1:] == later_cells:
            notice(f"{name}, line {number}: the header is repeated, and is skipped.")
        elif len(row) == width:
            yield number, row
        elif (named_width <= len(row) or not row) and not any(map(str.strip, row[width:])):
            yield number, (row + [""] * width)[:width]
        else:
            cause = "holds the delimiter" if len(row) > width else "has a line break"
            advice = f"Quote a text that {cause}."
            if any(cell.startswith("'") for cell in row):
                advice += " Only double quotes count, so save Weka's data as ARFF."
            yield number, f"{name}, line {number}: {len(row)} cells, but {origin} {width}. {advice}"

"""Reads CSV and TSV files, and copes with titles above the header and with stray quotes."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.files import long_cells
from lingtext.files.plain_rows import MOST_COLUMNS, parse_plain_rows
from lingtext.files.table import (
    HEADER_ROWS,
    Dialect,
    RowStream,
    as_blocks,
    decoded,
    find_header,
    has_columns,
    text_lines,
)

# Stands in as the delimiter of a file with one column, in which a comma is part of the text.
_NO_DELIMITER = "\x1f"
_BLOCK_CHARACTERS = 1 << 21


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Finds the header that has `columns`, and returns the rows below it."""
    lines = text_lines(name, dialect)
    top = list(itertools.islice(lines, HEADER_ROWS))
    delimiters = [dialect.delimiter or _delimiter_of(line) for line in top]
    cells = list(map(_cells, top, delimiters))
    header_at = find_header(name, cells, columns)
    # As in `text, label`, where the space after each delimiter is not part of the cell.
    spaced = (
        all(cell.startswith(" ") for cell in top[header_at].split(delimiters[header_at])[1:])
        and len(cells[header_at]) > 1
    )
    header, delimiter = cells[header_at], delimiters[header_at]

    def rows(lines: Iterator[str], number: int) -> Iterator[list[str]]:
        return _rows(name, _records(name, lines, number, len(header), delimiter, spaced, dialect), header)

    def blocks() -> Iterator[Sequence[pa.Array]]:
        """Yields columns that Arrow parses while the rows are plain, and uses the `csv` parser for the rest."""
        with decoded(name, dialect) as file:
            for _ in range(header_at + 1):
                file.readline()
            number, rest = header_at + 2, b""
            while rest := rest + (file.read(_BLOCK_CHARACTERS) + file.readline()).encode():
                arrays, size = parse_plain_rows(rest, header, delimiter)
                if not size:
                    break
                yield arrays
                number, rest = number + rest.count(b"\n", 0, size), rest[size:]
            yield from as_blocks(rows(itertools.chain(io.StringIO(rest.decode()), file), number))

    suits_arrow = 1 < len(header) <= MOST_COLUMNS and delimiter.isascii() and dialect.quotes and not spaced
    every_row = rows(itertools.chain(top[header_at + 1 :], lines), header_at + 2)
    return RowStream([cell.strip() for cell in header], every_row, blocks() if suits_arrow else None)


def starts_with_header(name: str, columns: Sequence[str], dialect: Dialect) -> bool:
    """Returns whether the file's first line has several cells, with `columns` among them."""
    line = next(text_lines(name, dialect), "")
    return len(cells := _cells(line, _delimiter_of(line))) > 1 and has_columns(cells, columns)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(long_cells.reader([line], delimiter=delimiter, skipinitialspace=True))


def _delimiter_of(line: str) -> str:
    """Guesses the delimiter from one line, ignoring anything in quotes."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # a comma may be part of a column's name
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", line[:10_000]), "\t;,|").delimiter
    except csv.Error:
        return _NO_DELIMITER


def _records(
    name: str, lines: Iterator[str], number: int, width: int, delimiter: str, spaced: bool, dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """Yields the number of the line on which each record starts, and the record's cells.

    Files written without quoting can still have texts that start with a quote. The quote is taken as part of the text
    if parsing it as a quoted cell fails, or would join complete rows of a TSV.
    """
    record_lines: list[str] = []
    pushed_back: collections.deque[str] = collections.deque()

    def feed() -> Iterator[str]:
        while (line := pushed_back.popleft() if pushed_back else next(lines, None)) is not None:
            record_lines.append(line)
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
                yield number, row
                number += len(record_lines)
                record_lines.clear()
            return
        except long_cells.Error:
            if len(row := split_unquoted(record_lines[0])) != width:
                raise UserError(
                    f"{name}, line {number}: a quote does not close its cell. Double any quotes inside it."
                ) from None
            notice(f"{name}: some texts start with a quote that does not close their cell. It is read as text.")
            yield number, row
            number += 1
            pushed_back.extendleft(reversed(record_lines[1:]))
            record_lines.clear()


def _rows(name: str, records: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[list[str]]:
    """Yields the records padded or trimmed to the header's width, skipping blank rows and repeats of the header."""
    width, named_width = len(header), max(i for i, cell in enumerate(header) if cell.strip()) + 1
    for number, row in records:
        if width > 1 and not any(map(str.strip, row)):
            continue
        if row == header:
            notice(f"{name}, line {number}: the header is repeated, and is skipped.")
        elif len(row) == width:
            yield row
        elif (named_width <= len(row) or not row) and not any(map(str.strip, row[width:])):
            yield (row + [""] * width)[:width]
        else:
            cause = "holds the delimiter" if len(row) > width else "has a line break"
            raise UserError(
                f"{name}, line {number}: {len(row)} cells, but the header has {width}. Quote a text that {cause}."
            )

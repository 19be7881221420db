"""CSV and TSV."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from lingtext.core.errors import UserError, notice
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

csv.field_size_limit(2**31 - 1)

# For a file of one column, where a comma is text.
_NO_DELIMITER = "\x1f"
_BLOCK_CHARACTERS = 1 << 21


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    lines = text_lines(name, dialect)
    top = list(itertools.islice(lines, HEADER_ROWS))
    delimiters = [dialect.delimiter or _delimiter_of(line) for line in top]
    cells = list(map(_cells, top, delimiters))
    at = find_header(name, cells, columns)
    spaced = all(cell.startswith(" ") for cell in top[at].split(delimiters[at])[1:]) and len(cells[at]) > 1
    header, delimiter = cells[at], delimiters[at]

    def rows(lines: Iterator[str], number: int) -> Iterator[list[str]]:
        return _rows(name, _records(name, lines, number, len(header), delimiter, spaced, dialect), header)

    def blocks() -> Iterator[Sequence[pa.Array]]:
        """Arrow takes the rows while they are plain, and `rows` the rest."""
        with decoded(name, dialect) as file:
            for _ in range(at + 1):
                file.readline()
            number, rest = at + 2, b""
            while rest := rest + (file.read(_BLOCK_CHARACTERS) + file.readline()).encode():
                columns, size = parse_plain_rows(rest, header, delimiter)
                if not size:
                    break
                yield columns
                number, rest = number + rest.count(b"\n", 0, size), rest[size:]
            yield from as_blocks(rows(itertools.chain(io.StringIO(rest.decode()), file), number))

    is_usual = 1 < len(header) <= MOST_COLUMNS and delimiter.isascii() and dialect.quotes and not spaced
    every_row = rows(itertools.chain(top[at + 1 :], lines), at + 2)
    return RowStream([cell.strip() for cell in header], every_row, blocks() if is_usual else None)


def starts_with_header(name: str, columns: Sequence[str], dialect: Dialect) -> bool:
    """Whether the first line has several cells, with these columns among them."""
    line = next(text_lines(name, dialect), "")
    return len(cells := _cells(line, _delimiter_of(line))) > 1 and has_columns(cells, columns)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _delimiter_of(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # a comma may be part of a column's name
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", line[:10_000]), "\t;,|").delimiter
    except csv.Error:
        return _NO_DELIMITER


def _records(
    name: str, lines: Iterator[str], number: int, width: int, delimiter: str, spaced: bool, dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line that it starts on.

    Files that were never quoted still have texts that start with a quote. Where reading one as a quoted cell fails, or
    would join whole rows of a TSV, the quote is text.
    """
    taken: list[str] = []
    again: collections.deque[str] = collections.deque()

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(line)
            yield line

    def literally(line: str) -> list[str]:
        return line.removesuffix("\n").split(delimiter)

    quoting: Any = csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE
    while True:
        try:
            for row in csv.reader(feed(), delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True):
                if len(taken) > 1 and delimiter == "\t" and all(len(literally(line)) == width for line in taken):
                    raise csv.Error
                yield number, row
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            if len(row := literally(taken[0])) != width:
                raise UserError(
                    f"{name}, line {number}: a quote does not close its cell. Double any quotes inside it."
                ) from None
            notice(f"{name}: some texts start with a quote that does not close their cell. It is read as text.")
            yield number, row
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _rows(name: str, records: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[list[str]]:
    width, named = len(header), max(i for i, cell in enumerate(header) if cell.strip()) + 1
    for number, row in records:
        if width > 1 and not any(map(str.strip, row)):
            continue
        if row == header:
            notice(f"{name}, line {number}: the header is repeated, and is skipped.")
        elif len(row) == width:
            yield row
        elif (named <= len(row) or not row) and not any(map(str.strip, row[width:])):
            yield (row + [""] * width)[:width]
        else:
            cause = "holds the delimiter" if len(row) > width else "has a line break"
            raise UserError(
                f"{name}, line {number}: {len(row)} cells, but the header has {width}. Quote a text that {cause}."
            )

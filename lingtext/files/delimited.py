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
from lingtext.files.decoding import decoded, is_pipe, lines_of, next_block, text_lines
from lingtext.files.plain_rows import MOST_COLUMNS, parse_plain_rows
from lingtext.files.table import HEADER_ROWS, Cells, Dialect, RowStream, as_blocks, find_header, has_columns

_DELIMITERS = "\t;,|"  # in order of preference, since a comma may be part of a text or of a column's name
# Stands in as the delimiter of a file with one column, in which a comma is part of the text.
_NO_DELIMITER = "\x1f"
# Stands in for a carriage return inside a line, at which `csv` would end the row. No decoded text holds a surrogate.
_RETURN = "\ud800"


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Finds the header that has `columns`, or takes the dialect's names, and returns the rows."""
    lines = text_lines(name, dialect, is_table=True)
    top = _top(lines, is_live=bool(dialect.columns) and is_pipe(name))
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

    def rows(lines: Iterator[str], number: int) -> Iterator[tuple[int, Cells]]:
        records = _records(name, lines, number, len(header), delimiter, spaced, dialect)
        return _rows(name, records, header, "the header has" if header_at >= 0 else "--columns names", dialect)

    def blocks() -> Iterator[Sequence[pa.Array]]:
        """Yields columns that Arrow parses while the rows are plain, and uses the `csv` parser for the rest."""
        with decoded(name, dialect, is_table=True) as file:
            for _ in top:
                file.readline()
            number, rest = header_at + 2, "".join(top[header_at + 1 :]).encode()
            while True:
                rest += next_block(name, file, dialect, number + rest.count(b"\n"))
                arrays, size = parse_plain_rows(rest, header, delimiter)
                if not size:
                    break
                yield arrays
                number, rest = number + rest.count(b"\n", 0, size), rest[size:]
            unread = lines_of(name, file, dialect, number + rest.count(b"\n"))
            yield from as_blocks(row for _, row in rows(itertools.chain(io.StringIO(rest.decode()), unread), number))

    suits_arrow = 1 < len(header) <= MOST_COLUMNS and delimiter.isascii() and dialect.quotes and not spaced
    every_row = rows(itertools.chain(top[header_at + 1 :], lines), header_at + 2)
    return RowStream.numbered([cell.strip() for cell in header], every_row)._replace(
        blocks=blocks() if suits_arrow and not is_pipe(name) else None,
        delimiter="," if delimiter == _NO_DELIMITER else delimiter,
    )


def starts_with_header(name: str, columns: Sequence[str], dialect: Dialect) -> bool:
    """Returns whether the file's first line has several cells, with `columns` among them."""
    line = next(text_lines(name, dialect, is_table=True), "")
    return len(cells := _cells(line, _delimiter_of(line, columns))) > 1 and has_columns(cells, columns)


def fits_named_columns(name: str, dialect: Dialect) -> bool:
    """Returns whether the dialect names several columns, and most of the file's first lines have as many cells."""
    top = itertools.islice(text_lines(name, dialect, is_table=True), HEADER_ROWS)
    return len(dialect.columns) > 1 and bool(_delimiter_for(list(top), dialect))


def _top(lines: Iterator[str], is_live: bool) -> list[str]:
    """Returns the lines that show a table's layout. A live stream's writer may be waiting, so there it is the first."""
    top = []
    for line in itertools.islice(lines, HEADER_ROWS):
        top.append(line)
        if is_live and line.strip():
            break
    return top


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
    name: str, lines: Iterator[str], number: int, width: int, delimiter: str, spaced: bool, dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """Yields the number of the line on which each record starts, and the record's cells.

    Files written without quoting can still have texts that start with a quote. The quote is taken as part of the text
    if parsing it as a quoted cell fails, or would join complete rows of a TSV.
    """
    record_lines: list[str] = []
    pushed_back: collections.deque[str] = collections.deque()
    has_return = False

    def feed() -> Iterator[str]:
        nonlocal has_return
        while (line := pushed_back.popleft() if pushed_back else next(lines, None)) is not None:
            record_lines.append(line)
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
                _bad_row(
                    f"{name}, line {number}: a quote does not close its cell. Double any quotes inside it.", dialect
                )
            number += 1
            pushed_back.extendleft(reversed(record_lines[1:]))
            record_lines.clear()


def _rows(
    name: str, records: Iterator[tuple[int, list[str]]], header: list[str], origin: str, dialect: Dialect
) -> Iterator[tuple[int, Cells]]:
    """Yields the records padded or trimmed to the header's width, skipping blank rows and repeats of the header.

    `origin` says, for an error, where the width comes from.
    """
    width, named_width = len(header), max(i for i, cell in enumerate(header) if cell.strip()) + 1
    # Files that were joined end to end keep their byte-order marks.
    first_cells, later_cells = (header[0], f"\ufeff{header[0]}", f'\ufeff"{header[0]}"'), header[1:]
    for number, row in records:
        if width > 1 and not any(map(str.strip, row)):
            continue
        if row and row[0] in first_cells and row[1:] == later_cells:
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
            _bad_row(f"{name}, line {number}: {len(row)} cells, but {origin} {width}. {advice}", dialect)


def _bad_row(message: str, dialect: Dialect) -> None:
    if not dialect.on_bad_row:
        raise UserError(message) from None
    dialect.on_bad_row(message)

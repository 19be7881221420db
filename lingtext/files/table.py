"""What the readers share: the dialect, blocks of rows, finding the header, and writing values as strings."""

import dataclasses
import datetime
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import longest_line
from lingtext.core.settings import DEFAULTS
from lingtext.files.rows import in_shards
from lingtext.text.cells import folded, repaired
from lingtext.text.hashing import as_strings

# The header is looked for among this many rows at the top of a file.
HEADER_ROWS = 30
BLOCK_ROWS = 10_000

# The cells of one row of a file. None is a missing value, such as JSON's null, as opposed to an empty string.
Cells = Sequence[str | None]
# A row's place in its file, such as its line number, and its cells or else a message that says why it cannot be read.
PlacedRow = tuple[int | str, Cells | str]


class MissingColumn(UserError):
    """A file lacks a column that was asked for."""


@dataclasses.dataclass(frozen=True)
class Dialect:
    """What the user has said about a file's format. Whatever is left empty is detected from the file."""

    encoding: str = ""
    delimiter: str = ""
    quotes: bool = True  # whether a cell in double quotes may hold delimiters and line breaks
    sheet: str = ""
    columns: Sequence[str] = ()  # the names of the columns, in order, of a file that has no header
    longest_line: int = longest_line(DEFAULTS["limits"]["text_characters"])

    def __post_init__(self) -> None:
        if len(self.delimiter) > 1 or self.delimiter in ('"', "\n", "\r"):
            raise UserError(f"data.delimiter is {self.delimiter!r}, but must be one character, or tab.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"There is no encoding {self.encoding!r}. Some are utf-8, utf-16 and cp1252.") from None


class Block(NamedTuple):
    """Some consecutive rows of a file."""

    rows: pa.Table | pa.Array  # every column in its own type, or else each row's JSON object as a string
    wanted: Sequence[pa.Array]  # the columns that were asked for, as strings or nulls
    place: Callable[[int], str]  # says where the row with an index is, as in "reviews.csv, line 7"
    faults: Mapping[int, str]  # by index, why a row could not be read; all its cells are null


# Makes a block. A reader may leave its parsing to this call, so that several threads can do it.
Parse = Callable[[], Block]


class RowStream(NamedTuple):
    """An open file, with what is needed to write another like it. It has at least one block, which may be empty."""

    name: str
    header: Sequence[str]
    blocks: Iterable[Parse]
    delimiter: str = ""  # of a CSV or TSV with several columns
    is_escaped: bool = False  # whether a CSV or TSV had a ' before each formula, which the blocks do not have
    compression: str = "snappy"  # of a Parquet file
    is_document: bool = False  # whether it is JSON that does not have one record on each line


class StringTable:
    """Makes the blocks of a file whose cells are all strings. It raises a UserError unless `header` has `columns`."""

    def __init__(self, name: str, header: Sequence[str], columns: Sequence[str], unit: str = "line") -> None:
        self.name, self.header, self._unit = name, list(header), unit
        # A reader that takes its header from `columns` may be asked for the same one twice.
        self._found = range(len(header)) if self.header == list(columns) else positions(name, header, columns)

    def block(self, cells: Sequence[pa.Array], place: Callable[[int], object], faults: Mapping[int, str]) -> Parse:
        """Returns a block with an array for each column. `place` gives a row's line, or its other `unit`."""
        rows, wanted = pa.table(list(cells), self.header), [cells[i] for i in self._found]
        return lambda: Block(rows, wanted, lambda row: f"{self.name}, {self._unit} {place(row)}", faults)

    def blocks(self, rows: Iterable[PlacedRow]) -> Iterator[Parse]:
        """Groups rows into blocks."""
        places, faults = list[int | str](), dict[int, str]()

        def cells() -> Iterator[Cells]:
            for place, row in rows:
                if isinstance(row, str):
                    faults[len(places)], row = row, [None] * len(self.header)
                places.append(place)
                yield row

        for shard in in_shards(cells(), BLOCK_ROWS):
            arrays = [pa.array(column, pa.string()) for column in zip(*shard, strict=True)]
            yield self.block(arrays, places.__getitem__, faults)
            places, faults = [], {}

    def stream(self, blocks: Iterable[Parse]) -> RowStream:
        """Returns the file's stream. It starts with an empty block, so that a file without rows still has columns."""
        empty = self.block([pa.array([], pa.string())] * len(self.header), str, {})
        return RowStream(self.name, self.header, itertools.chain([empty], blocks))

    def stream_of(self, rows: Iterable[PlacedRow]) -> RowStream:
        return self.stream(self.blocks(rows))


def has_columns(cells: Iterable[str], columns: Sequence[str]) -> bool:
    """Returns whether every one of `columns` is among `cells`, ignoring case and spacing."""
    return set(map(folded, columns)) <= set(map(folded, cells))


def positions(where: str, header: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Returns each column's index in the header. Without an exact match, case and spacing are ignored."""
    found = []
    for column in columns:
        matches = [i for i, cell in enumerate(header) if cell == column]
        matches = matches or [i for i, cell in enumerate(header) if folded(cell) == folded(column)]
        if len(matches) > 1:
            raise UserError(
                f"{where} has several columns named {column!r}. If they hold a list, as Jira's do, join them into one "
                "column with commas between the items, which --task=multilabel reads. If not, rename the others."
            )
        if not matches and has_columns(header, [f"{column}.responses"]):
            raise UserError(f"{where} seems to be an export of Argilla. Give --label={column}.responses.")
        if not matches:
            raise MissingColumn(
                f"{where} has no column named {column!r}. Its columns are {_shown(header)}. "
                "Name yours with --text and --label."
            )
        found.append(matches[0])
    return found


def _shown(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:40]) for cell in cells[:30])


def find_header(name: str, rows: Sequence[Sequence[str]], columns: Sequence[str], dialect: Dialect) -> int:
    """Returns the index of the first row that has all of `columns`, or -1 if the dialect's names are to be used.

    The rows above the header are taken for a title. A header in the first row is used even if the dialect names the
    columns, so that some of a run's files may have a header and others none.
    """
    filled = [row for row in rows if any(map(str.strip, row))]
    if not filled:
        raise UserError(f"{name} is empty.")
    if dialect.columns and not has_columns(filled[0], columns):
        positions("--columns", dialect.columns, columns)
        return -1
    for number, row in enumerate(rows):
        if has_columns(row, columns):
            _refuse_extra_headers(name, rows, number)
            if above := sum(any(cells) for cells in rows[:number]):
                notice(f"{name}: the header is on line {number + 1}, so {above} lines above it are taken for a title.")
            return number
    likeliest = max(filled[:5], key=lambda row: (any(has_columns(row, [c]) for c in columns), sum(map(bool, row))))
    if not any(has_columns(likeliest, [column]) for column in columns) and _is_data(likeliest, filled):
        raise _no_header(name, filled, columns)
    positions(name, likeliest, columns)  # raises an error that names the missing column
    raise AssertionError


def _refuse_extra_headers(name: str, rows: Sequence[Sequence[str]], header_at: int) -> None:
    """Refuses a survey from Qualtrics, which has each question's wording and then its id below the header."""
    for number, row in enumerate(rows[header_at + 1 :], header_at + 2):
        if row and row[0].startswith('{"ImportId"'):
            lines = f"line {number}" if number == header_at + 2 else f"lines {header_at + 2} to {number}"
            raise UserError(f"{name} has Qualtrics' extra header rows, which are not answers. Delete {lines}.")


def _is_data(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether a row is unlike a header: a cell is a number or a sentence, or comes again in its column."""
    return any(
        cell.strip().isdecimal() or len(cell.split()) > 3 or sum(other[i : i + 1] == [cell] for other in rows) > 1
        for i, cell in enumerate(row)
        if cell.strip()
    )


def _no_header(name: str, rows: Sequence[Sequence[str]], columns: Sequence[str]) -> MissingColumn:
    """Returns the error for a file without a header. It suggests a --columns with the longest column as the text."""
    cells = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    names = dict.fromkeys(range(len(cells)), "other")
    if names:
        text = max(names, key=lambda i: sum(len(cell) for cell in cells[i] if not cell.startswith(("[", "{"))))
        label = min(names, key=lambda i: (i == text, len(set(cells[i])) == 1, len(set(cells[i]))))
        names |= {label: columns[-1] if len(columns) > 1 else "other", text: columns[0]}
    return MissingColumn(
        f"{name} seems to have no header, since it starts with {_shown(rows[0])}. Name its columns in order, as in "
        f"--columns={','.join(names.values())}. If that row is the header, name yours with --text and --label."
    )


def as_cell(value: object, where: str = "The input") -> str:
    """Converts any value to the string that a CSV would hold. Lists become JSON, and missing values become "".

    `where` starts the notice that is given if the value is not valid Unicode.
    """
    if isinstance(value, str | bytes):
        return repaired(value, where)
    if isinstance(value, np.generic | np.ndarray):
        return as_cell(value.tolist(), where)
    if str(value) in ("None", "nan", "<NA>", "NaT"):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, set | frozenset):
        return as_cell(sorted(value, key=str), where)
    if isinstance(value, list | tuple | dict):
        return repaired(json.dumps(value, ensure_ascii=False, default=_as_json), where)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and not value.tzinfo:
        return value.date().isoformat()
    return str(value)


def as_cells(texts: Sequence[str]) -> pa.Array:
    """Converts many strings as `as_cell` does, to an Arrow array."""
    try:
        return as_strings(texts)
    except UnicodeEncodeError:
        return pa.array(map(as_cell, texts), pa.string())


def as_cell_or_none(value: object, where: str = "The input") -> str | None:
    """Converts a value as `as_cell` does, but gives None for a missing one, such as None, NaN or pandas' NA."""
    if type(value) is str and value.isascii():  # the commonest case, and the quickest to tell
        return value
    return repaired(value, where) if isinstance(value, str | bytes) else as_cell(value, where) or None


def _as_json(value: object) -> object:
    return (
        value.tolist() if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf" else as_cell(value)
    )


def joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """Joins two columns row by row, with a space between the cells unless one is empty. It is null where both are."""
    gaps = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", " ")
    return pc.coalesce(pc.binary_join_element_wise(first, second, gaps), first, second)

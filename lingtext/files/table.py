"""What the readers share: the dialect, the stream of rows, finding the header, and writing values as strings."""

import dataclasses
import datetime
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import longest_line
from lingtext.core.settings import DEFAULTS
from lingtext.files.rows import in_shards
from lingtext.text.cells import folded, repaired

# The header is looked for among this many rows at the top of a file.
HEADER_ROWS = 30
BLOCK_ROWS = 10_000

# The cells of one row of a file. None is a missing value, such as JSON's null, as opposed to an empty string.
Cells = Sequence[str | None]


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
    # If this is set, a malformed row of a CSV or TSV is skipped, and this is called with the error's message.
    on_bad_row: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        if len(self.delimiter) > 1 or self.delimiter in ('"', "\n", "\r"):
            raise UserError(f"data.delimiter is {self.delimiter!r}, but must be one character, or tab.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"There is no encoding {self.encoding!r}. Some are utf-8, utf-16 and cp1252.") from None


class RowStream(NamedTuple):
    """A file's header, and its rows as they are read. Consume just one of `rows`, `in_blocks()` and `places`, once."""

    header: Sequence[str]
    rows: Iterable[Cells]  # each as long as the header
    blocks: Iterable[Sequence[pa.Array]] | None = None  # set by a reader that can make blocks without Python rows
    places: Iterable[str] = ()  # where each row is, such as "line 7", if the file has more to tell than its number
    delimiter: str = ","

    @classmethod
    def numbered(cls, header: Sequence[str], rows: Iterator[tuple[int, Cells]], unit: str = "line") -> "RowStream":
        """Returns the stream of rows that each come with the number of their line, or of another `unit`."""
        return cls(header, (cells for _, cells in rows), places=(f"{unit} {number}" for number, _ in rows))

    def in_blocks(self) -> Iterable[Sequence[pa.Array]]:
        """Returns the rows in blocks, each of which is one Arrow array for every column."""
        return as_blocks(self.rows) if self.blocks is None else self.blocks


def as_blocks(rows: Iterable[Cells]) -> Iterator[Sequence[pa.Array]]:
    """Groups rows into blocks, each of which is one Arrow array for every column."""
    for shard in in_shards(rows, BLOCK_ROWS):
        yield [pa.array(cells, pa.string()) for cells in zip(*shard, strict=True)]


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
            raise UserError(f"{where} has several columns named {column!r}. Its columns are {_shown(header)}.")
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

    The rows above the header are taken for a title. A file whose first row is a header keeps it, so that the splits of
    one run need not all lack theirs.
    """
    filled = [row for row in rows if any(map(str.strip, row))]
    if not filled:
        raise UserError(f"{name} is empty.")
    if dialect.columns and not has_columns(filled[0], columns):
        positions("--columns", dialect.columns, columns)
        return -1
    for number, row in enumerate(rows):
        if has_columns(row, columns):
            if above := sum(any(cells) for cells in rows[:number]):
                notice(f"{name}: the header is on line {number + 1}, so {above} lines above it are taken for a title.")
            return number
    likeliest = max(filled[:5], key=lambda row: (any(has_columns(row, [c]) for c in columns), sum(map(bool, row))))
    if not any(has_columns(likeliest, [column]) for column in columns) and _is_data(likeliest, filled):
        raise no_header(name, filled, columns)
    positions(name, likeliest, columns)  # raises an error that names the missing column
    raise AssertionError


def _is_data(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether a row is unlike a header: a cell is a number or a sentence, or comes again in its column."""
    return any(
        cell.strip().isdecimal() or len(cell.split()) > 3 or sum(other[i : i + 1] == [cell] for other in rows) > 1
        for i, cell in enumerate(row)
        if cell.strip()
    )


def no_header(name: str, rows: Sequence[Sequence[str]], columns: Sequence[str]) -> MissingColumn:
    """Returns the refusal of a file without a header, whose example names the longest column as the text."""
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
        return pa.array(texts, pa.string())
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

"""What the readers share: decoding, finding the header, and writing values as strings."""

import contextlib
import dataclasses
import datetime
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import chardet
import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import open_bytes
from lingtext.files.rows import in_shards
from lingtext.text.cells import folded

# The header is looked for among this many rows at the top of a file.
HEADER_ROWS = 30
_BLOCK_ROWS = 10_000
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


@dataclasses.dataclass(frozen=True)
class Dialect:
    """What the user has said about a file's format. Whatever is left empty is detected from the file."""

    encoding: str = ""
    delimiter: str = ""
    quotes: bool = True  # whether a cell in double quotes may hold delimiters and line breaks
    sheet: str = ""

    def __post_init__(self) -> None:
        if len(self.delimiter) > 1 or self.delimiter in ('"', "\n", "\r"):
            raise UserError(f"data.delimiter is {self.delimiter!r}, but must be one character, or tab.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"There is no encoding {self.encoding!r}. Some are utf-8, utf-16 and cp1252.") from None


class RowStream(NamedTuple):
    """A file's header, and its rows as they are read. Consume either `rows` or `in_blocks()`, and only once."""

    header: Sequence[str]
    rows: Iterable[Sequence[str]]  # each as long as the header
    blocks: Iterable[Sequence[pa.Array]] | None = None  # set by a reader that can make blocks without Python rows

    def in_blocks(self) -> Iterable[Sequence[pa.Array]]:
        """Returns the rows in blocks, each of which is one Arrow array for every column."""
        return as_blocks(self.rows) if self.blocks is None else self.blocks


def as_blocks(rows: Iterable[Sequence[str]]) -> Iterator[Sequence[pa.Array]]:
    """Groups rows into blocks, each of which is one Arrow array for every column."""
    for shard in in_shards(rows, _BLOCK_ROWS):
        yield [pa.array(cells, pa.string()) for cells in zip(*shard, strict=True)]


def text_lines(name: str, dialect: Dialect) -> Iterator[str]:
    """Yields a file's lines, without any byte-order mark. Each ends in a line feed, except perhaps the last."""
    with decoded(name, dialect) as file:
        if first := file.readline().removeprefix("\ufeff"):
            yield first
        yield from file


@contextlib.contextmanager
def decoded(name: str, dialect: Dialect) -> Iterator[IO[str]]:
    """Opens a file, or `-` for standard input, as text in the dialect's encoding or in the one detected."""
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open_bytes(Path(name)) as raw:
        encoding = dialect.encoding or ("utf-8-sig" if name == "-" else _encoding_of(name, raw))
        try:
            yield io.TextIOWrapper(raw, encoding)  # type: ignore[arg-type]
        except UnicodeDecodeError as error:
            near = bytes(error.object[max(0, error.start - 20) : error.end + 20])
            raise UserError(
                f"{name} is not {encoding} text, near {near!r}. Name its encoding with --encoding."
            ) from None


def _encoding_of(name: str, file: IO[bytes]) -> str:
    """Detects the encoding from the first block that is not plain ASCII, and rewinds the file."""
    blocks = iter(lambda: file.read(1 << 16), b"")
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    sample += file.read(4)  # the block may end in the middle of its only non-ASCII character
    file.seek(0)
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"] or "utf-8"
    if "1252" in encoding:
        notice(f"{name} is not Unicode, and is read as Windows-1252. If that is wrong, give --encoding.")
    return encoding


def has_columns(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Returns whether every one of `columns` is among `cells`, ignoring case and spacing."""
    return set(map(folded, columns)) <= set(map(folded, cells))


def positions(where: str, header: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Returns each column's index in the header. Without an exact match, case and spacing are ignored."""
    found = []
    for column in columns:
        matches = [i for i, cell in enumerate(header) if cell == column]
        matches = matches or [i for i, cell in enumerate(header) if folded(cell) == folded(column)]
        if len(matches) != 1:
            problem, names = "several columns" if matches else "no column", [repr(cell[:40]) for cell in header[:30]]
            advice = "" if matches else " Name yours with --text and --label."
            raise UserError(f"{where} has {problem} named {column!r}. Its columns are {', '.join(names)}.{advice}")
        found.append(matches[0])
    return found


def find_header(name: str, rows: Sequence[Sequence[str]], columns: Sequence[str]) -> int:
    """Returns the index of the first row that has all of `columns`. The rows above it are taken for a title."""
    if not any(map(any, rows)):
        raise UserError(f"{name} is empty.")
    for number, row in enumerate(rows):
        if has_columns(row, columns):
            if above := sum(any(cells) for cells in rows[:number]):
                notice(f"{name}: the header is on line {number + 1}, so {above} lines above it are taken for a title.")
            return number
    likeliest = max(rows[:5], key=lambda row: (any(has_columns(row, [c]) for c in columns), sum(map(bool, row))))
    positions(name, likeliest, columns)  # raises an error that names the missing column
    raise AssertionError


def as_cell(value: object) -> str:
    """Converts any value to the string that a CSV would hold. Lists become JSON, and missing values become ""."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half of an emoji that was cut off
    if isinstance(value, np.generic | np.ndarray):
        return as_cell(value.tolist())
    if str(value) in ("None", "nan", "<NA>", "NaT"):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, set | frozenset):
        return as_cell(sorted(value, key=str))
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and not value.tzinfo:
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

"""Streams of rows: cutting them into shards, choosing among them, and keeping them in a temporary file."""

import itertools
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

# The text, the label, and then a cell for each of the source's further columns.
Row = tuple[str, ...]

R = TypeVar("R", bound=Sequence[str])

# A shard ends early at so many characters. Memory would follow the texts' length, and an Arrow array holds only 2 GB.
_MOST_TEXT = 32_000_000


class Spool(Iterable[pa.Table]):
    """Tables in a temporary file, which is quicker to read again than a user's file is to parse."""

    def __init__(self, folder: Path | None, tables: Iterable[pa.Table] = ()) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self.rows = [0], 0
        for table in tables:
            self.append(table)

    def append(self, table: pa.Table) -> None:
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write_table(table)
        self._file.flush()
        self._ends.append(self._file.tell())
        self.rows += len(table)

    def __iter__(self) -> Iterator[pa.Table]:
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            yield pa.ipc.open_stream(os.pread(self._file.fileno(), end - start, start)).read_all()


def resized(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in tables of one size, but for the last and for those of very long texts."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= rows:
            joined = pa.concat_tables(held)
            whole = len(joined) // rows * rows
            yield from (joined.slice(start, rows) for start in range(0, whole, rows))
            held = [joined.slice(whole)]
        elif sum(each.nbytes for each in held) > _MOST_TEXT:
            yield pa.concat_tables(held)
            held = []
    if sum(map(len, held)):
        yield pa.concat_tables(held)


def in_shards(rows: Iterable[R], size: int) -> Iterator[list[R]]:
    """The same for rows of strings."""
    rows = iter(rows)
    while True:
        shard, characters = list[R](), 0
        while characters < _MOST_TEXT and (some := list(itertools.islice(rows, min(64, size - len(shard))))):
            shard += some
            characters += sum(map(len, itertools.chain.from_iterable(some)))
        if not shard:
            return
        yield shard


def first_rows(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    for table in tables:
        yield table.slice(0, rows)
        if (rows := rows - len(table)) <= 0:
            return


def chosen(tables: Iterable[pa.Table], keep: np.ndarray, columns: int | None = None) -> Iterator[pa.Table]:
    """The rows where `keep` is true, in their first columns or in all."""
    for table in tables:
        yield table.select(range(columns or table.num_columns)).filter(keep[: len(table)])
        keep = keep[len(table) :]


def rows_of(tables: Iterable[pa.Table]) -> Iterator[tuple[str, ...]]:
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)

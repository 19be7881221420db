"""Streams of rows: cutting them into shards, choosing among them, and keeping them in a temporary file."""

import contextlib
import itertools
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from lingtext.core.errors import writing
from lingtext.core.parallel import cores

# One example: its text, its label, and then a cell for each extra column that was asked for.
Row = tuple[str, ...]
# Some rows, as a list or an Arrow array for each of those fields.
Shard = Sequence[Sequence[str] | pa.Array]

R = TypeVar("R", bound=Sequence[str | None])

# A shard ends early at this many characters. That bounds memory on long texts, and an Arrow array holds only 2 GB.
_MOST_TEXT = 32_000_000
_MOST_HELD = 128_000_000  # the bytes that a spool keeps in memory


class Spool(Iterable[pa.Table]):
    """Keeps Arrow tables, so that a user's file is parsed only once. Those past a limit go to a temporary file."""

    def __init__(self, folder: Path | None, tables: Iterable[pa.Table] = ()) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._folder = folder or tempfile.gettempdir()
        weakref.finalize(self, _discard, self._file)
        self._held, self._bytes, self._ends, self.rows = list[pa.Table](), 0, [0], 0
        self._position = threading.Lock()  # several threads may read at once, and Windows has no os.pread
        for table in tables:
            self.append(table)

    def append(self, table: pa.Table) -> None:
        self.rows, self._bytes = self.rows + len(table), self._bytes + table.nbytes
        if self._bytes <= _MOST_HELD:
            self._held.append(table)
            return
        with self._position, writing(self._folder):
            self._file.seek(self._ends[-1])
            with pa.ipc.new_stream(self._file, table.schema) as stream:
                stream.write_table(table)
            self._file.flush()
            self._ends.append(self._file.tell())

    def __iter__(self) -> Iterator[pa.Table]:
        yield from self._held
        yield from self._written()

    def drained(self) -> Iterator[pa.Table]:
        """Yields the tables for the last time, so that whatever is made from them can reuse their memory."""
        while self._held:
            yield self._held.pop(0)
        yield from self._written()

    def _written(self) -> Iterator[pa.Table]:
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            with self._position:
                self._file.seek(start)
                content = self._file.read(end - start)
            yield pa.ipc.open_stream(content).read_all()


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # after a failed write, closing tries it again
        file.close()


def as_one_array(column: pa.ChunkedArray) -> pa.Array:
    """Joins a column's chunks. Unlike `combine_chunks`, it does not copy a column that has only one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def resized(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Regroups the rows into tables of `rows` rows. The last table, and tables of very long texts, are shorter."""
    pending: list[pa.Table] = []
    for table in tables:
        pending.append(table)
        if sum(map(len, pending)) >= rows:
            joined = pa.concat_tables(pending)
            whole = len(joined) // rows * rows
            yield from (joined.slice(start, rows) for start in range(0, whole, rows))
            pending = [joined.slice(whole)]
        elif sum(part.nbytes for part in pending) > _MOST_TEXT:
            yield pa.concat_tables(pending)
            pending = []
    if sum(map(len, pending)):
        yield pa.concat_tables(pending)


def in_shards(rows: Iterable[R], size: int) -> Iterator[list[R]]:
    """Splits an iterable of rows of strings into lists of at most `size` rows."""
    rows = iter(rows)
    while True:
        shard, characters = list[R](), 0
        while characters < _MOST_TEXT and (chunk := list(itertools.islice(rows, min(64, size - len(shard))))):
            shard += chunk
            characters += sum(map(len, filter(None, itertools.chain.from_iterable(chunk))))
        if not shard:
            return
        yield shard


def even_shards(texts: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    """Splits texts into equal shards of about `size`.

    With several cores and more than a few texts, the number of shards is even, so that two cores finish together. One
    core gains nothing by that, since each shard repeats the work for the words that it shares with another.
    """
    together = min(cores(), 2) if len(texts) > size // 10 else 1
    count = together * max(round(len(texts) / size / together), 1)
    for number in range(count):
        shard = texts[len(texts) * number // count : len(texts) * (number + 1) // count]
        if len(shard) > 1 and sum(map(len, shard)) > _MOST_TEXT:
            yield from even_shards(shard, len(shard) // 2)
        elif shard:
            yield shard


def first_rows(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Yields the tables up to a total of `rows` rows, and reads no further."""
    for table in tables:
        yield table.slice(0, rows)
        if (rows := rows - len(table)) <= 0:
            return


def chosen(tables: Iterable[pa.Table], keep: np.ndarray, columns: int | None = None) -> Iterator[pa.Table]:
    """Yields the rows where the mask `keep` is true, with only their first `columns` columns if that is given."""
    for table in tables:
        yield table.select(range(columns or table.num_columns)).filter(keep[: len(table)])
        keep = keep[len(table) :]


def rows_of(tables: Iterable[pa.Table]) -> Iterator[tuple[str, ...]]:
    """Yields each row of the tables as a tuple of strings."""
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)

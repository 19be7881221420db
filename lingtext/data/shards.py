"""Rows that are kept on disk to be gone through several times, so that memory does not follow the corpus."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.parallel import in_parallel
from lingtext.storage import load_state, save_state
from lingtext.text.corpus import Corpus


class Shards(Iterable[Corpus]):
    """What `read` makes of each item. A shard that an interrupted run left in the folder is not made again."""

    def __init__(self, folder: Path, items: Iterable[Any], read: Callable[[Any], Corpus] = lambda item: item) -> None:
        def keep(numbered: tuple[int, Any]) -> Path:
            path = folder / str(numbered[0])
            if not (path / "state.json").exists():  # it is written last
                save_state(path, read(numbered[1]).state())
            return path

        self._paths = list(in_parallel(keep, enumerate(items)))

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Corpus]:
        return (Corpus.from_state(load_state(path)) for path in self._paths)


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
    """The same rows in tables of one size, but for the last."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= rows:
            joined = pa.concat_tables(held)
            whole = len(joined) // rows * rows
            yield from (joined.slice(start, rows) for start in range(0, whole, rows))
            held = [joined.slice(whole)]
    if sum(map(len, held)):
        yield pa.concat_tables(held)


def chosen(tables: Iterable[pa.Table], keep: np.ndarray, columns: int | None = None) -> Iterator[pa.Table]:
    """The rows where `keep` is true, in their first columns or in all."""
    for table in tables:
        yield table.select(range(columns or table.num_columns)).filter(keep[: len(table)])
        keep = keep[len(table) :]


def rows_of(tables: Iterable[pa.Table]) -> Iterator[tuple[str, ...]]:
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)

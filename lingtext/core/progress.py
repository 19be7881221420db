"""Progress bars, on stderr."""

import sys
from collections.abc import Iterable, Iterator

import pyarrow as pa
from tqdm.std import TqdmDefaultWriteLock, tqdm


class _Bar(tqdm):
    """A subclass, so that setting its lock does not affect the bars of a program that imports lingtext."""


# tqdm's default lock is a thread lock and a semaphore between processes. A worker that is terminated would leak the
# semaphore, with a warning, so these bars take only the thread lock.
_Bar.set_lock(TqdmDefaultWriteLock.th_lock)


def progress(title: str, items: Iterable[object] | None = None, **options: int | str | None) -> tqdm:
    """Returns a bar that appears after a second, and redraws seldom if stderr is a file. `options` go to tqdm."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return _Bar(items, desc=title, delay=1.0, mininterval=interval, leave=False, **options)


def rows_progress(title: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the tables, while a bar counts their rows."""
    with progress(title, unit="text") as bar:
        for table in tables:
            yield table
            bar.update(len(table))

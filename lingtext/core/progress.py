"""Progress on stderr: a bar on a terminal, and a plain line now and then where stderr is redirected."""

import sys
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

import pyarrow as pa
from tqdm.std import TqdmDefaultWriteLock, tqdm

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10.0
# A bar is drawn only when it moves, so one with at most this many steps, each perhaps long, is drawn at its start.
_FEW_STEPS = 16


class _Bar(tqdm):
    """A tqdm bar with its own class settings, so that the bars of a program that imports lingtext keep theirs."""

    monitor_interval = 0  # no thread of tqdm's, which could hold the lock while the program forks


class _Lines:
    """Stands in for a terminal, and prints each state of a bar on a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


# tqdm's default lock is a thread lock and a semaphore between processes. A worker that is terminated would leak the
# semaphore, with a warning, so these bars take only the thread lock.
_Bar.set_lock(TqdmDefaultWriteLock.th_lock)


class SizedTables(Iterator[pa.Table]):
    """Tables, with an estimate of their rows in all, which `rows_progress` takes as its total."""

    def __init__(self, tables: Iterable[pa.Table], rows: int | None) -> None:
        self._tables, self.rows = iter(tables), rows

    def __next__(self) -> pa.Table:
        return next(self._tables)


class Passes(Iterable[T]):
    """Items that may be gone through several times, with a bar for each pass."""

    def __init__(self, title: str, items: Iterable[T], total: int) -> None:
        self._title, self._items, self._total = title, items, total

    def __iter__(self) -> Iterator[T]:
        return iter(progress(self._title, self._items, total=self._total))


def progress(title: str, items: Iterable[object] | None = None, /, **options: int | str | None) -> tqdm:
    """Returns a bar that appears after a second. Given a total, it shows the time left. `options` go to tqdm."""
    if sys.stderr.isatty():
        delay = 0.0 if options.get("total") in range(2, _FEW_STEPS + 1) else 1.0
        return _Bar(items, desc=title, delay=delay, mininterval=0.2, miniters=1, leave=False, **options)
    line = "{desc}: {n:,} in {elapsed}, {rate_fmt}"
    if options.get("total") or isinstance(items, Sized):
        line = "{desc}: {percentage:.0f}%, {n:,} of {total:,} in {elapsed}, {remaining} left"
    timing = {"delay": _SECONDS_BETWEEN_LINES, "mininterval": _SECONDS_BETWEEN_LINES, "miniters": 1}
    return _Bar(items, desc=title, file=_Lines(), bar_format=line, leave=False, **timing, **options)


def advance(bar: tqdm, count: int) -> None:
    """Moves a bar whose total is an estimate, and raises the total if the count passes it."""
    bar.total = bar.total and max(bar.total, bar.n + count)
    bar.update(count)


def rows_progress(title: str, tables: Iterable[pa.Table], total: int | None = None) -> Iterator[pa.Table]:
    """Yields the tables, while a bar counts their rows. `total` may be an estimate."""
    total = total or (tables.rows if isinstance(tables, SizedTables) else None)
    with progress(title, total=total, unit="text", unit_scale=True) as bar:
        for table in tables:
            yield table
            advance(bar, len(table))

"""Progress bars, on stderr."""

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

# Its own lock is between processes, and a worker that is ended would leave that behind with a warning.
tqdm.set_lock(threading.RLock())


def progress(title: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears once the work proves slow, and redraws seldom when stderr is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(items, desc=title, delay=1.0, mininterval=interval, leave=False, **options)


def rows_progress(title: str, tables: Iterable[Any]) -> Iterator[Any]:
    """The tables, under a bar that counts their rows."""
    with progress(title, unit="text") as bar:
        for table in tables:
            yield table
            bar.update(len(table))

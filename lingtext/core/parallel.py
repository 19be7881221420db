"""Runs work on all cores. Threads suffice, since Arrow, NumPy, SciPy and our Numba loops release the GIL."""

import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from lingtext.core.errors import UserError

T = TypeVar("T")
R = TypeVar("R")


_limits: list[int] = []


@contextlib.contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Caps what `cores` returns inside the block. 0 sets no cap."""
    _limits.append(min(threads or cores(), cores()))
    try:
        yield
    finally:
        _limits.pop()


# Hold this lock while calling `ast`, which in Python 3.11 can raise a SystemError if two threads use it at once.
PARSING = threading.Lock()


def cores() -> int:
    """Returns how many threads to use: the cap of `at_most`, `$LINGTEXT_THREADS`, or the cores available."""
    if _limits:
        return _limits[-1]
    if asked := os.environ.get("LINGTEXT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise UserError(f"LINGTEXT_THREADS is {asked!r}, but must be a whole number from 1.")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works like `map`, on threads. It reads only a few items ahead, so memory does not grow with their number."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    if len(first) < 2 or (threads := cores()) == 1:
        yield from map(function, items)
        return
    del first
    pool = ThreadPoolExecutor(threads, "lingtext")
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

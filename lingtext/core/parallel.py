"""Work on all cores. Threads will do, since Arrow, NumPy, SciPy and our Numba loops release the interpreter."""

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
    """Limits `cores` for a while. 0 is no limit."""
    _limits.append(min(threads or cores(), cores()))
    try:
        yield
    finally:
        _limits.pop()


# Held around `ast`, which in Python 3.11 can raise a SystemError when two threads are in it.
PARSING = threading.Lock()


def cores() -> int:
    """`$LINGTEXT_THREADS`, or else the cores that this process may run on."""
    if _limits:
        return _limits[-1]
    if asked := os.environ.get("LINGTEXT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise UserError(f"LINGTEXT_THREADS is {asked!r}, but must be a whole number from 1.")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in order. It reads only a few items ahead, so memory does not grow with their number."""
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

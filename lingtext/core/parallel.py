"""Runs work on all cores. Threads suffice, since Arrow, NumPy, SciPy and our Numba loops release the GIL."""

import collections
import contextlib
import functools
import itertools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from lingtext.core.variables import whole_number

T = TypeVar("T")
R = TypeVar("R")

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",  # Arrow, BLAS and scikit-learn
    "PJRT_NPROC",  # XLA
    "RAYON_NUM_THREADS",  # Hugging Face's tokenizers
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)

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
    """Returns how many threads to use: the cap of `at_most`, or `$LINGTEXT_THREADS`, or the cores that we may use.

    Those are limited by the process's affinity, by its container's quota, and by the variables through which joblib,
    Ray and job schedulers share a machine among their workers.
    """
    if _limits:
        return _limits[-1]
    if asked := whole_number("LINGTEXT_THREADS"):
        return asked
    shares = [os.environ.get(name, "").partition(",")[0] for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT")]
    return min([_visible_cores(), *_quotas(), *(int(share) for share in shares if share.isdecimal() and int(share))])


def thread_limits() -> dict[str, str]:
    """Returns the environment variables that keep other libraries to `cores()` threads, if they would start more.

    A library reads its variable once, when it starts its threads.
    """
    return dict.fromkeys(_THREAD_VARIABLES, str(cores())) if cores() < _visible_cores() else {}


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _quotas(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """Returns the CPU quota, in cores rounded up, of each control group that has one and holds this process.

    `joblib.cpu_count` reads these files too, but importing joblib would add a tenth to the start-up of a prediction.
    """
    quotas = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 of control groups names its controllers, and version 2 does not.
        top, files = (root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else (root, ["cpu.max"])
        for group in (path := Path(name.lstrip("/")), *path.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" and -1 both mean no quota
                quota, period = map(int, " ".join((top / group / file).read_text() for file in files).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works like `map`, on threads. It reads only a few items ahead, so memory does not grow with their number."""
    failures = []

    def until_failure() -> Iterator[T]:
        try:
            yield from itertools.chain(items)  # unlike a generator's, its end does not close the caller's iterator
        except Exception as failure:  # as with `map`, it is raised only after the results of the items before it
            failures.append(failure)

    rest = until_failure()
    first = list(itertools.islice(rest, 2))
    threads, every = cores() if len(first) > 1 else 1, itertools.chain(first, rest)
    del first
    if threads == 1:
        yield from map(function, every)
    else:
        pool = ThreadPoolExecutor(threads, "lingtext")
        try:
            yield from map_on(pool, lambda: 2 * threads, function, every)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    if failures:
        raise failures.pop()


def map_on(pool: Executor, ahead: Callable[[], int], function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works like `pool.map`, but waits for a result whenever more than `ahead()` items are under way."""
    pending: collections.deque[Future[R]] = collections.deque()
    for item in items:
        pending.append(pool.submit(function, item))
        while len(pending) > ahead():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def as_they_come(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works like `in_parallel`, but never holds back a result while it waits for the next item, as from a pipe.

    A thread does the reading. An error that it meets is raised here, after the results before it.
    """
    pool, pending = ThreadPoolExecutor(cores(), "lingtext"), queue.Queue[Future[R] | Exception | None](2 * cores())

    def read() -> None:
        try:
            for item in items:
                pending.put(pool.submit(function, item))
            pending.put(None)
        except Exception as error:
            pending.put(error)

    threading.Thread(target=read, name="lingtext input", daemon=True).start()
    with pool:
        while (future := pending.get()) is not None:
            if isinstance(future, Exception):
                raise future
            yield future.result()

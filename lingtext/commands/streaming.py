"""Works on the blocks of a pipe as they arrive, so that a lone row is answered at once and a flood uses every core."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from lingtext.core.parallel import cores

T = TypeVar("T")
R = TypeVar("R")


def as_they_come(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works like `in_parallel`, but never holds back a result while it waits for the next item.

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

"""Where a run's time goes."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Clock:
    """Adds up seconds by activity. An inner activity's time is not also counted in the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._active: list[str] = []

    @contextlib.contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        self._active.append(activity)
        try:
            yield
        finally:
            spent = time.perf_counter() - start
            self.seconds[self._active.pop()] += spent
            if self._active:
                self.seconds[self._active[-1]] -= spent

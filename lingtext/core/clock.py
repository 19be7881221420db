"""Measures where a run's time goes."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Clock:
    """Adds up seconds by activity. An inner activity's time is not also counted in the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._active: list[str] = []
        self._started: dict[str, float] = {}

    def so_far(self, activity: str) -> float:
        """Returns the total seconds of an activity that is still running."""
        return self.seconds[activity] + time.perf_counter() - self._started[activity]

    @contextlib.contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        start = self._started[activity] = time.perf_counter()
        self._active.append(activity)
        try:
            yield
        finally:
            spent = time.perf_counter() - start
            self.seconds[self._active.pop()] += spent
            if self._active:
                self.seconds[self._active[-1]] -= spent

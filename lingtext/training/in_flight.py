"""Limits how far Python runs ahead of the device."""

import time

import jax

_MOST_SECONDS, _MOST_BYTES = 1.0, 15_000_000


class InFlightLimit:
    """Keeps the calls in flight to about a second of work and 15 MB of batches.

    JAX would queue dozens of calls. Their batches take memory, and a stop signal has to wait for all of them.
    """

    def __init__(self) -> None:
        self._allowed, self._calls, self._bytes, self._since = 1, 0, 0, time.perf_counter()

    def make_room(self, state: object, batches: object) -> None:
        """Blocks until few enough calls are in flight to dispatch one more on `batches`."""
        size = sum(array.nbytes for array in jax.tree.leaves(batches))
        if self._calls and (self._calls >= self._allowed or self._bytes + size > _MOST_BYTES):
            jax.block_until_ready(state)
            now = time.perf_counter()
            self._allowed = int(self._calls * _MOST_SECONDS / (now - self._since))
            self._calls, self._bytes, self._since = 0, 0, now
        self._calls, self._bytes = self._calls + 1, self._bytes + size

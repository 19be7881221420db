"""How far Python may run ahead of the device."""

import time
from typing import Any

import jax

from lingtext.core.blocks import Batch

_MOST_SECONDS, _MOST_BYTES = 1.0, 60_000_000


class Lead:
    """JAX would queue dozens of calls. Their batches take memory, and a signal must wait for them all to be done."""

    def __init__(self) -> None:
        self._allowed, self._calls, self._bytes, self._since = 1, 0, 0, time.perf_counter()

    def make_room(self, state: Any, batches: Batch) -> None:
        """Before a call on these. Waits for the calls before it, if they are too many."""
        size = sum(array.nbytes for array in jax.tree.leaves(batches))
        if self._calls and (self._calls >= self._allowed or self._bytes + size > _MOST_BYTES):
            jax.block_until_ready(state)
            now = time.perf_counter()
            self._allowed = int(self._calls * _MOST_SECONDS / (now - self._since))
            self._calls, self._bytes, self._since = 0, 0, now
        self._calls, self._bytes = self._calls + 1, self._bytes + size

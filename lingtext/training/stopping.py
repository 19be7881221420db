"""Lets training reach a checkpoint when a signal asks it to stop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from lingtext.core.errors import Stopped
from lingtext.training import hosts

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CALLS_BETWEEN_ASKING = 10  # since hosts must wait for each other to agree


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gets the number of each signal, and raises Stopped at the end if one came.

    A second Ctrl-C stops at once. A second SIGTERM does not, since schedulers and wrappers may each send one.
    """
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    before = {number: signal.signal(number, note) for number in _SIGNALS if is_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        raise Stopped(received[0])


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM an exception, for a process that has others to stop before it ends."""

    def stop(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise Stopped(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop) or signal.SIG_DFL)
        yield


class Pauses:
    """Says when to save within an epoch: on a signal, and every so many minutes. All hosts get the same answer."""

    def __init__(self, signals: list[int], minutes: float) -> None:
        self._signals, self._seconds, self._last = signals, 60 * minutes or math.inf, time.monotonic()
        self._agreed = 0

    def is_due(self, calls: int) -> bool:
        if hosts.count > 1 and calls % _CALLS_BETWEEN_ASKING:
            return False
        return self._ask() or self._agreed > 0

    def saved(self) -> None:
        """Raises Stopped if a signal has come to any host."""
        self._last = time.monotonic()
        self._ask()
        if self._agreed:
            raise Stopped(self._agreed)

    def _ask(self) -> bool:
        signals, are_late = zip(
            *hosts.from_each([max(self._signals, default=0), time.monotonic() - self._last > self._seconds]),
            strict=True,
        )
        self._agreed = max(signals)
        return any(are_late)

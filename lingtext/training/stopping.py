"""Lets training reach a checkpoint when a signal asks it to stop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from lingtext.core import hosts
from lingtext.core.errors import Stopped

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CALLS_BETWEEN_POLLS = 10  # each poll of the other hosts makes them all wait


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Installs a signal handler, and puts the old ones back afterwards. Python allows this only in the main thread."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.signal(number, lambda received, _frame: handler(received))
                stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that collects SIGINT and SIGTERM, and raises Stopped at the end if either came.

    A second Ctrl-C stops at once. A second SIGTERM does not, since schedulers and wrappers may each send one.
    """
    received: list[int] = []

    def note(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling(_SIGNALS, note):
        yield received
    if received:
        raise Stopped(received[0])


def stopping_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Makes SIGTERM raise Stopped inside a `with`, for a process that must stop its workers before it ends."""

    def stop(number: int) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise Stopped(number)

    return _handling([signal.SIGTERM], stop)


class SaveTimer:
    """Says when to save within an epoch: after a signal, or every `minutes`. All the hosts get the same answer."""

    def __init__(self, signals: list[int], minutes: float) -> None:
        self._signals, self._seconds, self._last = signals, 60 * minutes or math.inf, time.monotonic()
        self._stop_signal = self._calls = 0

    def is_due(self, calls: int) -> bool:
        """`calls` is how many of the epoch's calls are done, which may have grown by several, or 0 at its end."""
        before, self._calls = self._calls if self._calls < calls else 0, calls
        if hosts.count > 1 and calls and calls // _CALLS_BETWEEN_POLLS == before // _CALLS_BETWEEN_POLLS:
            return False
        return self._poll() or self._stop_signal > 0

    def saved(self) -> None:
        """Restarts the timer after a save. Raises Stopped if any host has received a signal."""
        self._last = time.monotonic()
        self._poll()
        if self._stop_signal:
            raise Stopped(self._stop_signal)

    def _poll(self) -> bool:
        """Records any signal that a host has received, and returns whether any host's timer has run out."""
        is_late = time.monotonic() - self._last > self._seconds
        answers = hosts.from_each([max(self._signals, default=0), is_late])
        self._stop_signal = max(number for number, _ in answers)
        return any(late for _, late in answers)

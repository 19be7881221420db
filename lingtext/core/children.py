"""Starts a new Python process that ends with its parent. Sweeps and `--config=auto` train in such processes.

A fork would not do, since it copies the locks of JAX and other libraries without the threads that release them. Only
the server forks (`serving/workers.py`), so that its workers share one model's memory.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from loky.backend import get_context


class Child:
    """A process that calls `function(pipe, *arguments)`. The attribute `pipe` is the parent's end of that pipe."""

    def __init__(
        self, function: Callable[..., object], *arguments: object, environment: Mapping[str, str], imports_main: bool
    ) -> None:
        """Starts the process, with the variables in `environment` added to this one's.

        With `imports_main`, it first imports the program's main module, and so knows any plug-ins defined there. That
        module must then start its work only under `if __name__ == "__main__"`.
        """
        self.pipe, child_end = Pipe()
        watched_end, self._lifeline = Pipe(duplex=False)
        self.process = get_context("loky").Process(
            target=_run,
            args=(watched_end, function, child_end, *arguments),
            env={"PYTHONSAFEPATH": "1", **environment},  # a file in the current folder must not shadow a module
            init_main_module=imports_main,
        )
        self.process.start()
        child_end.close()
        watched_end.close()

    def kill(self) -> None:
        """Ends the process at once, whatever it is doing, and waits until it has gone."""
        if self.process.is_alive():
            os.kill(self.process.pid, signal.SIGKILL)
        self.process.join()


def _run(lifeline: Connection, function: Callable[..., object], *arguments: object) -> None:
    def exit_with_parent() -> None:
        lifeline.poll(None)  # nothing is ever sent, so this returns when the parent's end is closed
        os._exit(1)

    # An orphan would keep its work folder locked against the next command.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, EOFError, BrokenPipeError):  # the parent reports why the job stopped
        function(*arguments)

"""Keeps JAX usable in a forked process, such as a worker of `multiprocessing` or of `datasets.map`.

A fork copies JAX's state but not its threads, so the child's first computation would wait for ever. Such a child hands
the computation to a helper: a fresh Python process, which ends when the child does.
"""

import os
import pickle
import subprocess
import sys
import threading
import uuid
import weakref
from collections.abc import Callable
from typing import Any

_jax_is_inherited = False


def jax_is_inherited() -> bool:
    """Returns whether this process was forked from one that had imported JAX, and so must not run it."""
    return _jax_is_inherited


class ForkSafe:
    """The function that `build` returns, which uses JAX. `build`, the arguments and the results must all pickle."""

    def __init__(self, build: Callable[[], Callable[..., Any]]) -> None:
        self.build, self.key = build, uuid.uuid4()
        self._function: Callable[..., Any] | None = None

    def __call__(self, *arguments: object) -> Any:
        if _jax_is_inherited:
            return _helper.call(self, arguments)
        self._function = self._function or self.build()
        return self._function(*arguments)


class _Helper:
    """The helper of this process. It starts at the first call, and builds each function once."""

    def __init__(self) -> None:
        self._lock, self._built = threading.Lock(), weakref.WeakSet[ForkSafe]()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: ForkSafe, arguments: tuple[object, ...]) -> object:
        with self._lock:
            if self._process is None:
                command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {_SERVE}", *sys.path]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self._process.stdin and self._process.stdout
            build, in_use = None if function in self._built else function.build, [each.key for each in self._built]
            try:
                pickle.dump((function.key, build, arguments, in_use), self._process.stdin)
                self._process.stdin.flush()
                result = pickle.load(self._process.stdout)
            except BaseException:  # after an interrupted call, the next would get this one's answer
                self._process.kill()
                self._process = None
                self._built.clear()
                raise
            if isinstance(result, Exception):
                raise result
            self._built.add(function)
            return result


_SERVE = f"from {__name__} import serve; serve()"


def serve() -> None:
    """The helper's program: answers the calls on its standard input until that is closed."""
    answers, functions = os.fdopen(os.dup(1), "wb"), {}
    os.dup2(2, 1)  # what a library prints must not get among the answers
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        key, build, arguments, in_use = pickle.load(sys.stdin.buffer)
        try:
            functions = {each: functions[each] for each in in_use} | ({key: build()} if build else {})
            result = functions[key](*arguments)
        except Exception as error:
            result = error
        pickle.dump(result, answers)
        answers.flush()


def _after_fork() -> None:
    global _jax_is_inherited, _helper
    _jax_is_inherited, _helper = "jax" in sys.modules, _Helper()


_helper = _Helper()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)

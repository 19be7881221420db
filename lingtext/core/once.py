"""Cached properties and functions, whose locking is the same in every version of Python."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class cached(functools.cached_property[T]):
    """A `cached_property` without a lock. Python 3.11's has one for all instances, so threads wait for each other."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).setdefault(str(self.attrname), self.func(instance))


class built_once(functools.cached_property[T]):
    """A `cached_property` whose value only one thread builds, while the others wait. Python 3.12's has no lock."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self._new_lock()
        # A forked process inherits a held lock, but not the thread that would release it.
        os.register_at_fork(after_in_child=self._new_lock)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with self._lock:
            values = vars(instance)
            if self.attrname not in values:
                values[str(self.attrname)] = self.func(instance)
            return values[str(self.attrname)]

    def _new_lock(self) -> None:
        self._lock = threading.RLock()


def called_once(function: Callable[..., T]) -> Callable[..., T]:
    """Works like `functools.cache`, for a function with an effect that two threads must not both have."""
    remembered, lock = functools.cache(function), threading.RLock()

    @functools.wraps(function)
    def locked(*arguments: Hashable) -> T:
        with lock:
            return remembered(*arguments)

    return locked

"""Tells whether JAX is unusable because this process was forked, as a worker of `multiprocessing` is.

A fork copies JAX's state but not its threads, so the child's first computation would wait for ever.
"""

import os
import sys

_jax_is_inherited = False


def jax_is_inherited() -> bool:
    """Returns whether this process was forked from one that had imported JAX, and so must not run it."""
    return _jax_is_inherited


def _after_fork() -> None:
    global _jax_is_inherited
    _jax_is_inherited = "jax" in sys.modules


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)

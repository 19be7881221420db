"""The decorator that compiles a kernel, and keeps the compiled code between runs."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: object) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator like `numba.njit(**options)`, whose functions release the GIL and are cached on disk."""
    return numba.njit(cache=True, nogil=True, **options)

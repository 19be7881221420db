"""Keeps lingtext's compiled steps on disk between runs, without leaving JAX configured for the caller."""

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from lingtext.core.cache import cache_dir, make_folder
from lingtext.core.errors import UserError
from lingtext.core.eviction import COMPILED_STEPS, trim

# JAX's settings belong to the whole process, so the first thread to enter changes them and the last restores them.
_lock, _users, _undo = threading.Lock(), 0, contextlib.ExitStack()


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Turns on JAX's persistent cache for the code inside, unless the user has given JAX a cache folder already."""
    global _users
    with _lock:
        if not jax.config.values["jax_compilation_cache_dir"]:
            with contextlib.suppress(UserError):  # steps are compiled anew if the cache cannot be written
                _turn_on(cache_dir() / COMPILED_STEPS)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _turn_on(folder: Path) -> None:
    make_folder(folder)
    _undo.callback(_trim_if_changed, folder, folder.stat().st_mtime_ns)
    _undo.callback(reset_cache)
    options = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in options.items():
        _undo.callback(jax.config.update, name, jax.config.values[name])
        jax.config.update(name, value)
    reset_cache()  # JAX remembers whether it had a cache when it last compiled
    _undo.callback(setattr, warnings, "showwarning", warnings.showwarning)
    warnings.showwarning = functools.partial(_delete_damaged_entry, folder, warnings.showwarning)


def _trim_if_changed(folder: Path, modified: int) -> None:
    if folder.exists() and folder.stat().st_mtime_ns != modified:
        trim(folder.parent)


def _delete_damaged_entry(
    folder: Path, show: Callable[..., None], message: Warning | str, *rest: Any, **named: Any
) -> None:
    """Deletes a cache entry that JAX warns about, and shows any other warning.

    JAX writes entries in place, so a killed process can leave half of one, which JAX would never replace.
    """
    if found := re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message)):
        for path in folder.glob(f"{found[1]}-*"):
            path.unlink(missing_ok=True)
    else:
        show(message, *rest, **named)

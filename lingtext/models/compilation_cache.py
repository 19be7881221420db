"""Keeps lingtext's compiled steps on disk between runs, without leaving JAX configured for the caller."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from pathlib import Path

import jax
import pyarrow as pa
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from lingtext.core.cache import cache_dir, make_folder
from lingtext.core.errors import UserError
from lingtext.core.eviction import COMPILED_STEPS, trim

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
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
    _delete_damaged_entries(folder)
    _undo.callback(_trim_if_changed, folder, folder.stat().st_mtime_ns)
    _undo.callback(reset_cache)
    options = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in options.items():
        _undo.callback(jax.config.update, name, jax.config.values[name])
        jax.config.update(name, value)
    reset_cache()  # JAX remembers whether it had a cache when it last compiled


def _trim_if_changed(folder: Path, modified: int) -> None:
    if folder.exists() and folder.stat().st_mtime_ns != modified:
        trim(folder.parent)


@functools.cache  # once in each process
def _delete_damaged_entries(folder: Path) -> None:
    """Deletes the entries that do not decompress, among those written since the last check.

    JAX writes an entry in place, so a killed process can leave half of one, which JAX would never replace.
    """
    stamp = folder.with_suffix(".checked")
    with contextlib.suppress(OSError):  # another process may be removing entries
        last_check = stamp.stat().st_mtime_ns if stamp.exists() else 0
        stamp.touch()
        for path in folder.glob("*-cache"):
            if path.stat().st_mtime_ns >= last_check and not _decompresses(path.read_bytes()):
                path.unlink()


def _decompresses(entry: bytes) -> bool:
    """JAX compresses with zstd where Python has that, and otherwise with zlib, which Arrow's gzip codec reads too."""
    try:
        return bool(pa.input_stream(pa.py_buffer(entry), "zstd" if entry.startswith(_ZSTD_MAGIC) else "gzip").read())
    except OSError:
        return False

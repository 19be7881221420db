"""Keeps the process's memory near to what is in use. Away from glibc, the allocators are left as they are."""

import contextlib
import ctypes
import gc
import mmap
import os
import platform
from collections.abc import Iterator

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The options of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_OWN_PAGES = 4 << 20  # an array of this size is mapped by itself. NumPy then asks for huge pages, which come cheaply
_tuned: list[ctypes.CDLL] = []  # glibc, once `share_one_heap` has set its options
# Reading one byte of a mapped file can make Linux map this many bytes around it.
_MAPPED_AT_ONCE = 1 << 21


def share_one_heap() -> None:
    """Lets every library and thread reuse what another has freed, which saves memory and the time to clear new pages.

    It changes the whole process, and must come before Arrow is imported.
    """
    if _glibc:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        if "MALLOC_ARENA_MAX" not in os.environ:
            _glibc.mallopt(_ARENA_MAX, 1)
            _glibc.mallopt(_MMAP_THRESHOLD, _OWN_PAGES)
            _glibc.mallopt(_TRIM_THRESHOLD, 64 << 20)
            _tuned.append(_glibc)


@contextlib.contextmanager
def reusing_large_arrays() -> Iterator[None]:
    """After `share_one_heap`, lets each shard reuse the memory of the last one's arrays, and not wait for new pages."""
    for library in _tuned:
        library.mallopt(_MMAP_THRESHOLD, 8 * _OWN_PAGES)
    try:
        yield
    finally:
        for library in _tuned:
            library.mallopt(_MMAP_THRESHOLD, _OWN_PAGES)


def return_free_memory() -> None:
    """Gives the system what the allocators have kept for reuse. Call it where one stage of work ends."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if _glibc:
        _glibc.malloc_trim(0)


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pauses garbage collection, which would go through the whole heap again and again while many objects are made."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def release(arrays: object) -> None:
    """Drops the pages that were read from memory-mapped arrays, which would count as this process's memory.

    It looks inside dicts and tuples, such as Features, and ignores whatever is not memory-mapped. For a slice of an
    array, it drops only the pages in and near that slice.
    """
    import numpy as np  # the command line sets NumPy's threads after it has imported this module
    from numpy.lib.array_utils import byte_bounds

    if isinstance(arrays, dict | tuple):
        for member in arrays.values() if isinstance(arrays, dict) else arrays:
            release(member)
    elif isinstance(arrays, np.ndarray) and hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call
        owner: object = arrays
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap) and arrays.size:
            origin, (low, high) = byte_bounds(np.frombuffer(owner, np.uint8))[0], byte_bounds(arrays)
            start = (low - origin) // _MAPPED_AT_ONCE * _MAPPED_AT_ONCE
            owner.madvise(mmap.MADV_DONTNEED, start, high - origin - start + _MAPPED_AT_ONCE)

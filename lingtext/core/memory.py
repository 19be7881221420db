"""Keeps the process's memory near to what is in use. Away from glibc, the allocators are left as they are."""

import ctypes
import os
import platform

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The options of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def share_one_heap() -> None:
    """Lets every library and thread reuse what another has freed, which saves memory and the time to clear new pages.

    It changes the whole process, and must come before Arrow is imported.
    """
    if _glibc:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        if "MALLOC_ARENA_MAX" not in os.environ:
            _glibc.mallopt(_ARENA_MAX, 1)
            _glibc.mallopt(_MMAP_THRESHOLD, 4 << 20)  # from this size on, NumPy asks for huge pages, which come cheaply
            _glibc.mallopt(_TRIM_THRESHOLD, 64 << 20)


def return_free_memory() -> None:
    """Gives the system what the allocators have kept for reuse. Call it where one stage of work ends."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if _glibc:
        _glibc.malloc_trim(0)

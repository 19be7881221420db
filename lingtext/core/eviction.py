"""Lists the entries of a cache folder, and removes the least recently used ones to keep it within its size.

An entry is one of JAX's files in `compiled/`, or a folder `KIND/KEY`, where the key is a digest:

    KIND/KEY/checksum   Its time of modification is the entry's last use. Each user holds a shared lock on it.
    KIND/KEY.part/      The entry while it is being built.
    KIND/KEY.lock       Is locked to build the entry or to remove it.

Nothing else in the folder is ever removed, since it may be a user's own file or a download whose source is gone.
"""

import contextlib
import fcntl
import gc
import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lingtext.core.errors import UserError
from lingtext.core.storage import file_lock

CHECKSUM_FILE = "checksum"
COMPILED_STEPS = "compiled"
DOWNLOADS = ("data", "downloads")

_KEY = re.compile(r"([0-9a-f]{16}(?:-\d+)?)(?:\.lock)?")
_STEP = re.compile(r".+-[0-9a-f]{64}-(?:cache|atime)")
_LIMIT, _DEFAULT_GIGABYTES = "LINGTEXT_MAX_CACHE_GB", 10


class Entry(NamedTuple):
    path: Path
    size: int  # in bytes
    used: float  # the time of its last use


class CacheUsage(NamedTuple):
    """What the cache holds. All sizes are in bytes.

    Attributes:
        folder: Where the cache is.
        sizes: The size of each kind of entry, such as `stores` or `kernels`.
        limit: The size that those entries are kept within.
        downloads: The size of the published files, which are never removed and do not count towards the limit.
        freed: The size of what was just cleared.
    """

    folder: Path
    sizes: dict[str, int]
    limit: int
    downloads: int
    freed: int


def usage(root: Path, clear: bool = False) -> CacheUsage:
    """Measures a cache folder. With `clear`, it first removes every entry that no process is using."""
    limit = _limit()
    if clear:
        gc.collect()  # a finished run of this process may still hold its entries, through a cycle of references
    freed = sum(entry.size for entry in list(_entries(root)) if _remove(entry.path)) if clear else 0
    sizes: dict[str, int] = {}
    for path, size, _ in sorted(_entries(root)):
        if size:
            sizes[path.parent.name] = sizes.get(path.parent.name, 0) + size
    return CacheUsage(root, sizes, limit, sum(size_of(root / name) for name in DOWNLOADS), freed)


def trim(root: Path) -> None:
    """Keeps the most recently used entries that fit in the limit, and removes the others unless they are in use.

    An entry that does not fit takes no room from older ones, so one huge store does not empty the whole cache.
    """
    room = _limit()
    for entry in sorted(_entries(root), key=lambda entry: -entry.used):
        if entry.size <= room:
            room -= entry.size
        else:
            _remove(entry.path)


def size_of(folder: Path) -> int:
    """Returns the bytes in all the files under a folder, which another process may be changing."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def _limit() -> int:
    asked = os.environ.get(_LIMIT) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(asked) < math.inf:
            return round(float(asked) * 1e9)
    raise UserError(f"{_LIMIT} is {asked!r}, but must be a number of gigabytes, such as 10 or 0.5.")


def _entries(root: Path) -> Iterator[Entry]:
    for kind in set(_names_in(root)) - set(DOWNLOADS):
        names = _names_in(root / kind)
        if kind == COMPILED_STEPS:
            paths = [root / kind / name for name in names if _STEP.fullmatch(name)]
        else:
            paths = [root / kind / key for key in {found[1] for found in map(_KEY.fullmatch, names) if found}]
        for path in paths:
            with contextlib.suppress(OSError):  # it is not an entry, or another process has just removed it
                yield _step_at(path) if kind == COMPILED_STEPS else _folder_at(path)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _step_at(path: Path) -> Entry:
    status = path.lstat()  # JAX only reads the file, so its last use is as exact as the file system's time of access
    return Entry(path, status.st_size, max(status.st_atime, status.st_mtime))


def _folder_at(path: Path) -> Entry:
    """Describes a finished entry, or what a killed process left of one. Raises an OSError for any other folder."""
    marker = path / CHECKSUM_FILE
    if marker.exists():
        size = marker.read_bytes().partition(b" ")[2]  # an entry that grows records no size
        return Entry(path, int(size) if size.isdigit() else size_of(path), marker.stat().st_mtime)
    used = os.stat(f"{path}.lock").st_mtime
    return Entry(path, size_of(path) + size_of(Path(f"{path}.part")), used)


def _remove(path: Path) -> bool:
    """Removes an entry unless it is being built or used, or cannot be removed. Returns whether it did."""
    try:
        if path.parent.name == COMPILED_STEPS:  # JAX reads a step whole, and has no further use for its file
            path.unlink()
            return True
        with file_lock(lock := f"{path}.lock", timeout=0), contextlib.ExitStack() as stack:
            with contextlib.suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context((path / CHECKSUM_FILE).open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path, ignore_errors=True)
            shutil.rmtree(f"{path}.part", ignore_errors=True)
            os.unlink(lock)
    except OSError:
        return False
    return not path.exists()

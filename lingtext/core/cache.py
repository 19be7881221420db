"""The cache folder, whose entries appear whole or not at all, and are built again if they are damaged.

`lingtext.core.eviction` describes an entry's files, and keeps the folder within its size.
"""

import contextlib
import fcntl
import logging
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path, PosixPath

import platformdirs
from isal import isal_zlib

from lingtext.core.errors import UserError, writing
from lingtext.core.eviction import CHECKSUM_FILE, size_of, trim
from lingtext.core.parallel import in_parallel
from lingtext.core.storage import State, file_lock, load_state, save_state

log = logging.getLogger(__name__)

_BYTES_WORTH_THREADS = 30_000_000


def cache_dir() -> Path:
    """Returns `$LINGTEXT_CACHE_DIR`, or else the user's cache folder, or without a writable home a temporary one."""
    if named := os.environ.get("LINGTEXT_CACHE_DIR"):
        return Path(named).expanduser().resolve()
    usual = Path(platformdirs.user_cache_dir("lingtext"))
    with contextlib.suppress(OSError):
        if usual.is_absolute():  # it starts with "~" for a user who has no home
            usual.mkdir(parents=True, exist_ok=True)
            return usual.resolve()
    with contextlib.suppress(OSError):
        spare = Path(tempfile.gettempdir()).resolve() / f"lingtext-cache-{os.getuid()}"
        spare.mkdir(0o700, exist_ok=True)
        status = spare.lstat()
        # The cache holds code that is run, so nobody else may be able to write there.
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return spare
    return Path("/") / usual


def make_folder(folder: Path) -> None:
    """Makes a folder of the cache if it is missing. Raises a UserError if files cannot be written in it."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise UserError(f"The cache cannot be written at {folder}. Set LINGTEXT_CACHE_DIR to a writable folder.")


def cached_folder(kind: str, key: str, build: Callable[[Path], None], resumes: bool = False) -> Path:
    """Returns the cache's folder `kind/key`, as `entry_at` does. If that adds to the cache, old entries may go."""
    folder, is_new = entry_at(cache_dir() / kind / key, build, resumes)
    if is_new:
        trim(cache_dir())
    return folder


def entry_at(folder: Path, build: Callable[[Path], None], resumes: bool = False) -> tuple[Path, bool]:
    """Returns an entry's folder, and whether `build` was called to fill it because it was missing or damaged.

    No process evicts the entry while the returned path object is alive. A second process waits for the first to build
    it. With `resumes`, `build` gets whatever an interrupted build left behind.
    """
    if is_sound(held := _hold(folder)):
        return held, False
    make_folder(folder.parent)
    with file_lock(f"{folder}.lock"):
        if is_sound(held := _hold(folder)):
            return held, False
        if folder.exists():
            log.warning("The cache entry %s is damaged, so it is built again.", folder)
            shutil.rmtree(folder)
        draft = Path(f"{folder}.part")
        if not resumes:
            shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(exist_ok=True)
        try:
            with writing(draft):
                build(draft)
        except Exception:  # an interruption is not among these, and leaves the draft to be resumed
            shutil.rmtree(draft, ignore_errors=True)
            raise
        seal(draft)
        return _hold(draft.rename(folder)), True


def growing_folder(kind: str, key: str) -> Path:
    """Returns the cache's folder `kind/key`, to which the caller adds sealed parts. It is held as by `entry_at`."""
    folder = cache_dir() / kind / key
    make_folder(folder.parent)
    with file_lock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        (folder / CHECKSUM_FILE).touch()
        return _hold(folder)


class _HeldPath(PosixPath):
    """Unlike a plain path, an instance of a subclass can have a finalizer."""


def _hold(folder: Path) -> Path:
    """Marks an entry, if it exists, as just used, and as in use until the returned object is freed."""
    held = _HeldPath(folder)
    with contextlib.suppress(OSError):  # the entry may be missing, or the cache read-only
        descriptor = os.open(folder / CHECKSUM_FILE, os.O_RDONLY)
        weakref.finalize(held, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.utime(descriptor)
    return held


def seal(folder: Path) -> None:
    """Records the checksum of a finished folder, for `is_sound`, and its size, which spares `trim` a walk."""
    (folder / CHECKSUM_FILE).write_bytes(b"%s %d" % (_checksum(folder), size_of(folder)))


def is_sound(folder: Path) -> bool:
    """Returns whether a folder was sealed and its files are unchanged since."""
    try:
        return (folder / CHECKSUM_FILE).read_bytes().partition(b" ")[0] == _checksum(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def _checksum(folder: Path) -> bytes:
    """Returns a CRC of the files' names and contents. It is fast, and detects accidents but not tampering."""
    paths, value = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / CHECKSUM_FILE), 0
    sizes = [path.stat().st_size for path in paths]
    checksums = (in_parallel if sum(sizes) > _BYTES_WORTH_THREADS else map)(file_checksum, paths)
    for path, size, own in zip(paths, sizes, checksums, strict=True):
        value = isal_zlib.crc32_combine(isal_zlib.crc32(path.relative_to(folder).as_posix().encode(), value), own, size)
    return b"%08x" % value


def file_checksum(path: Path) -> int:
    """Returns the CRC-32 of a file's content."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = isal_zlib.crc32(block, value)
    return value


def cached_state(kind: str, key: str, compute: Callable[[], State]) -> State:
    """Returns the state cached as `kind/key`, after computing and saving it if need be."""
    folder = cached_folder(kind, key, lambda folder: save_state(folder, compute()))
    state = load_state(folder, mapped=True)
    for array in _arrays_in(state):  # they are mapped, so the entry is in use until the last of them is freed
        weakref.finalize(array, lambda _: None, folder)
    return state


def _arrays_in(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item)
    elif hasattr(value, "nbytes"):
        yield value

"""The cache folder, whose entries appear whole or not at all, and are built again if they are damaged."""

import logging
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from lingtext.core.storage import State, load_state, save_state

log = logging.getLogger(__name__)

_SEAL = "checksum"


def cache_dir() -> Path:
    return Path(os.environ.get("LINGTEXT_CACHE_DIR") or platformdirs.user_cache_dir("lingtext")).expanduser().resolve()


def cached_folder(kind: str, key: str, build: Callable[[Path], None], resumes: bool = False) -> Path:
    """The entry `kind/key`, which `build` fills first if need be. A second process waits for the first.

    A `build` that `resumes` gets the folder as an interrupted one left it.
    """
    folder = cache_dir() / kind / key
    if is_sound(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if is_sound(folder):
            return folder
        if folder.exists():
            log.warning("The cache entry %s is damaged, so it is built again.", folder)
            shutil.rmtree(folder)
        draft = Path(f"{folder}.part")
        if not resumes:
            shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(exist_ok=True)
        try:
            build(draft)
        except Exception:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        seal(draft)
        return draft.rename(folder)


def seal(folder: Path) -> None:
    (folder / _SEAL).write_bytes(_checksum(folder))


def is_sound(folder: Path) -> bool:
    """Whether its files are as they were when it was sealed."""
    try:
        return (folder / _SEAL).read_bytes() == _checksum(folder)
    except FileNotFoundError:
        return False


def _checksum(folder: Path) -> bytes:
    """A CRC, which reads gigabytes a second. It is against accidents only."""
    value = 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / _SEAL):
        value = zlib.crc32(path.relative_to(folder).as_posix().encode(), value)
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                value = zlib.crc32(block, value)
    return b"%08x" % value


def cached_state(kind: str, key: str, compute: Callable[[], State]) -> State:
    return load_state(cached_folder(kind, key, lambda folder: save_state(folder, compute())))

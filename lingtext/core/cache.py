"""The cache folder, whose entries appear whole or not at all, and are built again if they are damaged."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock
from isal import isal_zlib

from lingtext.core.errors import Killed, writing
from lingtext.core.storage import State, load_state, save_state

log = logging.getLogger(__name__)

_CHECKSUM_FILE = "checksum"


def cache_dir() -> Path:
    return Path(os.environ.get("LINGTEXT_CACHE_DIR") or platformdirs.user_cache_dir("lingtext")).expanduser().resolve()


def cached_folder(kind: str, key: str, build: Callable[[Path], None], resumes: bool = False) -> Path:
    """Returns the cache's folder `kind/key`, after calling `build` to fill it if it is missing or damaged.

    A second process waits for the first. With `resumes`, `build` gets whatever an interrupted build left behind.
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
            with writing(draft):
                build(draft)
        except Exception as error:
            if not isinstance(error, Killed):
                shutil.rmtree(draft, ignore_errors=True)
            raise
        seal(draft)
        return draft.rename(folder)


def seal(folder: Path) -> None:
    """Records the checksum of a finished folder, for `is_sound`."""
    (folder / _CHECKSUM_FILE).write_bytes(_checksum(folder))


def is_sound(folder: Path) -> bool:
    """Returns whether a folder was sealed and its files are unchanged since."""
    try:
        return (folder / _CHECKSUM_FILE).read_bytes() == _checksum(folder)
    except FileNotFoundError:
        return False


def _checksum(folder: Path) -> bytes:
    """Returns a CRC of the files' names and contents. It is fast, and detects accidents but not tampering."""
    value = 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / _CHECKSUM_FILE):
        value = isal_zlib.crc32(path.relative_to(folder).as_posix().encode(), value)
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                value = isal_zlib.crc32(block, value)
    return b"%08x" % value


def cached_state(kind: str, key: str, compute: Callable[[], State]) -> State:
    """Returns the state cached as `kind/key`, after computing and saving it if need be."""
    return load_state(cached_folder(kind, key, lambda folder: save_state(folder, compute())), mapped=True)

"""The cache folder, whose entries appear whole or not at all."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from lingtext.storage import State, load_state, save_state


def cache_dir() -> Path:
    return Path(os.environ.get("LINGTEXT_CACHE_DIR") or platformdirs.user_cache_dir("lingtext")).expanduser().resolve()


def cached_folder(kind: str, key: str, build: Callable[[Path], None], resumes: bool = False) -> Path:
    """The entry `kind/key`, which `build` fills first if need be. A second process waits for the first.

    A `build` that `resumes` gets the folder as an interrupted one left it.
    """
    folder = cache_dir() / kind / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                draft = Path(f"{folder}.part")
                if not resumes:
                    shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(exist_ok=True)
                try:
                    build(draft)
                except Exception:
                    shutil.rmtree(draft, ignore_errors=True)
                    raise
                draft.rename(folder)
    return folder


def cached_state(kind: str, key: str, compute: Callable[[], State]) -> State:
    return load_state(cached_folder(kind, key, lambda folder: save_state(folder, compute())))

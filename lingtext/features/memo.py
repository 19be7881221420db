"""Caches a slow model's output for each text, so that no run computes it twice."""

import threading
import uuid
from collections.abc import Callable

import numpy as np

from lingtext.core.cache import growing_folder, is_sound, seal
from lingtext.core.progress import progress
from lingtext.core.storage import load_state, save_state
from lingtext.text.hashing import among

# Rows are saved in parts of this size, so an interruption loses at most this many.
_ROWS_IN_PART = 2000


class Memo:
    """A cache of a model's output rows, by the hash of their input. `key` must change whenever the model does."""

    def __init__(self, kind: str, key: str, title: str) -> None:
        self._folder, self._title, self._lock = growing_folder(kind, key), title, threading.Lock()
        self._parts = list(filter(is_sound, sorted(self._folder.glob("*"))))

    def rows(self, hashes: np.ndarray, sizes: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns float32 [hashes, ...], a row for each of one or more inputs, computing those that are not cached.

        `compute` gets positions in `hashes`. They come in order of `sizes`, so that its batches need little padding.
        """
        wanted, first, spread = np.unique(hashes, return_index=True, return_inverse=True)
        found: list[tuple[np.ndarray, np.ndarray]] = []
        with self._lock:  # one call of the model already uses every core
            for part in map(load_state, self._parts):
                if (useful := among(part["hashes"], wanted)).any():
                    found.append((part["hashes"][useful], part["rows"][useful]))
            missing = first[~np.isin(wanted, np.concatenate([wanted[:0], *(keys for keys, _ in found)]))]
            missing = missing[np.argsort(sizes[missing], kind="stable")]
            with progress(self._title, total=len(missing), unit="text") as bar:
                for start in range(0, len(missing), _ROWS_IN_PART):
                    positions = missing[start : start + _ROWS_IN_PART]
                    found.append((hashes[positions], np.asarray(compute(positions), np.float32)))
                    save_state(path := self._folder / uuid.uuid4().hex, {"hashes": found[-1][0], "rows": found[-1][1]})
                    seal(path)
                    self._parts.append(path)
                    bar.update(len(positions))
        known, rows = map(np.concatenate, zip(*found, strict=True))
        return rows[np.unique(known, return_index=True)[1][spread]]

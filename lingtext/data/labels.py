"""Labels as numbers."""

from collections.abc import Sequence

import numpy as np

from lingtext.data.parallel_files import parse_number


class Labels:
    """Encodes one split's labels as they are read: classes by their first appearance, or values."""

    def __init__(self, task: str, where: str, known: Sequence[str] = ()) -> None:
        self._is_value, self._where = task == "regression", where
        self._ids = {name: i for i, name in enumerate(known)}

    @property
    def names(self) -> list[str]:
        return list(self._ids)

    def encode(self, cells: Sequence[str]) -> np.ndarray:
        """int32 [rows], or float32 in regression."""
        if self._is_value:
            return np.array([parse_number(cell, self._where) for cell in cells], np.float32)
        return np.array([self._ids.setdefault(cell, len(self._ids)) for cell in cells], np.int32)

    def renumber(self, encoded: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """As positions in `names`."""
        if self._is_value:
            return encoded
        position = {name: i for i, name in enumerate(names)}
        return np.array([position[name] for name in self._ids], np.int32)[encoded]

"""Turns the labels in a user's data into numbers."""

import ast
import collections
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.parallel import PARSING
from lingtext.core.settings import Settings, Task
from lingtext.text.cells import folded, parse_number


def loosely(label: str) -> str:
    """Returns a key that is equal for labels that differ only in case, spacing or a trailing `.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded(label))


def class_weights(labels: np.ndarray, names: Sequence[str], method: str) -> np.ndarray:
    """Returns each class's weight in the loss, float32 [classes].

    `method` is `none`, `balanced`, which gives every class the same total weight, or a list like `spam=2,ham=0.5`.
    """
    counts = np.bincount(labels, minlength=len(names)).clip(1)
    weights = counts.mean() / counts if method == "balanced" else np.ones(len(counts))
    for name, weight in re.findall(r"(.+?)=([\d.]+)(?:,|$)", method):
        matches = [i for i, known in enumerate(names) if known == name] or [
            i for i, known in enumerate(names) if loosely(known) == loosely(name)
        ]
        if not matches:
            raise UserError(f"train.class_weights names {name!r}, but the labels are {', '.join(names[:30])}.")
        weights[matches] = float(weight)
    return weights.astype(np.float32)


def _as_list(cell: str) -> list[str] | None:
    """Parses a list written as JSON or Python. Returns None if the cell is not one."""
    if cell.startswith("[") and cell.endswith("]"):
        try:
            with PARSING:
                return [str(item) for item in ast.literal_eval(cell)]
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            pass
    return None


class Labels:
    """Encodes one split's labels as they are read. Classes are numbered as they appear, and renumbered at the end."""

    def __init__(self, settings: Settings, where: str) -> None:
        self._task, self._where, self._limit = settings.task, where, settings.limits.classes
        self._key = loosely if settings.data.merge_labels else str
        self._separator = re.escape(settings.data.label_separator) or "[,;|]"
        self._ids: dict[str, int] = {}  # by spelling
        self._counts: collections.Counter[str] = collections.Counter()

    def encode(self, cells: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns provisional ids for `renumber`: int32 [rows], or int32 [rows, most labels] padded with -1.

        In regression it returns the values, float32 [rows].
        """
        encoded = pa.array(cells, pa.string()).dictionary_encode()  # each distinct cell is read once
        distinct, rows = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if self._task == Task.REGRESSION:
            return np.array([parse_number(cell, self._where) for cell in distinct], np.float32)[rows]
        lists = [[cell] if self._task == Task.CLASSIFICATION else self._parts(cell) for cell in distinct]
        for labels, count in zip(lists, np.bincount(rows).tolist(), strict=True):
            for label in labels:
                self._add(label, count)
        width = max(map(len, lists))
        ids = np.array([[self._ids[x] for x in labels] + [-1] * (width - len(labels)) for labels in lists], np.int32)
        return ids[rows, 0] if self._task == Task.CLASSIFICATION else ids[rows]

    def names(self, known: Sequence[str] = ()) -> list[str]:
        """Returns the `known` classes followed by the new ones, which are sorted and in their commonest spelling."""
        chosen = {self._key(name): name for name in known}
        merged = []
        for spelling, _ in self._counts.most_common():
            if (name := chosen.setdefault(self._key(spelling), spelling)) != spelling:
                merged.append(f"{spelling!r} as {name!r}")
        if merged:
            notice(
                f"{self._where}: {len(merged)} spellings of labels are merged, such as {', '.join(merged[:5])}. "
                "--config.data.merge_labels=false keeps them apart."
            )
        return [*known, *sorted(set(chosen.values()) - set(known))]

    def renumber(self, encoded: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Turns the ids from `encode` into positions in `names`, or for multilabel into 0 or 1, int8 [rows, names]."""
        if self._task == Task.REGRESSION:
            return encoded
        position = {self._key(name): i for i, name in enumerate(names)}
        ids = np.array([*(position[self._key(spelling)] for spelling in self._ids), len(names)], np.int32)[encoded]
        if self._task == Task.CLASSIFICATION:
            return ids
        label_matrix = np.zeros((len(ids), len(names) + 1), np.int8)
        np.put_along_axis(label_matrix, ids, 1, axis=1)
        return label_matrix[:, :-1]

    def _parts(self, cell: str) -> list[str]:
        listed = _as_list(cell)
        return list(filter(None, map(str.strip, re.split(self._separator, cell) if listed is None else listed)))

    def _add(self, label: str, count: int) -> None:
        self._counts[label] += count
        if label not in self._ids:
            if self._task == Task.CLASSIFICATION and len(_as_list(label) or ()) > 1:
                raise UserError(
                    f"{self._where} has rows with several labels, as in {label[:60]}. Use --task=multilabel."
                )
            self._ids[label] = len(self._ids)
        if len(self._ids) > self._limit:
            raise UserError(
                f"{self._where} has more than {self._limit:,} different labels. Is --label an id, or a number for "
                "--task=regression? If not, raise limits.classes."
            )

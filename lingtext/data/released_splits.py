"""Recovers the splits of a work folder of format 1 or 2, which kept no record of the rows that it held out.

It repeats the draw of those releases exactly, faults included. Nothing new is drawn with it.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.settings import DataSettings, Task
from lingtext.data.drawing import DEV, TEST, TRAIN, UNUSED, Keys
from lingtext.text.hashing import hash_strings


def released_parts(rows: pa.Table, keys: Keys, data: DataSettings, task: Task) -> np.ndarray:
    """Returns what `drawing.draw` does. `rows` has the columns "text", "label" and, with groups, "group"."""

    def folded(column: str) -> pa.Array:
        return pc.utf8_trim_whitespace(pc.utf8_lower(rows[column].combine_chunks()))

    names = pc.if_else(pc.equal(folded("group"), ""), folded("text"), folded("group")) if data.group else folded("text")
    _, units = np.unique(hash_strings(names) if keys.dates is None else keys.dates, return_inverse=True)
    strata = np.zeros(len(units), np.uint64)
    if task == Task.CLASSIFICATION and not data.date:
        cells = rows["label"].combine_chunks().dictionary_encode()
        labels = [" ".join(unicodedata.normalize("NFKC", x).casefold().split()) for x in cells.dictionary.to_pylist()]
        strata = hash_strings(pa.array([re.sub(r"^(-?\d+)\.0+$", r"\1", label) for label in labels]))[cells.indices]
    parts = np.full(len(units), TRAIN, np.int8) if keys.given is None else keys.given.astype(np.int8)
    random, drawable = np.random.default_rng(data.split_seed), parts == TRAIN
    sizes = np.bincount(units[drawable], minlength=units.max() + 1)
    if keys.seen is not None:
        new = drawable & ~np.isin(units, units[keys.seen])
        if 2 * len(np.unique(strata[new])) > len(np.unique(strata[drawable])) and new.sum() >= 50:
            drawable = new

    def by_stratum() -> list[np.ndarray]:
        candidates = np.flatnonzero((parts == TRAIN) & drawable)
        left, firsts = np.unique(units[candidates], return_index=True)
        own = strata[candidates[firsts]]
        return [left[::-1] if data.date else random.permutation(left[own == stratum]) for stratum in np.unique(own)]

    def move(selected: Sequence[np.ndarray], part: int) -> None:
        moved = np.isin(units, np.concatenate([units[:0], *selected])) & (parts == TRAIN)
        lost = np.setdiff1d(strata[moved], strata[~moved & (parts == TRAIN)])
        parts[moved & ~np.isin(units, units[np.isin(strata, lost)])] = part

    def share_of(members: np.ndarray, share: float) -> np.ndarray:
        nearest = np.abs(np.cumsum(sizes[members]) - share * sizes[members].sum()).argmin() + 1
        return members[: min(nearest, len(members) - 1)]

    if data.fold:
        parts[parts == TEST] = UNUSED
        dealt = np.concatenate(by_stratum())
        fold = np.array_split(dealt, data.folds)[data.fold - 1] if data.date else dealt[data.fold - 1 :: data.folds]
        move([fold], TEST)
    elif data.test_share and not (parts == TEST).any():
        move([share_of(members, data.test_share) for members in by_stratum()], TEST)
    if data.dev_share and not data.dev and not (parts == DEV).any():
        move([share_of(members, min(data.dev_share, 50_000 / len(units))) for members in by_stratum()], DEV)
    return parts

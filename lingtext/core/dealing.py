"""The one function behind every split, fold and sample of training rows."""

from __future__ import annotations

import numpy as np
import scipy

_FEW_UNITS = 8


def deal(units: np.ndarray, strata: np.ndarray | None = None, seed: int | np.random.Generator = 0) -> np.ndarray:
    """Puts units in a random order, one stratum after another, and returns the turn of each row's unit, int64 [rows].

    Dealt out in that order, as `turns % folds` does, every stratum is spread evenly over the folds.

    Args:
        units: Integers [rows], equal for the rows that must stay together.
        strata: Integers [rows], such as the classes. A unit belongs to the stratum of its first row.
        seed: Decides the order.
    """
    by_unit, ordered = sorted_stably(units)
    is_new = np.append(True, ordered[1:] != ordered[:-1])[: len(units)]
    starts = np.flatnonzero(is_new)
    unit_strata = np.zeros(len(starts), np.int8) if strata is None else strata[by_unit[starts]]
    order, random = np.argsort(_narrowed(unit_strata), kind="stable"), np.random.default_rng(seed)
    for members in np.split(order, np.flatnonzero(np.diff(unit_strata[order])) + 1):
        random.shuffle(members)
    turns, by_row = np.empty(len(order), np.int32), np.empty(len(units), np.int64)
    turns[order] = np.arange(len(order), dtype=np.int32)
    by_row[by_unit] = turns[is_new.cumsum(dtype=np.int32) - 1]
    return by_row


def sorted_stably(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions that sort some numbers stably, and the sorted numbers."""
    order = np.arange(len(numbers))
    if numbers.dtype == np.uint64:
        # Hashes are nearly put in order by their high bits. Sorting those with each position in the low bits
        # takes a fifth of the time of an argsort, and leaves little for the stable sort to do.
        bits = np.uint64(len(numbers).bit_length())
        packed = np.sort(numbers >> bits << bits | order.view(np.uint64))
        order = (packed & (np.uint64(1) << bits) - np.uint64(1)).view(np.int64)
    ordered = numbers[order]
    if (ordered[1:] < ordered[:-1]).any():
        rest = np.argsort(ordered, kind="stable")
        order, ordered = order[rest], ordered[rest]
    return order, ordered


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    """Returns integers as int16 if they fit, since NumPy's stable sort is then a radix sort and many times as fast."""
    return numbers.astype(np.int16) if np.abs(numbers).max(initial=0) < 2**15 else numbers


def inner_turns(units: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Deals training rows for the folds that a head or an extractor draws within them, as `turns % folds`.

    `labels` are class ids [rows], 0 and 1 [rows, labels], or values [rows].
    """
    if labels.ndim == 2:
        return deal(units, rarest_labels(sparse_labels(labels)), seed)
    if labels.dtype.kind == "f":
        return deal(units, None, seed)
    turns = deal(units, labels, seed)
    # With two books for each author, a fold that takes one from only some authors leaves a model that is biased against
    # just those. So where classes have few units, there are only as many folds as each can be in.
    units_by_class = np.diff(scipy.sparse.csr_array((np.ones(len(turns), bool), (labels, turns))).indptr)
    typical = int(np.median(units_by_class[labels]))
    return turns % max(typical, 2) if typical < _FEW_UNITS else turns


def sparse_labels(labels: np.ndarray) -> scipy.sparse.csr_array:
    """Returns 0 and 1 [rows, labels] as a sparse matrix. NumPy finds true values far sooner than SciPy finds ones."""
    places = np.flatnonzero(labels.view(bool) if labels.itemsize == 1 else labels)
    return scipy.sparse.csr_array((np.ones(len(places), bool), np.divmod(places, labels.shape[1])), labels.shape)


def rarest_labels(labels: scipy.sparse.csr_array) -> np.ndarray:
    """Returns each row's rarest label, as its rank by rarity, int32 [rows]. A row without a label comes last."""
    ranks = np.argsort(np.argsort(np.bincount(labels.indices, minlength=labels.shape[1]), kind="stable"))
    rarest, has_label = np.full(labels.shape[0], len(ranks), np.int32), np.diff(labels.indptr) > 0
    found = ranks.astype(np.int32).take(labels.indices)
    has_several = len(found) > has_label.sum()  # or else the slow reduction would change nothing
    rarest[has_label] = np.minimum.reduceat(found, labels.indptr[:-1][has_label]) if has_several else found
    return rarest

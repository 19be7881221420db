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
    distinct, unit_of_row = np.unique(units, return_inverse=True)  # `return_index` would take a much slower sort
    firsts = np.empty(len(distinct), np.int64)
    firsts[unit_of_row[::-1]] = np.arange(len(units))[::-1]  # the last write wins
    unit_strata = np.zeros(len(firsts), int) if strata is None else strata[firsts]
    order, random = np.argsort(unit_strata, kind="stable"), np.random.default_rng(seed)
    for members in np.split(order, np.flatnonzero(np.diff(unit_strata[order])) + 1):
        random.shuffle(members)
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order))
    return turns[unit_of_row]


def inner_turns(units: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Deals training rows for the folds that a head or an extractor draws within them, as `turns % folds`.

    `labels` are class ids [rows], 0 and 1 [rows, labels], or values [rows].
    """
    if labels.ndim == 2:
        return deal(units, rarest_labels(scipy.sparse.csr_array(labels)), seed)
    if labels.dtype.kind == "f":
        return deal(units, None, seed)
    turns = deal(units, labels, seed)
    # With two books for each author, a fold that takes one from only some authors leaves a model that is biased against
    # just those. So where classes have few units, there are only as many folds as each can be in.
    units_by_class = np.diff(scipy.sparse.csr_array((np.ones(len(turns), bool), (labels, turns))).indptr)
    typical = int(np.median(units_by_class[labels]))
    return turns % max(typical, 2) if typical < _FEW_UNITS else turns


def rarest_labels(labels: scipy.sparse.csr_array) -> np.ndarray:
    """Returns each row's rarest label, as its rank by rarity, int32 [rows]. A row without a label comes last."""
    ranks = np.argsort(np.argsort(np.bincount(labels.indices, minlength=labels.shape[1]), kind="stable"))
    rarest, has_label = np.full(labels.shape[0], len(ranks), np.int32), np.diff(labels.indptr) > 0
    rarest[has_label] = np.minimum.reduceat(ranks[labels.indices], labels.indptr[:-1][has_label])
    return rarest

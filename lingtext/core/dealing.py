"""The one function behind every split, fold and sample of training rows."""

import numpy as np


def deal(units: np.ndarray, strata: np.ndarray | None = None, seed: int | np.random.Generator = 0) -> np.ndarray:
    """Puts units in a random order, one stratum after another, and returns the turn of each row's unit, int64 [rows].

    Dealt out in that order, as `turns % folds` does, every stratum is spread evenly over the folds.

    Args:
        units: Integers [rows], equal for the rows that must stay together.
        strata: Integers [rows], such as the classes. A unit belongs to the stratum of its first row.
        seed: Decides the order.
    """
    _, firsts, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    unit_strata = np.zeros(len(firsts), int) if strata is None else strata[firsts]
    order, random = np.argsort(unit_strata, kind="stable"), np.random.default_rng(seed)
    for members in np.split(order, np.flatnonzero(np.diff(unit_strata[order])) + 1):
        random.shuffle(members)
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order))
    return turns[unit_of_row]

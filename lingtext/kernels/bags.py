"""Loops over *bags*: the non-zeros of a batch's sparse rows, end to end, each with the row that owns it."""

import numba
import numpy as np

from lingtext.kernels.lanes import LANES, prefetch

_RUNS_AHEAD = 6


@numba.njit(cache=True, nogil=True)
def copy_runs(
    runs: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    bag_ids: np.ndarray,
    bag_values: np.ndarray,
    bag_owners: np.ndarray,
) -> None:
    """Copies runs of `ids` and `values` into a bag.

    A row of `runs`, int64 [runs, 4], holds a run's start, its length, its place in the bag and its owner.
    """
    sources = ids.view(np.float32).reshape(1, -1), values.reshape(1, -1)
    for run in range(len(runs)):
        ahead = runs[min(run + _RUNS_AHEAD, len(runs) - 1), 0]
        for source in sources:
            for line in range(3):
                prefetch(source, 0, ahead + line * LANES)
        start, place, owner = np.uint64(runs[run, 0]), np.uint64(runs[run, 2]), runs[run, 3]
        for i in range(np.uint64(runs[run, 1])):
            bag_ids[place + i], bag_values[place + i], bag_owners[place + i] = ids[start + i], values[start + i], owner

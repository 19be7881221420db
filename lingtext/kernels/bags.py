"""Loops over *bags*, which are a batch's sparse rows in COO form: the column id, value and row of each non-zero."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.jobs import floats, integers, task_count
from lingtext.kernels.lanes import LANES, prefetch, prefetch_row

# How far ahead to prefetch, in source rows and in cache lines of the table.
_RUNS_AHEAD, _LINES_AHEAD = 6, 32


@compiled()
def copy_runs(
    runs: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    bag_ids: np.ndarray,
    bag_values: np.ndarray,
    bag_owners: np.ndarray,
) -> None:
    """Copies rows of a CSR matrix, whose arrays are `ids` and `values`, into a bag.

    `runs` is int64 [4, rows]: each row's start in `ids`, its length, its start in the bag and its number in the batch.
    """
    sources = ids.view(np.float32).reshape(1, -1), values.reshape(1, -1)
    for run in range(runs.shape[1]):
        ahead = runs[0, min(run + _RUNS_AHEAD, runs.shape[1] - 1)]
        for source in sources:
            for line in range(3):
                prefetch(source, 0, ahead + line * LANES)
        start, place, owner = np.uint64(runs[0, run]), np.uint64(runs[2, run]), runs[3, run]
        for i in range(np.uint64(runs[1, run])):
            bag_ids[place + i], bag_values[place + i], bag_owners[place + i] = ids[start + i], values[start + i], owner


@compiled()
def pad_runs(source: np.ndarray, starts: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Sets each row of `out` to the run of `source` with that start and size, and then zeros."""
    for row in range(len(out)):
        start, size = np.uint64(starts[row]), np.uint64(min(sizes[row], out.shape[1]))
        for i in range(size):
            out[row, i] = source[start + i]
        for i in range(size, np.uint64(out.shape[1])):
            out[row, i] = 0


def multiply(job: int, task: int) -> bool:
    """Multiplies one task's rows of a bag by a table. `lingtext.models.forms` lists the arrays."""
    ids, values, owners = integers(job, 0), floats(job, 1)[0], integers(job, 2)
    table, sums = floats(job, 3), floats(job, 4)
    first, stop = len(sums) * task // task_count(job), len(sums) * (task + 1) // task_count(job)
    size, ahead = np.uint64(table.shape[1]), np.uint64(1 + _LINES_AHEAD * LANES // max(table.shape[1], LANES))
    entry, entries = np.uint64(0), np.uint64(len(ids))
    step = entries
    while step:  # a binary search for the first non-zero of this task's rows
        if entry + step <= entries and owners[entry + step - np.uint64(1)] < first:
            entry += step
        else:
            step >>= np.uint64(1)
    sums[first:stop].fill(0)
    while entry < entries and owners[entry] < stop:
        prefetch_row(table, np.uint32(ids[min(entry + ahead, entries - np.uint64(1))]))
        owner, row, value = np.uint32(owners[entry]), np.uint32(ids[entry]), values[entry]
        for i in range(size if row < len(table) else np.uint64(0)):
            sums[owner, i] += value * table[row, i]
        entry += np.uint64(1)
    return True

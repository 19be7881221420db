"""The CPU's form of an optimizer's step on the rows of a table that a batch has read, in one pass and in place."""

import numpy as np

from lingtext.kernels.jobs import floats, integers, task_count
from lingtext.kernels.lanes import LANES, prefetch

# Optax's defaults for Adam.
ADAM_DECAYS, _ADAM_EPSILON = (0.9, 0.999), np.float32(1e-8)
_KEEP_MEAN, _KEEP_SQUARE = np.float32(ADAM_DECAYS)
_ADD_MEAN, _ADD_SQUARE = np.float32([1 - decay for decay in ADAM_DECAYS])
# The rows of the table are dealt to the tasks in runs of 64, so that two threads seldom write to one cache line.
_RUN_BITS = 6
_ROWS_AHEAD = 8


def update_table(job: int, task: int) -> bool:
    """Updates one task's rows by SGD, AdaGrad or Adam, for an optimizer that keeps no moments, one or two.

    `lingtext.training.optimizers` lists the arrays.
    """
    ids, gradients, row_l2, column_l2 = integers(job, 0), floats(job, 1), floats(job, 2)[0], floats(job, 3)[0]
    (rate, epsilon, mean_correction, square_correction), moments = floats(job, 4)[0], integers(job, 5)[0]
    slots, table, sums = integers(job, 8 + moments), floats(job, 9 + moments), floats(job, 10 + 2 * moments)
    means, squares = floats(job, 9 + moments + min(moments, 1)), floats(job, 9 + 2 * moments)
    size, tasks = np.uint64(table.shape[1]), np.uint32(task_count(job))

    # Repeats must be summed before a non-linear rule sees them. An id's slot says where in `ids` it first stands. It
    # may be left from an earlier step, but then it does not point to an earlier place with the same id.
    firsts, count = np.empty(len(ids), np.uint32), 0
    for position in range(len(ids)):
        row = np.uint32(ids[position])
        if row >= len(table) or np.uint32(row >> _RUN_BITS) % tasks != task:
            continue
        first = np.uint32(slots[row])
        if first < position and ids[first] == row:
            for i in range(size):
                sums[first, i] += gradients[position, i]
        else:
            slots[row] = firsts[count] = position
            count += 1
            for i in range(size):
                sums[position, i] = gradients[position, i]

    for number in range(count):
        upcoming = ids[firsts[min(number + _ROWS_AHEAD, count - 1)]]
        for column in range(0, table.shape[1], LANES):
            prefetch(table, upcoming, column)
            prefetch(means, upcoming, column)
            prefetch(squares, upcoming, column)
        first = firsts[number]
        row = np.uint32(ids[first])
        l2 = row_l2[row] if len(row_l2) > 1 else row_l2[0]
        for i in range(size):
            sums[first, i] += l2 * column_l2[i] * table[row, i]
        if moments == 1:
            for i in range(size):
                squares[row, i] = square = squares[row, i] + sums[first, i] * sums[first, i]
                sums[first, i] = sums[first, i] / np.sqrt(square + epsilon) if square > 0 else np.float32(0)
        elif moments == 2:
            for i in range(size):
                means[row, i] = mean = _KEEP_MEAN * means[row, i] + _ADD_MEAN * sums[first, i]
                squares[row, i] = square = _KEEP_SQUARE * squares[row, i] + _ADD_SQUARE * sums[first, i] ** 2
                sums[first, i] = mean * mean_correction / (np.sqrt(square * square_correction) + _ADAM_EPSILON)
        for i in range(size):
            table[row, i] -= rate * sums[first, i]
    return True

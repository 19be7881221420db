"""An optimizer's step on the CPU, for the rows of an embedding table that a batch has read. It works in place."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.jobs import floats, integers, task_count
from lingtext.kernels.lanes import LANES, prefetch

# Optax's defaults for Adam.
ADAM_DECAYS, _ADAM_EPSILON = (0.9, 0.999), np.float32(1e-8)
_KEEP_MEAN, _KEEP_SQUARE = map(np.float32, ADAM_DECAYS)
_ADD_MEAN, _ADD_SQUARE = (np.float32(1 - decay) for decay in ADAM_DECAYS)
# The rows of the table are assigned to the tasks in runs of 64, so that two threads seldom write to one cache line.
_RUN_BITS = 6
# Rows are fetched about this many cache lines before they are needed.
_LINES_AHEAD = 24
_EMPTY = np.uint32(2**32 - 1)
_GOLDEN = np.uint32(0x9E3779B1)  # the high bits of a 32-bit product with it are a hash
_SLOTS_FOR_EACH = np.uint64(4)


@compiled(inline="always")
def _adagrad(
    weight: np.float32, square: np.float32, gradient: np.float32, rate: np.float32, epsilon: np.float32
) -> tuple[np.float32, np.float32]:
    square += gradient * gradient
    return weight - rate * (gradient / np.sqrt(square + epsilon) if square > 0 else np.float32(0)), square


def update_table(job: int, task: int) -> bool:
    """Updates one task's rows by SGD, AdaGrad or Adam, which keep 0, 1 and 2 moments.

    `lingtext.training.optimizers` lists the arrays.
    """
    ids, sources, factors, gradients = integers(job, 0), integers(job, 1), floats(job, 2)[0], floats(job, 3)
    row_l2, column_l2 = floats(job, 4)[0], floats(job, 5)[0]
    (rate, epsilon, mean_correction, square_correction), moments = floats(job, 6)[0], integers(job, 7)[0]
    table, means, squares = floats(job, 8), floats(job, 8 + min(moments, 1)), floats(job, 8 + moments)
    size, tasks = np.uint64(table.shape[1]), np.uint64(task_count(job))

    # Lists the batch's reads of this task's rows, by branch-free appends.
    reads, kept = np.empty(len(ids) + 1, np.uint32), np.uint64(0)
    for read in range(len(ids)):
        row, reads[kept] = np.uint32(ids[read]), read
        owner = np.uint64(np.uint32((row >> _RUN_BITS) * _GOLDEN)) * tasks >> np.uint64(32)
        kept += np.uint64((row < len(table)) & (owner == np.uint64(task)))

    # The gradients of a repeated row must be summed before AdaGrad or Adam sees them. So a hash table numbers the
    # distinct rows, without branches, as in `lingtext.kernels.counting.count_text`.
    bits = np.uint64(8)
    while np.uint64(1) << bits < _SLOTS_FOR_EACH * kept:
        bits += np.uint64(1)
    mask, shift, count = (np.uint64(1) << bits) - np.uint64(1), np.uint64(32) - bits, np.uint64(0)
    slots, rows = np.empty(mask + np.uint64(1), np.uint32), np.empty(len(ids), np.uint32)
    places = np.empty(len(ids), np.uint32)
    slots.fill(_EMPTY)
    for number in range(kept):
        rows[count] = row = np.uint32(ids[reads[number]])
        slot = np.uint64(np.uint32(row * _GOLDEN)) >> shift
        place = min(np.uint64(slots[slot]), count)
        while rows[place] != row:
            slot = (slot + np.uint64(1)) & mask
            place = min(np.uint64(slots[slot]), count)
        slots[slot] = places[number] = place
        count += np.uint64(place == count)

    sums = np.empty((np.int64(count), table.shape[1]), np.float32)
    sums.fill(0)
    for number in range(kept):
        target, source, factor = places[number], np.uint32(sources[reads[number]]), factors[reads[number]]
        for i in range(size):
            sums[target, i] += factor * gradients[source, i]

    ahead = 1 + _LINES_AHEAD * LANES // max(table.shape[1], LANES)
    for number in range(len(sums)):
        upcoming = np.uint32(rows[np.uint64(min(number + ahead, len(sums) - 1))])
        row = rows[number]
        l2 = row_l2[row] if len(row_l2) > 1 else row_l2[0]
        for column in range(0, table.shape[1], LANES):
            prefetch(table, upcoming, column)
            prefetch(means, upcoming, column)
            prefetch(squares, upcoming, column)
        if moments == 0:
            for i in range(size):
                table[row, i] -= rate * (sums[number, i] + l2 * column_l2[i] * table[row, i])
        elif moments == 1:
            for i in range(size):
                gradient = sums[number, i] + l2 * column_l2[i] * table[row, i]
                table[row, i], squares[row, i] = _adagrad(table[row, i], squares[row, i], gradient, rate, epsilon)
        else:
            for i in range(size):
                gradient = sums[number, i] + l2 * column_l2[i] * table[row, i]
                means[row, i] = mean = _KEEP_MEAN * means[row, i] + _ADD_MEAN * gradient
                squares[row, i] = square = _KEEP_SQUARE * squares[row, i] + _ADD_SQUARE * gradient * gradient
                table[row, i] -= rate * (mean * mean_correction / (np.sqrt(square * square_correction) + _ADAM_EPSILON))
    return True

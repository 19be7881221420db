"""AdaGrad's steps for one linear layer over sparse features. `lingtext.training.steps` is the reference."""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.lanes import LANES, prefetch

# The losses: cross-entropy after a softmax, cross-entropy after a sigmoid for each output, and the squared error.
SOFTMAX, SIGMOID, SQUARES = range(3)
# How far ahead to prefetch: so many cache lines of the table, or if its rows are very short, so many weights.
_LINES_AHEAD, _WEIGHTS_AHEAD = 32, 96


@compiled(error_model="numpy")
def train_steps(
    ids: np.ndarray,
    values: np.ndarray,
    owners: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    loss: int,
    rule: tuple[np.float32, np.float32, np.float32],
    table: np.ndarray,
    few: tuple,
) -> np.ndarray:
    """Takes a step on each batch, and returns their mean losses, float64 [steps].

    Args:
        ids: With `values` and `owners`, a `Bag` for each step, [steps, capacity]. Padding may be anywhere in it.
        values: See `ids`.
        owners: See `ids`.
        targets: float32 [steps, rows, outputs]: probabilities, or standardised values.
        shares: float32 [steps, rows], each row's share of its batch's loss.
        loss: SOFTMAX, SIGMOID or SQUARES.
        rule: The learning rate, AdaGrad's epsilon and the L2 penalty.
        table: float32 [columns + 1, 2 * outputs], which is updated. A row holds a column's weights and then their sums
            of squared gradients, so that one cache miss fetches both. The last row is for the bias.
        few: An item for each output, or none. A tuple's length is known to the compiler, which then unrolls the loops.
    """
    steps, rows, outputs = targets.shape
    size, capacity, one = np.uint64(len(few) or outputs), np.uint64(ids.shape[1]), np.uint64(1)
    bits, bias = table.view(np.int32), len(table) - 1
    ahead = np.uint64(max(2 + _LINES_AHEAD * LANES // (LANES + outputs), _WEIGHTS_AHEAD // outputs))
    errors, losses = np.empty((rows + 1, outputs), np.float32), np.zeros(steps)
    # The gradients of a repeated column must be summed before AdaGrad sees them. So a batch's distinct columns are
    # listed, with the bias first. While a column is listed, the negative of its place stands in for its first square.
    columns, squares = np.empty(capacity + 2, np.uint32), np.empty(capacity + 2, np.int32)
    places, sums = np.empty(capacity, np.uint32), np.zeros((ids.shape[1] + 2, outputs), np.float32)
    for step in range(steps):
        for row in range(rows + 1):
            for i in range(size):
                errors[row, i] = table[bias, i]
        columns[0], squares[0], count = bias, bits[bias, size], one
        for entry in range(capacity):
            for i in range(0, size + size, LANES):
                prefetch(table, np.uint32(ids[step, min(entry + ahead, capacity - one)]), i)
            column, owner, value = np.uint32(ids[step, entry]), np.uint32(owners[step, entry]), values[step, entry]
            if owner < rows:
                columns[count], squares[count] = column, bits[column, size]  # a branch-free append
                is_listed = np.int64(squares[count]) >> 63  # all ones, or else 0
                places[entry] = place = -squares[count] & is_listed | np.int64(count) & ~is_listed
                bits[column, size], count = -place, count + np.uint64(1 + is_listed)
                for i in range(size):
                    errors[owner, i] += value * table[column, i]
        for row in range(rows):
            losses[step] += shares[step, row] * _loss_and_gradient(errors, row, targets[step], loss)
            for i in range(size):
                errors[row, i] *= shares[step, row]
                sums[0, i] += errors[row, i]
        for entry in range(capacity):
            owner, value = np.uint32(owners[step, entry]), values[step, entry]
            if owner < rows:
                for i in range(size):
                    sums[places[entry], i] += value * errors[owner, i]

        rate, epsilon, l2 = rule
        for listed in range(count):
            for i in range(0, size + size, LANES):
                prefetch(table, columns[min(listed + ahead, count - one)], i)
            column = columns[listed]
            bits[column, size] = squares[listed]
            for i in range(size):
                gradient, sums[listed, i] = sums[listed, i] + l2 * table[column, i], 0
                table[column, size + i] = square = abs(table[column, size + i] + gradient * gradient)  # even if NaN
                table[column, i] -= rate * gradient / np.sqrt(square + epsilon)
    return losses


@helper
def _loss_and_gradient(by_row: np.ndarray, row: int, all_targets: np.ndarray, loss: int) -> float:
    """Returns one row's loss, and replaces its outputs by the loss's gradient."""
    outputs, targets = by_row[row], all_targets[row]
    total, top, one = 0.0, outputs[0], np.float32(1)
    if loss == SOFTMAX:
        mass = powers = np.float32(0)
        for output in outputs:
            top = max(top, output)
        for i in range(len(outputs)):
            total, mass = total + targets[i] * (top - outputs[i]), mass + targets[i]
            outputs[i] = np.exp(outputs[i] - top)
            powers += outputs[i]
        for i in range(len(outputs)):
            outputs[i] = mass * outputs[i] / powers - targets[i]
        return total + mass * np.log(powers)
    for i in range(len(outputs)):
        output, target = outputs[i], targets[i]
        if loss == SIGMOID:
            power = np.exp(-abs(output))
            total += max(output, 0) - target * output + np.log(one + power)
            outputs[i] = (one if output > 0 else power) / (one + power) - target
        else:
            total, outputs[i] = total + (output - target) ** 2, 2 * (output - target)
    return total

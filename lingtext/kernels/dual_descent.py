"""Dual coordinate descent (Hsieh et al. 2008) for LANES linear models on one sparse matrix.

The models' weights are a table, float32 [columns + 1, LANES], whose last row is the bias. A column's weights are one
cache line and one vector, so a pass costs little more for all the models than it would for one. A lone model's table is
[columns + 1], which fits the cache far better, and its other arrays have one column in place of LANES.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.lanes import LANES, load, multiply_add, prefetch, splat, store

_ROWS_AHEAD = 3
# An output may go beyond a target that is further from 0 than this. Any other stands for a probability, to be met.
_SURE = np.float32(0.9)


@compiled()
def add_rows(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    table: np.ndarray,
) -> None:
    """Adds `matrix[rows].T @ factors` to the table, for a CSR matrix and float32 factors [rows, LANES]."""
    for number, row in enumerate(rows):
        is_used = False
        for lane in range(1 if table.ndim == 1 else LANES):
            is_used |= factors[number, lane] != 0
        if is_used:
            _add_row(columns, values, np.uint64(offsets[row]), np.uint64(offsets[row + 1]), factors, number, table)


@helper
def _add_row(columns, values, start, stop, factors, row, table):  # type: ignore[no-untyped-def]
    """Adds the non-zeros from `start` to `stop`, times `factors[row]`, to the table."""
    if table.ndim == 1:
        number = factors[row, 0]
        for i in range(start, stop):
            table[np.uint32(columns[i])] += values[i] * number
    else:
        factor = load(factors, row, 0)
        for i in range(start, stop):
            column = np.uint32(columns[i])
            store(table, column, 0, multiply_add(splat(values[i]), factor, load(table, column, 0)))


@helper
def _set_outputs(columns, values, start, stop, table, outputs, row):  # type: ignore[no-untyped-def]
    """Sets `outputs[row]` to the bias, plus the non-zeros from `start` to `stop` times the table."""
    # Two independent sums let the processor overlap their additions.
    i, one = start, np.uint64(1)
    if table.ndim == 1:
        first, second = table[-1], np.float32(0)
        while i + one < stop:
            first += values[i] * table[np.uint32(columns[i])]
            second += values[i + one] * table[np.uint32(columns[i + one])]
            i += one + one
        outputs[row, 0] = first + second + (values[i] * table[np.uint32(columns[i])] if i < stop else 0)
    else:
        even, odd = load(table, len(table) - 1, 0), splat(0)
        while i + one < stop:
            even = multiply_add(splat(values[i]), load(table, np.uint32(columns[i]), 0), even)
            odd = multiply_add(splat(values[i + one]), load(table, np.uint32(columns[i + one]), 0), odd)
            i += one + one
        if i < stop:
            even = multiply_add(splat(values[i]), load(table, np.uint32(columns[i]), 0), even)
        store(outputs, row, 0, multiply_add(splat(1), even, odd))


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def descend(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    squares: np.ndarray,
    costs: np.ndarray,
    targets: np.ndarray,
    hinge: bool,
    bias_square: float,
    order: np.ndarray,
    negligible: float,
    duals: np.ndarray,
    table: np.ndarray,
    outputs: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Runs one pass of coordinate descent: optimises each row's dual variables in turn, with the others held fixed.

    Args:
        offsets: [rows + 1], where each row starts in `columns` and `values`.
        columns: int32 [non-zeros].
        values: float32 [non-zeros].
        squares: float32 [rows], each row's squared norm.
        costs: float32 [rows], the weight of each row's loss.
        targets: float32 [rows, LANES]. A model does not learn from a row whose target is NaN.
        hinge: Whether the loss is the squared hinge, and not the squared error.
        bias_square: The bias is learnt as the weight of an extra constant column, whose value squared is this.
        order: The rows to visit.
        negligible: A row whose part of the duality gap is at most this is not updated.
        duals: float32 [rows, LANES], which is updated.
        table: The weights, which are kept equal to the sum of the rows times their dual variables.
        outputs: float32 [rows, LANES], which gets each visited row's outputs from before its update.

    Returns:
        Each visited row's part of the duality gap, float32 [order], and the change in `sum(duals * targets) / 2`.
    """
    lanes, gaps, gained = 1 if table.ndim == 1 else LANES, np.empty(len(order), np.float32), 0.0
    steps, biases, zero = np.empty((1, LANES), np.float32), table.reshape(len(table), -1)[-1], np.float32(0)
    all_offsets = offsets.view(np.float32).reshape(len(offsets), -1)
    by_row = squares.reshape(-1, 1), costs.reshape(-1, 1)
    all_columns, all_values = columns.view(np.float32).reshape(1, -1), values.reshape(1, -1)  # as `prefetch` takes them
    for visit in range(len(order)):
        # The order is random, so the processor cannot prefetch the coming rows by itself.
        coming = order[min(visit + _ROWS_AHEAD, len(order) - 1)]
        prefetch(all_offsets, order[min(visit + 2 * _ROWS_AHEAD, len(order) - 1)], 0)
        prefetch(by_row[0], coming, 0)
        prefetch(by_row[1], coming, 0)
        prefetch(targets, coming, 0)
        prefetch(duals, coming, 0)
        prefetch(outputs, coming, 0)
        for at in range(offsets[coming], min(offsets[coming + 1], offsets[coming] + 16 * LANES), LANES):
            prefetch(all_columns, 0, at)
            prefetch(all_values, 0, at)

        row = np.uint64(order[visit])
        start, stop = np.uint64(offsets[row]), np.uint64(offsets[row + np.uint64(1)])
        _set_outputs(columns, values, start, stop, table, outputs, row)

        twice_cost = costs[row] + costs[row]
        curvature, step_square, gain = twice_cost * (squares[row] + np.float32(bias_square)) + np.float32(1), zero, zero
        for lane in range(lanes):
            old, target = duals[row, lane], targets[row, lane]
            has_target = target == target  # false for NaN
            target = target if has_target else zero
            step = (twice_cost * (target - outputs[row, lane]) - old) / curvature if has_target else zero
            step = -old if hinge & ((old + step) * target < 0) & (abs(target) > _SURE) else step
            steps[0, lane] = step
            step_square += step * step
            gain += step * target
        gaps[visit] = step_square * curvature * curvature / (twice_cost + twice_cost) if step_square else zero
        if gaps[visit] > negligible:
            gained += float(gain) / 2
            for lane in range(lanes):
                duals[row, lane] += steps[0, lane]
                biases[lane] += np.float32(bias_square) * steps[0, lane]
            _add_row(columns, values, start, stop, steps, 0, table)
    return gaps, gained

"""The product of a CSR matrix, given as its three arrays, and a dense or sparse table of weights."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.lanes import LANES, load, multiply_add, splat, store


@compiled()
def times_dense(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Returns `matrix @ table`, float32 [rows, outputs], for a C-contiguous float32 table [columns, outputs]."""
    outputs = table.shape[1]
    result, last = np.empty((len(offsets) - 1, outputs), np.float32), outputs - 1
    # Outputs are summed in registers, LANES or four at a time. A last group that is not full repeats some outputs.
    for row in range(len(result)):
        entries = range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))
        if outputs >= LANES:
            for group in range(0, outputs, LANES):
                first, sums = np.uint64(min(group, outputs - LANES)), splat(0)
                for i in entries:
                    sums = multiply_add(splat(values[i]), load(table, np.uint32(columns[i]), first), sums)
                store(result, row, first, sums)
            continue
        for group in range(0, outputs, 4):
            a, b = np.uint64(group), np.uint64(min(group + 1, last))
            c, d = np.uint64(min(group + 2, last)), np.uint64(min(group + 3, last))
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for i in entries:
                value, column = values[i], np.uint32(columns[i])
                sum_a, sum_b = sum_a + value * table[column, a], sum_b + value * table[column, b]
                sum_c, sum_d = sum_c + value * table[column, c], sum_d + value * table[column, d]
            result[row, a], result[row, b], result[row, c], result[row, d] = sum_a, sum_b, sum_c, sum_d
    return result


@compiled()
def times_sparse(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    table_offsets: np.ndarray,
    table_outputs: np.ndarray,
    table_values: np.ndarray,
    outputs: int,
) -> np.ndarray:
    """Returns `matrix @ table` as dense float32 [rows, outputs], for a CSR table [columns, outputs]."""
    result = np.zeros((len(offsets) - 1, outputs), np.float32)
    for row in range(len(result)):
        for i in range(offsets[row], offsets[row + 1]):
            value, column = values[i], columns[i]
            for at in range(np.uint64(table_offsets[column]), np.uint64(table_offsets[column + 1])):
                result[row, np.uint32(table_outputs[at])] += value * table_values[at]
    return result


@compiled()
def larger_weights(table: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the values, rows and columns of the weights that exceed `share` of the largest in their column."""
    least, count = np.zeros(table.shape[1], np.float32), 0
    for row in range(len(table)):
        for column in range(len(least)):
            least[column] = max(least[column], abs(table[row, column]) * np.float32(share))
    for row in range(len(table)):
        for column in range(len(least)):
            count += abs(table[row, column]) > least[column]
    values, end = np.empty(count + 1, np.float32), np.uint64(0)  # with room for a branch-free append
    rows, columns = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    for row in range(len(table)):
        for column in range(len(least)):
            values[end], rows[end], columns[end] = table[row, column], row, column
            end += np.uint64(abs(table[row, column]) > least[column])
    return values[:count], rows[:count], columns[:count]

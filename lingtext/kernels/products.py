"""The product of a CSR matrix, given as its three arrays, and a table of weights; and passes over such a table.

A table has many short rows, on which NumPy's broadcasting is slow.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.lanes import LANES, load, maximum, multiply_add, splat, store, total, where_greater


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
def scale_columns(table: np.ndarray, factors: np.ndarray) -> None:
    """Does `table *= factors`."""
    whole, as_row = len(factors) // LANES * LANES, factors.reshape(1, -1)
    for row in range(len(table)):
        for column in range(0, whole, LANES):
            store(table, row, column, multiply_add(load(table, row, column), load(as_row, 0, column), splat(0)))
        for column in range(whole, len(factors)):
            table[row, column] *= factors[column]


@compiled()
def log_counts(table: np.ndarray, factors: np.ndarray) -> None:
    """Replaces the table by `log(1 + table * factors)`. None of it is below 0, and most of it is 0."""
    for row in range(len(table)):
        if len(factors) != LANES or total(load(table, row, 0)):
            for column in range(len(factors)):
                if table[row, column]:
                    table[row, column] = np.log(np.float32(1) + table[row, column] * np.float32(factors[column]))


@helper
def _sizes(table, row):  # type: ignore[no-untyped-def]
    values = load(table, row, 0)
    return maximum(values, multiply_add(values, splat(-1), splat(0)))


@compiled()
def larger_weights(table: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the values, rows and columns of the weights that exceed `share` of the largest in their column.

    `table` is [rows, LANES].
    """
    largest, least = splat(0), np.empty((1, LANES), np.float32)
    for row in range(len(table)):
        largest = maximum(_sizes(table, row), largest)
    store(least, 0, 0, multiply_add(largest, splat(share), splat(0)))
    kept, count, size = np.empty(len(table), np.int32), 0, 0  # the rows that have any, as most do not
    for row in range(len(table)):
        found = int(total(where_greater(_sizes(table, row), load(least, 0, 0), splat(1), splat(0))))
        kept[count], count, size = row, count + (found > 0), size + found
    values, end = np.empty(size + 1, np.float32), np.uint64(0)  # with room for a branch-free append
    rows, columns = np.empty(size + 1, np.int32), np.empty(size + 1, np.int32)
    for row in kept[:count]:
        for column in range(LANES):
            values[end], rows[end], columns[end] = table[row, column], row, column
            end += np.uint64(abs(table[row, column]) > least[0, column])
    return values[:size], rows[:size], columns[:size]

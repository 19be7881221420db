"""Loops over the rows of a CSR matrix, which is given as its `offsets`, `columns` and `values`.

SciPy would do each of these with temporary arrays that are larger than the matrix.
"""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.lanes import prefetch


@compiled()
def count_columns(columns: np.ndarray, width: int) -> np.ndarray:
    """Returns how many rows have each column, int32 [width]."""
    counts = np.zeros(width, np.int32)
    for i in range(len(columns)):
        counts[np.uint32(columns[i])] += 1
    return counts


@compiled(fastmath={"reassoc"})
def sum_rows(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the sum of each row's values, of their squares, and of those below 0, float32 [3, rows]."""
    sums = np.empty((3, len(offsets) - 1), np.float32)
    for row in range(len(offsets) - 1):
        total = squares = negative = np.float32(0)
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            total, squares = total + values[i], squares + values[i] * values[i]
            negative += values[i] if values[i] < 0 else np.float32(0)
        sums[0, row], sums[1, row], sums[2, row] = total, squares, negative
    return sums


@compiled()
def submatrix(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int, rows: np.ndarray, least: int
) -> tuple:
    """Copies some rows, with only the columns that at least `least` of them have.

    Returns the values, columns and offsets of the copy, and the column of the matrix that each of its columns is.
    """
    places = np.zeros(width, np.int32)
    for row in rows:
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            places[np.uint32(columns[i])] += 1
    kept, count, size = np.empty(width + 1, np.int32), 0, 0
    for column in range(width):
        is_kept = places[column] >= least
        size += places[column] * is_kept
        kept[count], places[column], count = column, count if is_kept else -1, count + is_kept
    own_values, own_columns, end = np.empty(size + 1, np.float32), np.empty(size + 1, np.int32), np.uint64(0)
    ends = np.zeros(len(rows) + 1, offsets.dtype)
    for number in range(len(rows)):
        for i in range(np.uint64(offsets[rows[number]]), np.uint64(offsets[rows[number] + 1])):
            own_values[end], own_columns[end] = values[i], places[np.uint32(columns[i])]  # a branch-free append
            end += np.uint64(own_columns[end] >= 0)
        ends[number + 1] = end
    return own_values[:size], own_columns[:size], ends, kept[:count].copy()


@compiled()
def nearest_rows(matrix: tuple, transposed: tuple, first: int, stop: int, count: int, most_work: int) -> np.ndarray:
    """Finds other rows that have a large dot product with each row from `first` to `stop`.

    A row is compared through its rarest columns alone, until those have given `most_work` products. `matrix` and
    `transposed` are each the three arrays of a CSR matrix.

    Returns:
        int32 [rows, count], the nearest first. A row with too few such others is padded with itself.
    """
    (offsets, columns, values), (starts, holders, shares) = matrix, transposed
    nearest, scores = np.empty((stop - first, count), np.int32), np.zeros(len(offsets) - 1, np.float32)
    met, best, work = np.empty(most_work + 1, np.uint32), np.empty(count + 1, np.float32), np.empty(32, np.int64)
    all_holders, all_shares = holders.view(np.float32).reshape(1, -1), shares.reshape(1, -1)  # as `prefetch` takes them
    for row in range(first, stop):
        work.fill(0)  # the products that the columns give, by the logarithm of their size
        for i in range(offsets[row], offsets[row + 1]):
            size = starts[columns[i] + 1] - starts[columns[i]]
            work[np.float32(size).view(np.int32) - (127 << 23) >> 23] += size  # the exponent of a float
            prefetch(all_holders, 0, starts[columns[i]])
            prefetch(all_shares, 0, starts[columns[i]])
        bits = total = 0
        while bits < len(work) and total + work[bits] <= most_work:
            bits, total = bits + 1, total + work[bits]
        size = np.uint64(0)
        for i in range(offsets[row], offsets[row + 1]):
            start, end = starts[columns[i]], starts[columns[i] + 1]
            for at in range(np.uint64(start), np.uint64(end if end - start < 1 << bits else start)):
                met[size] = other = np.uint32(holders[at])
                size += np.uint64(scores[other] == 0)
                scores[other] += values[i] * shares[at]
        own, scores[row] = nearest[row - first], 0
        for place in range(count):
            own[place], best[place] = row, 0
        for number in range(size):
            other, place = met[number], count - 1
            score, scores[other] = scores[other], 0
            if score > best[place]:  # an insertion sort, which few candidates enter
                while place and score > best[place - 1]:
                    own[place], best[place], place = own[place - 1], best[place - 1], place - 1
                own[place], best[place] = other, score
    return nearest

"""Fits linear SVMs or ridge regressions to a sparse matrix, LANES of them at a time.

LIBLINEAR solves one class of one fold at a time, and waits for memory at every non-zero. Here several folds and classes
share each pass. A solution is its dual variables, one for each row and model, from which `weighted_rows` gives the
weights.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lingtext.kernels.dual_descent import add_rows, descend
from lingtext.kernels.lanes import LANES, aligned_rows
from lingtext.kernels.rows import count_columns, submatrix
from lingtext.models.linear import squared_lengths

_MOST_PASSES = 40
# The duality gap to stop at, as a share of the objective. It is summed during a pass, so the final gap is smaller.
_TOLERANCE = 0.015
# The bias is learnt as the weight of an extra, constant column, and this is the square of that column's value. With a
# larger value, the update for one row would move the outputs of all the others too far.
_BIAS_SQUARE = 0.1
# The columns that only one row has are dropped, in a copy of the matrix, if they hold this share of the non-zeros.
_WORTH_A_COPY = 0.02


class Solution(NamedTuple):
    duals: np.ndarray  # float32 [rows, lanes]
    bias: np.ndarray  # float32 [lanes]
    outputs: np.ndarray  # float32 [rows, lanes], valid where a model did not learn from the row


def lanes_for(models: int) -> int:
    """Returns the number of columns that the arrays of so many models have."""
    return 1 if models == 1 else LANES


def zeros(rows: int, lanes: int) -> np.ndarray:
    return np.zeros((rows, 1), np.float32) if lanes == 1 else aligned_rows(rows, LANES)


def _as_table(table: np.ndarray) -> np.ndarray:
    return table.ravel() if table.shape[1] == 1 else table


def weighted_rows(matrix: sparse.csr_array, factors: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Returns `matrix[rows].T @ factors` with a last row of zeros, [columns + 1, lanes], for factors [rows, lanes]."""
    table, rows = zeros(matrix.shape[1] + 1, factors.shape[1]), np.arange(len(factors)) if rows is None else rows
    add_rows(matrix.indptr, matrix.indices, matrix.data, rows, factors, _as_table(table))
    return table


def part_of(matrix: sparse.csr_array, rows: np.ndarray | None, least: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns some rows or all, with only the columns that at least `least` of them have, and those columns."""
    rows = np.arange(matrix.shape[0]) if rows is None else rows
    *arrays, columns = submatrix(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1], rows, least)
    return sparse.csr_array(tuple(arrays), (len(rows), len(columns))), columns


class Solver:
    """Minimises (|w|^2 + (bias - mean target)^2 / _BIAS_SQUARE) / 2 + sum(cost * loss) over a float32 matrix's rows.

    Attributes:
        shared: The matrix without the columns that only one row has. Most n-grams are such. Their weights affect no
            other row, so they only lower that row's cost, and the table that is left fits the cache far better.
    """

    def __init__(self, matrix: sparse.csr_array, hinge: bool, document_frequency: np.ndarray | None = None) -> None:
        """The loss is the squared hinge if `hinge` is set, and otherwise the squared error."""
        counts = count_columns(matrix.indices, matrix.shape[1]) if document_frequency is None else document_frequency
        self.shared, self._hinge = matrix, hinge
        if np.count_nonzero(counts == 1) > _WORTH_A_COPY * matrix.nnz:
            self.shared = part_of(matrix, None, 2)[0]
        self._squares = squared_lengths(self.shared)
        self._own_squares = 0 if self.shared is matrix else (squared_lengths(matrix) - self._squares).clip(0)

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        costs: Iterable[float],
        seed: int,
        start: np.ndarray | None = None,
    ) -> Iterator[Solution]:
        """Yields a solution for each C. The next one starts from it, and overwrites it.

        Args:
            targets: float32 [rows, `lanes_for` the models]. A model does not learn from a row whose target is NaN.
            weights: [rows]. A row's cost is C times its weight.
            costs: The values of C.
            seed: Decides the order of the rows.
            start: The duals of an earlier solution for the first of these rows, to start from.
        """
        random, matrix, rows = np.random.default_rng(seed), self.shared, len(targets)
        duals, table, outputs = (zeros(size, targets.shape[1]) for size in (rows, matrix.shape[1] + 1, rows))
        is_seen = ~np.isnan(targets)
        total = np.einsum("r,rl->l", weights, is_seen)
        table[-1] = prior = np.einsum("r,rl->l", weights, np.where(is_seen, targets, 0)) / np.where(total, total, 1)
        # For rare classes, the first pass visits only the positive rows. A full pass then finds the others that matter.
        active = np.flatnonzero(np.einsum("rl->r", targets > 0))
        gained = negligible = 0.0
        if start is not None:
            duals[: len(start)] = start
            table[:-1] = weighted_rows(matrix, duals)[:-1]
            table[-1] += _BIAS_SQUARE * duals.sum(axis=0, dtype=np.float64)
            gained, active = float(np.nansum(duals * targets, dtype=np.float64)) / 2, np.arange(len(start), rows)
        for cost in costs:
            row_costs = (cost * weights / (1 + 2 * cost * weights * self._own_squares)).astype(np.float32)
            problem = matrix.indptr, matrix.indices, matrix.data, self._squares, row_costs, targets, self._hinge
            visits = 0
            while True:
                order = random.permutation(active if 0 < len(active) < rows / 2 else rows)
                gaps, gain = descend(*problem, _BIAS_SQUARE, order, negligible, duals, _as_table(table), outputs)
                gained, visits = gained + gain, visits + max(len(order), rows // 10 + 1)
                objective = gained - float(prior @ (table[-1] - prior)) / (2 * _BIAS_SQUARE)
                negligible = _TOLERANCE * objective / (3 * rows)
                # Shrinking: rows with a negligible gap are skipped until the rest converge. The last pass visits all.
                is_done = gaps.sum() <= _TOLERANCE * objective or visits > _MOST_PASSES * rows
                active = order[:0] if is_done else order[gaps > negligible]
                if is_done and len(order) == rows:
                    break
            yield Solution(duals, table[-1], outputs)

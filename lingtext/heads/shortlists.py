"""Picks the rows that each of very many labels learns from, so that a fit's work is not rows times labels.

Nearly all of a label's negative rows are easy, and leave its SVM as it is. The hard ones are those that resemble a
positive row. So a label learns from its positive rows, their nearest rows, and a sample that stands for all the rest.
"""

import numpy as np
from scipy import sparse

from lingtext.core.parallel import in_parallel
from lingtext.kernels.rows import nearest_rows

MOST_OUTPUTS_ON_ALL_ROWS = 200
# A label gets this many near rows for each of its positive ones, and so many more, which a rare label needs.
_NEAR_EACH, _NEAR_MORE, _MOST_NEAR = 10, 100, 40
_SAMPLED, _PRODUCTS_FOR_EACH_ROW, _ROWS_IN_TASK = 300, 10_000, 2000


class Shortlists:
    """Finds the nearest rows of each row of a matrix, and then picks rows for some outputs each time it is called."""

    def __init__(self, matrix: sparse.csr_array, seed: int) -> None:
        self._seed, self.transposed, rows = seed, matrix.T.tocsr(), matrix.shape[0]
        both = [(each.indptr, each.indices, each.data) for each in (matrix, self.transposed)]

        def nearest(first: int) -> np.ndarray:
            return nearest_rows(*both, first, min(first + _ROWS_IN_TASK, rows), _MOST_NEAR, _PRODUCTS_FOR_EACH_ROW)

        self._nearest = np.concatenate(list(in_parallel(nearest, range(0, rows, _ROWS_IN_TASK))))

    def __call__(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows for some outputs' `targets` [rows, outputs], and how many rows each of them stands for."""
        # A target above -1 is a label's probability, which counts as positive unless it is slight.
        rows, outputs = np.divmod(np.flatnonzero(targets > -0.8), targets.shape[1])
        factors = np.zeros(len(targets), np.float32)
        counts = _NEAR_EACH + _NEAR_MORE // np.bincount(outputs)[outputs]
        factors[rows] = factors[self._nearest[rows][np.arange(_MOST_NEAR) < counts[:, None]]] = 1
        rest, random = np.flatnonzero(factors == 0), np.random.default_rng([self._seed, *rows[:4].tolist()])
        if size := min(_SAMPLED, len(rest)):
            factors[random.choice(rest, size, replace=False)] = len(rest) / size
        return (chosen := np.flatnonzero(factors)), factors[chosen]

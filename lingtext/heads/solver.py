"""Many linear models on one sparse matrix, by dual coordinate descent (Hsieh et al. 2008).

LIBLINEAR solves one class of one fold at a time, and waits for memory at every non-zero. Here all the folds and
classes share each pass, so one fetch of a column's weights serves them all.
"""

import numba
import numpy as np
from scipy import sparse

_MOST_PASSES = 40
_TOLERANCE = 0.03  # the mean violation of optimality, against targets of size 1


class LinearModels:
    """Each minimises |w|^2 / 2 + C * sum(weight * loss), with a squared hinge or a squared error."""

    def __init__(self, matrix: sparse.csr_array, targets: np.ndarray, weights: np.ndarray, hinge: bool) -> None:
        """`targets` and `weights` are [rows, models]. A model is not trained on the rows that it weighs 0."""
        self.matrix, self.hinge = matrix, hinge
        self.targets, self.weights = (np.ascontiguousarray(each, np.float32) for each in (targets, weights))
        self._duals = np.zeros(targets.shape, np.float32)
        # [columns + 1, models]: the last row is the bias.
        self.kernel = np.zeros((matrix.shape[1] + 1, targets.shape[1]), np.float32)

    def solve(self, cost: float, seed: int) -> np.ndarray:
        """Starts from the last solution. Returns each model's outputs [rows, models]."""
        random, rows = np.random.default_rng(seed), self.matrix
        costs = self.weights * np.float32(cost)
        for _ in range(_MOST_PASSES):
            order = random.permutation(rows.shape[0])
            arrays = rows.indptr, rows.indices, rows.data, self.targets, costs, self._duals, self.kernel
            if _descend(*arrays, order, self.hinge) < _TOLERANCE * np.count_nonzero(costs):
                break
        return rows @ self.kernel[:-1] + self.kernel[-1]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _descend(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    duals: np.ndarray,
    kernel: np.ndarray,
    order: np.ndarray,
    hinge: bool,
) -> float:
    """One pass. The kernel is always the sum of the rows times their duals. Returns the summed violation."""
    models, bias = kernel.shape[1], len(kernel) - 1
    outputs, steps = np.empty(models, np.float32), np.empty(models, np.float32)
    violation = 0.0
    for row in order:
        outputs[:] = kernel[bias]
        squares = np.float32(1)
        for i in range(offsets[row], offsets[row + 1]):
            value, weights = values[i], kernel[columns[i]]
            squares += value * value
            for model in range(models):
                outputs[model] += value * weights[model]

        moved = 0.0
        for model in range(models):
            steps[model] = 0
            if costs[row, model] > 0:
                old, target, slack = duals[row, model], targets[row, model], 0.5 / costs[row, model]
                new = old + (target - outputs[model] - slack * old) / (squares + slack)
                duals[row, model] = 0 if hinge and new * target < 0 else new
                steps[model] = duals[row, model] - old
                moved += abs(steps[model]) * (squares + slack)
        if moved:
            violation += moved
            kernel[bias] += steps
            for i in range(offsets[row], offsets[row + 1]):
                value, weights = values[i], kernel[columns[i]]
                for model in range(models):
                    weights[model] += value * steps[model]
    return violation

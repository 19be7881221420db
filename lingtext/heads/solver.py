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
    """Linear models that each minimise |w|^2 / 2 + C * sum(weight * loss), with a squared hinge or squared error."""

    def __init__(self, matrix: sparse.csr_array, targets: np.ndarray, weights: np.ndarray, hinge: bool) -> None:
        """Sets up one model for each column of `weights` [rows, sets] and each column of `targets` [rows, outputs].

        A set of models skips the rows to which it gives a weight of 0, which is how a fold is held out.
        """
        self.matrix, self.targets, self.weights, self.hinge = matrix, targets, weights, hinge
        self._duals = np.zeros((len(targets), weights.shape[1] * targets.shape[1]), np.float32)
        # [columns + 1, sets, outputs]: the last row is the bias.
        self.kernel = np.zeros((matrix.shape[1] + 1, weights.shape[1], targets.shape[1]), np.float32)

    def solve(self, cost: float, seed: int) -> None:
        """Trains all the models with C = `cost`, starting from the previous solution."""
        random, rows, (_, sets, outputs) = np.random.default_rng(seed), self.matrix, self.kernel.shape
        # [rows, models] each. They are not kept, since thousands of classes would fill the memory with them.
        targets = np.ascontiguousarray(np.tile(self.targets, sets), np.float32)
        costs = self.weights.astype(np.float32).repeat(outputs, axis=1) * np.float32(cost)
        kernel = self.kernel.reshape(len(self.kernel), -1)
        for _ in range(_MOST_PASSES):
            order = random.permutation(rows.shape[0])
            arrays = rows.indptr, rows.indices, rows.data, targets, costs, self._duals, kernel
            if _descend(*arrays, order, self.hinge) < _TOLERANCE * np.count_nonzero(costs):
                break

    def outputs(self, sets: np.ndarray) -> np.ndarray:
        """Returns [rows, outputs], where row i is scored by the set of models numbered `sets[i]`."""
        return _outputs(self.matrix.indptr, self.matrix.indices, self.matrix.data, self.kernel, sets)


@numba.njit(cache=True, nogil=True)
def _outputs(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, kernel: np.ndarray, sets: np.ndarray
) -> np.ndarray:
    outputs = np.zeros((len(sets), kernel.shape[2]), np.float32)
    for row, model_set in enumerate(sets):
        for i in range(offsets[row], offsets[row + 1]):
            value, weights = values[i], kernel[columns[i], model_set]
            for output in range(len(weights)):
                outputs[row, output] += value * weights[output]
        outputs[row] += kernel[-1, model_set]
    return outputs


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
    """Makes one pass over the rows, and returns the summed violation of the optimality conditions.

    It keeps the kernel equal to the sum of the rows times their dual variables.
    """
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

"""The members of a stack: the linear models that it fits to one block."""

import numpy as np
from scipy import sparse

from lingtext.core.parallel import in_parallel
from lingtext.features.extractor import Matrix
from lingtext.heads.solver import LinearModels

_MODELS_AT_A_TIME = 80  # bounds the memory that many classes take
_SMOOTHING = 0.1  # naive Bayes adds this share of the mean non-zero value to every count


class ScaledModels:
    """SVMs or ridge regressions, on columns that are scaled so that C means the same for every block."""

    def __init__(self, values: Matrix, targets: np.ndarray, weights: np.ndarray, hinge: bool) -> None:
        """Sets up one model for each column of `weights` [rows, sets] and each column of `targets` [rows, outputs]."""
        self.shift, self.scale = np.zeros(values.shape[1], np.float32), np.ones(values.shape[1], np.float32)
        if not sparse.issparse(values):
            self.shift, spread = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
            self.scale = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-6 * np.abs(self.shift))
            values = ((values - self.shift) * self.scale).astype(np.float32)
        matrix = sparse.csr_array(values)
        length = float(np.sqrt(np.einsum("i,i", matrix.data, matrix.data, dtype=np.float64) / matrix.shape[0])) or 1.0
        if abs(length - 1) > 0.1:  # rows of about unit length, such as TF-IDF, need no scaled copy
            matrix, self.scale = matrix * np.float32(1 / length), self.scale / length

        parts = np.array_split(targets, -(-targets.shape[1] // max(1, _MODELS_AT_A_TIME // weights.shape[1])), axis=1)
        self.parts = [LinearModels(matrix, part, weights, hinge) for part in parts]

    def solve(self, cost: float, seed: int) -> None:
        list(in_parallel(lambda part: part.solve(cost, seed), self.parts))

    def outputs(self, sets: np.ndarray) -> np.ndarray:
        return np.hstack(list(in_parallel(lambda part: part.outputs(sets), self.parts)))

    def last_kernel(self) -> np.ndarray:
        """Returns the last set's weights for unscaled columns, [columns + 1, outputs]. The last row is the bias."""
        kernel = np.hstack([part.kernel[:, -1] for part in self.parts])
        kernel[:-1] *= self.scale[:, None]
        kernel[-1] -= self.shift @ kernel[:-1]
        return kernel


def naive_bayes(values: sparse.csr_array, targets: np.ndarray, weights: np.ndarray, exclusive: bool) -> np.ndarray:
    """Returns log likelihood ratios as a kernel [columns + 1, outputs], whose last row is a bias of zero.

    `weights` are [rows], and `exclusive` says that each row has exactly one class. Naive Bayes makes different
    mistakes from an SVM, above all on rare columns, so the two do better together.
    """
    is_binary = targets.shape[1] == 1 or not exclusive
    members = np.hstack([targets < 0, targets > 0]) if is_binary else targets > 0
    totals = values.T @ (members * weights[:, None]).astype(np.float32)
    seen = totals.any(axis=1, keepdims=True)
    totals += _SMOOTHING * values.data.mean()
    logs = np.log(totals / totals.sum(axis=0))
    kernel = -np.subtract(*np.hsplit(logs, 2)) if is_binary else logs - logs.mean(axis=1, keepdims=True)
    return np.pad(kernel * seen, [(0, 1), (0, 0)])

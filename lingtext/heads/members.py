"""The members of a stack: the linear models that it fits to one block.

Targets are [rows, outputs], from -1 for a probability of 0 to 1 for a certain label, or else standardised values. A
kernel is [columns + 1, outputs], and its last row is the bias.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse

from lingtext.core.parallel import in_parallel
from lingtext.core.settings import Task
from lingtext.features.examples import Examples
from lingtext.heads.solver import Solution, Solver, weighted_rows
from lingtext.kernels.lanes import LANES, aligned_rows
from lingtext.kernels.products import times_dense

_SMOOTHING = 0.1  # naive Bayes adds this share of the mean non-zero value to every count
_WORTH_NARROWING = 0.7  # if a smaller share of a block's columns have a value, the rest are left out


@dataclasses.dataclass(frozen=True)
class Folding:
    """The folds of a cross-validation. There is a model for each output and fold, and each takes one SIMD lane."""

    count: int
    of_row: np.ndarray  # [rows]

    def lanes(self, targets: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the models' targets in groups, [rows, LANES] each, with NaN for the fold that a model leaves out."""
        factors = np.where(np.eye(self.count), np.float32("nan"), np.float32(1))
        models = self.count * targets.shape[1]
        for first in range(0, models, LANES):
            output, fold = np.divmod(np.arange(first, min(first + LANES, models)), self.count)
            yield _in_lanes(targets.take(output, axis=1) * factors[:, fold].take(self.of_row, axis=0))

    def held_out(self, groups: Iterable[np.ndarray], outputs: int) -> np.ndarray:
        """Picks each row's outputs, [rows, outputs], from the lanes of the models that left it out."""
        picked = np.empty((outputs, len(self.of_row)), np.float32)
        rows_of = [np.flatnonzero(self.of_row == fold) for fold in range(self.count)]
        for number, group in enumerate(groups):
            for model in range(number * LANES, min((number + 1) * LANES, self.count * outputs)):
                rows = rows_of[model % self.count]
                picked[model // self.count, rows] = group.take(rows * LANES + model % LANES)
        return picked.T


class BlockModels:
    """Fits SVMs, ridge regressions and naive Bayes to one block. It is scaled so that C means the same for all blocks.

    Naive Bayes makes different mistakes from an SVM, above all on rare columns, so the two do better together.

    Attributes:
        columns: The block's columns that the kernels have rows for. The weights of the rest are 0.
    """

    def __init__(self, examples: Examples, name: str, seed: int) -> None:
        values, self._seed, self._weights = examples.blocks[name], seed, examples.weights
        self._shift, self._scale = None, np.ones(1, np.float32)
        if not sparse.issparse(values):
            self._shift, spread = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
            self._scale = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-6 * np.abs(self._shift))
            values = (values - self._shift) * self._scale
        matrix = sparse.csr_array(values, dtype=np.float32)
        self._width, self.columns = matrix.shape[1], np.flatnonzero(np.bincount(matrix.indices))
        if self._shift is None and 0 < len(self.columns) < _WORTH_NARROWING * self._width:
            matrix = matrix[:, self.columns]
        else:
            self.columns = np.arange(self._width)
        length = float(np.sqrt(np.einsum("i,i", matrix.data, matrix.data, dtype=np.float64) / matrix.shape[0])) or 1.0
        if abs(length - 1) > 0.1:  # rows of about unit length, such as TF-IDF, need no scaled copy
            matrix, self._scale = matrix * np.float32(1 / length), self._scale / length
        self._matrix, self._solver = matrix, Solver(matrix, hinge=examples.task != Task.REGRESSION)
        are_counts = self._shift is None and matrix.nnz > 0 and matrix.data.min() >= 0 and matrix.data.max() > 0
        self.suits_bayes = are_counts and examples.task != Task.REGRESSION
        if self.suits_bayes:
            self._row_sums = matrix @ np.ones(matrix.shape[1], np.float32)
            self._smoothing = _SMOOTHING * float(self._row_sums.sum(dtype=np.float64)) / matrix.nnz
            # The number of classes for multinomial naive Bayes, or 0 if each output is a binary choice.
            self._multinomial = examples.classes if examples.task == Task.CLASSIFICATION and examples.classes > 2 else 0

    @classmethod
    def side_by_side(cls, blocks: Sequence["BlockModels"], examples: Examples, seed: int) -> "BlockModels":
        """Returns the models of several blocks together. Their kernels are for each block's scaled `columns`."""
        matrix = sparse.hstack([block._matrix for block in blocks], format="csr")  # noqa: SLF001
        return cls(dataclasses.replace(examples, blocks={"": matrix}), "", seed)

    def svm_out_of_fold(self, targets: np.ndarray, folds: Folding, costs: Sequence[float]) -> Iterator[np.ndarray]:
        """Yields out-of-fold outputs [rows, outputs] for each C. Each solution is the next one's starting point."""
        paths: Iterable[Iterator[Solution]] = (
            self._solver.solve(lanes, self._weights, costs, self._seed) for lanes in folds.lanes(targets)
        )
        if len(costs) > 1:  # otherwise each group's memory is freed as soon as it is solved
            paths = list(paths)
        for _ in costs:
            yield folds.held_out(in_parallel(lambda path: next(path).outputs, paths), targets.shape[1])

    def bayes_out_of_fold(self, targets: np.ndarray, folds: Folding) -> np.ndarray:
        """Returns out-of-fold log likelihood ratios, [rows, outputs]."""
        matrix = self._solver.shared  # a column that one row has is unknown to the models that leave that row out

        def scored(lanes: np.ndarray) -> np.ndarray:
            return times_dense(matrix.indptr, matrix.indices, matrix.data, self._log_ratios(matrix, lanes))

        return folds.held_out(in_parallel(scored, folds.lanes(targets)), targets.shape[1])

    def kernel(self, targets: np.ndarray, cost: float) -> np.ndarray:
        """Learns from all the rows, and returns the kernel for unscaled columns. A `cost` of 0 means naive Bayes."""

        def fitted(lanes: np.ndarray) -> np.ndarray:
            if not cost:
                return self._log_ratios(self._matrix, lanes)
            solution = next(self._solver.solve(lanes, self._weights, [cost], self._seed))
            table = weighted_rows(self._matrix, solution.duals)
            table[-1] = solution.bias
            return table

        tables = [fitted(_in_lanes(targets[:, first : first + LANES])) for first in range(0, targets.shape[1], LANES)]
        return self.unscaled((np.hstack(tables) if len(tables) > 1 else tables[0])[:, : targets.shape[1]])

    def unscaled(self, kernel: np.ndarray) -> np.ndarray:
        """Turns a kernel for the scaled columns into one for the block's own values, in place."""
        if (self._scale != 1).any():
            kernel[:-1] *= self._scale[:, None]
        if self._shift is not None:
            kernel[-1] -= np.einsum("i,io->o", self._shift, kernel[:-1])
        return kernel

    def _log_ratios(self, matrix: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
        """Returns naive Bayes's table for targets [rows, LANES]. Columns that a model has not seen get 0."""

        def totals(signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Sums the rows by their probability, for each column and over all columns, in units of the smoothing."""
            factors = np.fmax(signed + 1, 0) * (self._weights / self._smoothing / 2).astype(np.float32)[:, None]
            return weighted_rows(matrix, factors), np.einsum("r,rl->l", self._row_sums, factors)

        inside, inside_mass = totals(targets)
        if self._multinomial:
            # Each class's counts are rescaled so that all classes have the same total. A column that a class lacks then
            # scores 0, whatever the size of the class.
            mass = np.einsum("r,rl->l", self._row_sums * self._weights / self._smoothing, ~np.isnan(targets))
            inside *= np.divide(
                mass / self._multinomial, inside_mass, out=np.zeros(LANES, np.float32), where=inside_mass > 0
            )
            inside += 1
            return np.log(inside, out=inside)
        outside, outside_mass = totals(-targets)
        odds = (outside_mass + self._width) / (inside_mass + self._width)
        return np.log((inside + 1) / (outside + 1) * odds) * (inside + outside > 0)


def _in_lanes(targets: np.ndarray) -> np.ndarray:
    """Widens the targets of at most LANES models to float32 [rows, LANES], with NaN in the lanes that are left over."""
    lanes = aligned_rows(len(targets), LANES)
    lanes[:, : targets.shape[1]], lanes[:, targets.shape[1] :] = targets, np.nan
    return lanes

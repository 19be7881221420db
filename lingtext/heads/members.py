"""The members of a stack: the linear models that it fits to one block.

Targets are [rows, outputs], from -1 for a probability of 0 to 1 for a certain label, or else standardised values. A
kernel is [columns + 1, outputs], and its last row is the bias.
"""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from lingtext.core.once import cached
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import Task
from lingtext.features.examples import Examples
from lingtext.heads.shortlists import MOST_OUTPUTS_ON_ALL_ROWS, Shortlists
from lingtext.heads.solver import Solver, lanes_for, part_of, weighted_rows, zeros
from lingtext.kernels.lanes import LANES
from lingtext.kernels.products import log_counts, times_dense
from lingtext.kernels.rows import count_columns, sum_rows
from lingtext.models.linear import commonest_columns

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
            yield _in_lanes(targets[:, output] * factors[:, fold].take(self.of_row, axis=0), LANES)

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
        shortlists: With very many outputs and a sparse block, it picks the rows that each output learns from.
        duals: Those of the last SVM that `kernel` fitted, if `keeps_duals` is set. The next one starts from them.
    """

    keeps_duals = False
    duals: np.ndarray | None = None

    def __init__(self, examples: Examples, name: str, seed: int) -> None:
        values, self._seed, self._weights = examples.blocks[name], seed, examples.weights
        self._shift, self._scale = None, np.ones(1, np.float32)
        if not sparse.issparse(values):
            self._shift, spread = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
            self._scale = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-6 * np.abs(self._shift))
            values = (values - self._shift) * self._scale
        matrix = sparse.csr_array(values, dtype=np.float32)
        self._width, counts = matrix.shape[1], count_columns(matrix.indices, matrix.shape[1])
        self.columns = np.arange(self._width, dtype=np.int32)
        if self._shift is None and 0 < np.count_nonzero(counts) < _WORTH_NARROWING * self._width:
            matrix, self.columns = part_of(matrix, None, 1)
        self._row_sums, squares, negatives = map(np.copy, sum_rows(matrix.indptr, matrix.data))
        length = float(np.sqrt(squares.mean(dtype=np.float64))) or 1.0
        if abs(length - 1) > 0.1:  # rows of about unit length, such as TF-IDF, need no scaled copy
            matrix, self._scale = matrix * np.float32(1 / length), self._scale / length
            self._row_sums /= np.float32(length)
        self._matrix, self._counts, self._hinge = matrix, counts[self.columns], examples.task != Task.REGRESSION
        is_wide = examples.classes > MOST_OUTPUTS_ON_ALL_ROWS
        self.shortlists = Shortlists(matrix, seed) if is_wide and self._shift is None else None
        self.suits_bayes = self._hinge and self._shift is None and self._row_sums.any() and not negatives.any()
        if self.suits_bayes:
            self._smoothing = _SMOOTHING * float(self._row_sums.sum(dtype=np.float64)) / matrix.nnz
            # The number of classes for multinomial naive Bayes, or 0 if each output is a binary choice. Of very many
            # labels each is taken as a class, since that leaves most of their weights 0.
            is_multinomial = is_wide or (examples.task == Task.CLASSIFICATION and examples.classes > 2)
            self._multinomial = examples.classes if is_multinomial else 0

    @cached
    def _solver(self) -> Solver:
        return Solver(self._matrix, self._hinge, self._counts)

    def for_targets(self, targets: np.ndarray) -> tuple["BlockModels", np.ndarray]:
        """Returns the models of the rows that at most LANES outputs are to learn from, and those rows' targets."""
        if not self.shortlists:
            return self, targets
        (rows, factors), part = self.shortlists(targets), copy.copy(self)
        matrix, columns = part_of(self._matrix, rows, 1)
        own = {"_matrix": matrix, "_weights": self._weights[rows] * factors, "_row_sums": self._row_sums[rows]}
        vars(part).update(own, columns=self.columns.take(columns), _solver=Solver(matrix, self._hinge), shortlists=None)
        return part, targets.take(rows, axis=0)

    def out_of_fold(self, targets: np.ndarray, folds: Folding, costs: Sequence[float]) -> Iterator[np.ndarray]:
        """Yields out-of-fold outputs [rows, outputs] for each C. Each solution is the next one's starting point.

        The one cost 0 means naive Bayes, whose outputs are log likelihood ratios.
        """
        paths: Iterable[Iterator[np.ndarray]] = (self._outputs(lanes, costs) for lanes in folds.lanes(targets))
        if len(costs) > 1:  # otherwise each group's memory is freed as soon as it is solved
            paths = list(paths)
        for _ in costs:
            yield folds.held_out(in_parallel(next, paths), targets.shape[1])

    def _outputs(self, lanes: np.ndarray, costs: Sequence[float]) -> Iterator[np.ndarray]:
        """Yields outputs [rows, LANES] for each cost, which are valid where a model has not learnt from the row."""
        if self.shortlists:
            part, targets = self.for_targets(lanes)
            places = self.columns.searchsorted(part.columns)
            for table in part._tables(targets, costs):  # noqa: SLF001
                # Going by columns reads each row of the large table once.
                outputs = weighted_rows(self.shortlists.transposed, table, places)[:-1] + table[-1]
                del table  # the paths of all the groups wait here at once
                yield outputs
        elif costs[0]:
            yield from (solution.outputs for solution in self._solver.solve(lanes, self._weights, costs, self._seed))
        else:
            matrix = self._solver.shared  # a column that one row has is unknown to the models that leave that row out
            yield times_dense(matrix.indptr, matrix.indices, matrix.data, self._log_ratios(matrix, lanes))

    def _tables(self, lanes: np.ndarray, costs: Sequence[float]) -> Iterator[np.ndarray]:
        """Yields the kernel for the scaled columns, [columns + 1, lanes], for each cost."""
        if not costs[0]:
            yield self._log_ratios(self._matrix, lanes)
            return
        for solution in self._solver.solve(lanes, self._weights, costs, self._seed, self.duals):
            self.duals = solution.duals if self.keeps_duals else None
            yield _with_bias(weighted_rows(self._matrix, solution.duals), solution.bias)

    def kernel(self, targets: np.ndarray, cost: float) -> np.ndarray:
        """Learns from all the rows, and returns the kernel for unscaled columns. A `cost` of 0 means naive Bayes."""
        firsts, lanes = range(0, targets.shape[1], LANES), lanes_for(targets.shape[1])
        tables = [next(self._tables(_in_lanes(targets[:, first : first + LANES], lanes), [cost])) for first in firsts]
        return self.unscaled((np.hstack(tables) if len(tables) > 1 else tables[0])[:, : targets.shape[1]])

    def unscaled(self, kernel: np.ndarray) -> np.ndarray:
        """Turns a kernel for the scaled columns into one for the block's own values, in place."""
        if (self._scale != 1).any():
            kernel[:-1] *= self._scale[:, None]
        if self._shift is not None:
            kernel[-1] -= np.einsum("i,io->o", self._shift, kernel[:-1])
        return kernel

    def _log_ratios(self, matrix: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
        """Returns naive Bayes's table for targets [rows, lanes]. Columns that a model has not seen get 0."""

        def totals(signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Sums the rows by their probability, for each column and over all columns, in units of the smoothing."""
            factors = np.fmax(signed + 1, 0) * (self._weights / self._smoothing / 2).astype(np.float32)[:, None]
            return weighted_rows(matrix, factors), np.einsum("r,rl->l", self._row_sums, factors)

        inside, inside_mass = totals(targets)
        if self._multinomial:
            # Each class's counts are rescaled so that all classes have the same total. A column that a class lacks then
            # scores 0, whatever the size of the class.
            mass = np.einsum("r,rl->l", self._row_sums * self._weights / self._smoothing, ~np.isnan(targets))
            factors = np.zeros_like(inside_mass)
            log_counts(inside, np.divide(mass / self._multinomial, inside_mass, out=factors, where=inside_mass > 0))
            return inside
        outside, outside_mass = totals(-targets)
        odds = (outside_mass + self._width) / (inside_mass + self._width)
        return np.log((inside + 1) / (outside + 1) * odds) * (inside + outside > 0)


class SideBySide(BlockModels):
    """The models of several blocks together, each as its own models have scaled it."""

    def __init__(self, blocks: Mapping[str, BlockModels], examples: Examples, seed: int) -> None:
        matrix = sparse.hstack([own._matrix for own in blocks.values()], format="csr")  # noqa: SLF001
        super().__init__(dataclasses.replace(examples, blocks={"": matrix}), "", seed)
        self._blocks = dict(blocks)

    def by_block(self, weights: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Turns a kernel without its bias into weights for each block's `columns`. What they shift is left out."""
        ends = np.cumsum([len(own.columns) for own in self._blocks.values()])
        parts = np.split(widened(weights, self.columns, ends[-1]), ends[:-1])
        for (name, own), part in zip(self._blocks.items(), parts, strict=True):
            yield name, own.unscaled(np.pad(part, [(0, 1), (0, 0)]))[:-1]


class Commonest(BlockModels):
    """The models of a sparse block's commonest columns as z-scores, which weigh alike, as in Delta."""

    def __init__(self, block: BlockModels, examples: Examples, name: str, count: int, seed: int) -> None:
        columns = commonest_columns(matrix := sparse.csr_array(examples.blocks[name]), count)
        super().__init__(dataclasses.replace(examples, blocks={"": matrix[:, columns].toarray()}), "", seed)
        self._name, self._places, self._among = name, block.columns.searchsorted(columns), len(block.columns)

    def by_block(self, weights: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Turns a kernel without its bias into weights for the block's `columns`."""
        yield self._name, widened(weights, self._places, self._among)


def widened(kernel: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Returns a kernel [width, outputs] that has the rows of `kernel` for these columns, and zeros for the rest."""
    if len(columns) == width:
        return kernel
    whole = np.zeros((width, kernel.shape[1]), np.float32)
    whole[columns] = kernel
    return whole


def _with_bias(table: np.ndarray, bias: np.ndarray) -> np.ndarray:
    table[-1] = bias
    return table


def _in_lanes(targets: np.ndarray, lanes: int) -> np.ndarray:
    """Widens the targets of some models to float32 [rows, lanes], with NaN in the lanes that are left over."""
    wide = zeros(len(targets), lanes)
    wide[:, : targets.shape[1]], wide[:, targets.shape[1] :] = targets, np.nan
    return wide

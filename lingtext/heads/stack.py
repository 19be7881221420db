"""Fusion by stacking: a linear model for each block, and over those a small one that says how far to trust each.

That one learns from out-of-fold outputs, so a block that only fits noise gets no weight. All the parts are linear,
and are multiplied out into one kernel for each block.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from lingtext.errors import UserError
from lingtext.heads.blend import Blend, fit_blend, held_out_loss
from lingtext.heads.head import HEADS, Examples, MatrixHead
from lingtext.heads.solver import LinearModels
from lingtext.parallel import in_parallel
from lingtext.progress import progress

_MODELS_AT_A_TIME = 80  # bounds the memory that many classes take


@HEADS.register("stack.v1")
@dataclasses.dataclass
class Stack(MatrixHead):
    """A linear SVM (or ridge regression) for each block with its own C, stacked out of fold."""

    tasks = ("classification", "regression")
    costs: tuple[float, ...] = (0.03, 0.1, 0.3, 1.0, 3.0)  # for rows of unit length
    folds: int = 4

    def check(self) -> None:
        if self.folds < 2 or min(self.costs, default=0) <= 0:
            raise UserError("folds must be at least 2, and costs above 0.")

    def fit(self, train: Examples, judge: Callable[[Callable[[Examples], np.ndarray]], float] | None) -> None:
        labels = train.labels
        self._mean, self._spread = (0.0, 1.0) if train.classes else (float(labels.mean()), float(labels.std()) or 1.0)
        folds = _draw_folds(train, self.folds, self.seed)
        fitted = in_parallel(lambda name: self._search(train, name, folds), train.blocks)
        costs, outputs, kernels = zip(*progress("Stacking", fitted, total=len(train.blocks), unit="block"), strict=True)

        # A row says nothing of how far to trust a model that never saw its class.
        fair = np.ones(len(labels), bool)
        if train.classes:
            counts = np.bincount(labels * self.folds + folds, minlength=train.classes * self.folds)
            fair = counts[labels * self.folds + folds] < np.bincount(labels)[labels]
        targets = labels if train.classes else self._targets(train)[:, 0]
        self._blend: Blend = fit_blend(np.stack(outputs, axis=1)[fair], targets[fair], train.weights[fair])
        self._costs = dict(zip(train.blocks, costs, strict=True))
        trust = self._blend.trust.tolist()
        self.chosen = {name: {"C": cost, "weight": trust[i]} for i, (name, cost) in enumerate(self._costs.items())}
        self._multiply_out(dict(zip(train.blocks, kernels, strict=True)))

    def fit_again(self, everything: Examples) -> None:
        def solve(name: str) -> np.ndarray:
            block = _Block(everything.blocks[name], self._targets(everything), everything.weights[:, None], everything)
            block.solve(self._costs[name], self.seed)
            return block.last_kernel()

        self._multiply_out(dict(zip(everything.blocks, in_parallel(solve, everything.blocks), strict=True)))

    def scores(self, examples: Examples) -> np.ndarray:
        return (
            sum(examples.blocks[name] @ kernel for name, kernel in self.state["kernels"].items()) + self.state["bias"]
        )

    def _targets(self, examples: Examples) -> np.ndarray:
        """[rows, outputs]. Two classes need only one."""
        if not examples.classes:
            return ((examples.labels - self._mean) / self._spread)[:, None]
        signs = np.where(examples.labels[:, None] == np.arange(examples.classes), np.float32(1), np.float32(-1))
        return signs[:, 1:] if examples.classes == 2 else signs

    def _search(self, train: Examples, name: str, folds: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """A block's best C, its out-of-fold outputs [rows, outputs], and its kernel from all the rows."""
        members = folds[:, None] != np.arange(self.folds + 1)  # the last model leaves no fold out
        targets = self._targets(train)
        block = _Block(train.blocks[name], targets, members * train.weights[:, None], train)
        best: Any = None
        for cost in sorted(self.costs):  # each starts from the one before
            outputs = block.solve(cost, self.seed)[np.arange(len(folds)), folds]
            loss = held_out_loss(outputs, train.labels if train.classes else targets[:, 0], train.weights)
            if best and loss >= best[0]:
                break
            best = loss, cost, outputs, block.last_kernel()
        return best[1:]

    def _multiply_out(self, kernels: dict[str, np.ndarray]) -> None:
        joined = [kernel @ mix * self._spread for kernel, mix in zip(kernels.values(), self._blend.mixes, strict=True)]
        bias = sum(kernel[-1] for kernel in joined) + self._blend.bias * self._spread + self._mean
        self.state = {
            "kernels": {name: kernel[:-1].astype(np.float32) for name, kernel in zip(kernels, joined, strict=True)},
            "bias": bias.astype(np.float32),
        }


class _Block:
    """One block's models, on columns that are scaled so that C means the same for every block."""

    def __init__(self, values: Any, targets: np.ndarray, weights: np.ndarray, examples: Examples) -> None:
        """There is a model for each of `weights` [rows, sets] and each of `targets` [rows, outputs]."""
        self.shift, self.scale = np.zeros(values.shape[1], np.float32), np.ones(values.shape[1], np.float32)
        if not sparse.issparse(values):
            self.shift, spread = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
            self.scale = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-6 * np.abs(self.shift))
            values = ((values - self.shift) * self.scale).astype(np.float32)
        matrix = sparse.csr_array(values)
        length = float(np.sqrt(np.einsum("i,i", matrix.data, matrix.data, dtype=np.float64) / matrix.shape[0])) or 1.0
        if abs(length - 1) > 0.1:  # TF-IDF is spared the copy
            matrix, self.scale = matrix * np.float32(1 / length), self.scale / length

        self.sets = weights.shape[1]
        parts = np.array_split(targets, -(-targets.shape[1] // max(1, _MODELS_AT_A_TIME // self.sets)), axis=1)
        self.parts = [
            LinearModels(
                matrix, np.tile(part, self.sets), weights.repeat(part.shape[1], axis=1), bool(examples.classes)
            )
            for part in parts
        ]

    def solve(self, cost: float, seed: int) -> np.ndarray:
        """[rows, sets, outputs]"""
        outputs = in_parallel(lambda part: part.solve(cost, seed), self.parts)
        return np.concatenate([each.reshape(len(each), self.sets, -1) for each in outputs], axis=2)

    def last_kernel(self) -> np.ndarray:
        """[columns + 1, outputs] of the last set, for unscaled columns. The last row is the bias."""
        kernel = np.hstack([part.kernel.reshape(len(part.kernel), self.sets, -1)[:, -1] for part in self.parts])
        kernel[:-1] *= self.scale[:, None]
        kernel[-1] -= self.shift @ kernel[:-1]
        return kernel


def _draw_folds(train: Examples, folds: int, seed: int) -> np.ndarray:
    """[rows]. Each class is spread evenly, and rows with the same values in some wide block stay together."""
    random = np.random.default_rng(seed)
    widest = max(train.blocks.values(), key=lambda block: block.shape[1])
    fingerprints = (widest @ random.random(widest.shape[1], np.float32)).astype(np.float64)
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    if len(first) < len(group) / 10:  # too few kinds of row to hold any out
        first = group = np.arange(len(group))
    order = np.lexsort([random.random(len(first)), train.labels[first]])
    return (np.argsort(order) % folds)[group]

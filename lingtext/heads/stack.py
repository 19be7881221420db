"""Stacking: linear models for each block (the members), and a small model on top that weights them (the blend).

The blend learns from out-of-fold outputs, so a block that only fits noise gets no weight. All the parts are linear,
so they are multiplied out into one kernel for each block.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.settings import Task
from lingtext.features.extractor import Matrix
from lingtext.heads.blend import Blend, fit_blend, held_out_loss
from lingtext.heads.head import HEADS, Examples, Judge, MatrixHead
from lingtext.heads.linear import linear_scores
from lingtext.heads.members import ScaledModels, naive_bayes


class _Member(NamedTuple):
    block: str
    cost: float  # 0 for naive Bayes
    scale: float = 1.0


# A member, its out-of-fold outputs [rows, outputs], and its kernel from all the rows.
_Fitted = tuple[_Member, np.ndarray, np.ndarray]


@HEADS.register("stack.v1")
@dataclasses.dataclass
class Stack(MatrixHead):
    """For each block a linear SVM with its own C and naive Bayes, or a ridge regression, stacked out of fold."""

    tasks = ("classification", "multilabel", "regression")
    is_quick = True
    costs: tuple[float, ...] = (0.03, 0.1, 0.3, 1.0, 3.0)  # for rows of unit length
    folds: int = 4
    search_rows: int = 100_000  # with more rows, a sample of this size chooses the costs and fits the blend

    def check(self) -> None:
        if min(self.folds, self.search_rows) < 2 or min(self.costs, default=0) <= 0:
            raise UserError("folds and search_rows must be at least 2, and costs above 0.")

    def fit(self, train: Examples, judge: Judge | None) -> None:
        labels, is_regression = train.labels, train.task == Task.REGRESSION
        if len(labels) > self.search_rows:
            rows = np.sort(np.random.default_rng(self.seed).permutation(len(labels))[: self.search_rows])
            blocks = {name: block[rows] for name, block in train.blocks.items()}
            self.fit(Examples(blocks, train.classes, labels[rows], train.weights[rows], train.task), judge)
            self.fit_again(train)
            return
        self._mean, self._spread = (float(labels.mean()), float(labels.std()) or 1.0) if is_regression else (0.0, 1.0)
        folds = _draw_folds(train, self.folds, self.seed)
        jobs = [(self._fit_svm, name) for name in train.blocks]
        if not is_regression:
            jobs += [(self._fit_bayes, name) for name, block in train.blocks.items() if _are_counts(block)]
        fitted = in_parallel(lambda job: job[0](train, job[1], folds), jobs)
        self._members, outputs, kernels = zip(*progress("Stacking", fitted, total=len(jobs)), strict=True)

        # If a whole class falls in one fold, its rows were scored by models that never saw it. The blend skips them.
        usable = np.ones(len(labels), bool)
        if train.task == Task.CLASSIFICATION:
            class_and_fold = labels * self.folds + folds
            usable = np.bincount(class_and_fold)[class_and_fold] < np.bincount(labels)[labels]
        targets = self._targets(train)[:, 0] if is_regression else labels
        stacked = np.stack(outputs, axis=1)[usable]
        self._blend: Blend = fit_blend(stacked, targets[usable], train.weights[usable], train.task)
        self.chosen = {name: {} for name in train.blocks}
        for member, trust in zip(self._members, self._blend.trust.tolist(), strict=True):
            self.chosen[member.block] |= {"C": member.cost, "weight": trust} if member.cost else {"bayes_weight": trust}
        self._multiply_out(kernels)

    def fit_again(self, everything: Examples) -> None:
        targets = self._targets(everything)

        def solve(member: _Member) -> np.ndarray:
            values = everything.blocks[member.block]
            if not member.cost:
                return (
                    naive_bayes(values, targets, everything.weights, everything.task == Task.CLASSIFICATION)
                    * member.scale
                )
            models = ScaledModels(
                values, targets, everything.weights[:, None], hinge=everything.task != Task.REGRESSION
            )
            models.solve(member.cost, self.seed)
            return models.last_kernel()

        self._multiply_out(list(in_parallel(solve, self._members)))

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples)

    def _targets(self, examples: Examples) -> np.ndarray:
        """Returns [rows, outputs] of -1 and 1, or standardised values. Two classes need only one output."""
        if examples.task == Task.REGRESSION:
            return ((examples.labels - self._mean) / self._spread)[:, None]
        if examples.task == Task.MULTILABEL:
            return 2 * examples.labels.astype(np.float32) - 1
        signs = np.where(examples.labels[:, None] == np.arange(examples.classes), np.float32(1), np.float32(-1))
        return signs[:, 1:] if examples.classes == 2 else signs

    def _fit_svm(self, train: Examples, name: str, folds: np.ndarray) -> _Fitted:
        """Fits a block's SVM, or its ridge regression, with the C that has the lowest out-of-fold loss."""
        seen = folds[:, None] != np.arange(self.folds + 1)  # the last set leaves no fold out
        targets = self._targets(train)
        models = ScaledModels(
            train.blocks[name], targets, seen * train.weights[:, None], hinge=train.task != Task.REGRESSION
        )
        least, labels = np.inf, targets[:, 0] if train.task == Task.REGRESSION else train.labels
        for cost in sorted(self.costs):  # each solution is the next one's starting point
            models.solve(cost, self.seed)
            outputs = models.outputs(folds)
            loss = held_out_loss(outputs, labels, train.weights, train.task)
            if loss > 0.999 * least:  # a larger C takes longer, and must be worth it
                break
            least, best = loss, (_Member(name, cost), outputs, models.last_kernel())
        return best

    def _fit_bayes(self, train: Examples, name: str, folds: np.ndarray) -> _Fitted:
        values, targets, exclusive = train.blocks[name], self._targets(train), train.task == Task.CLASSIFICATION
        outputs = np.zeros(targets.shape, np.float32)
        for fold in range(self.folds):
            kernel = naive_bayes(values, targets, train.weights * (folds != fold), exclusive)
            outputs[folds == fold] = values[folds == fold] @ kernel[:-1]
        scale = 0.5 / (float(outputs.std()) or np.inf)  # to about the size of an SVM's outputs
        return _Member(name, 0, scale), outputs * scale, naive_bayes(values, targets, train.weights, exclusive) * scale

    def _multiply_out(self, kernels: Sequence[np.ndarray]) -> None:
        """Folds the blend into the members' kernels, and keeps the result as a linear state."""
        joined: dict[str, np.ndarray] = {}
        for i, (member, kernel) in enumerate(zip(self._members, kernels, strict=True)):
            joined[member.block] = joined.get(member.block, 0) + self._blend.part(i, kernel) * self._spread
        bias = sum(kernel[-1] for kernel in joined.values()) + self._blend.bias * self._spread + self._mean
        self.state = {"kernels": {name: rows[:-1] for name, rows in joined.items()}, "bias": bias.astype(np.float32)}


def _are_counts(block: Matrix) -> bool:
    return not isinstance(block, np.ndarray) and block.nnz > 0 and block.data.min() >= 0 and block.data.max() > 0


def _draw_folds(train: Examples, folds: int, seed: int) -> np.ndarray:
    """Returns each row's fold, stratified by label. Rows that are equal in the widest block share a fold."""
    random = np.random.default_rng(seed)
    widest = max(train.blocks.values(), key=lambda block: block.shape[1])
    fingerprints = (widest @ random.random(widest.shape[1], np.float32)).astype(np.float64)
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    if len(first) < len(group) / 10:  # too few distinct rows to keep the duplicates together
        first = group = np.arange(len(group))
    order = np.lexsort([random.random(len(first)), *np.atleast_2d(train.labels[first].T)])
    return (np.argsort(order) % folds)[group]

"""Fusion by stacking: linear models for each block, and over those a small one that says how far to trust each.

That one learns from out-of-fold outputs, so a block that only fits noise gets no weight. All the parts are linear,
and are multiplied out into one kernel for each block.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.heads.blend import Blend, fit_blend, held_out_loss
from lingtext.heads.head import HEADS, Examples, MatrixHead, linear_scores
from lingtext.heads.members import Margins, naive_bayes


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
    search_rows: int = 100_000  # on more, a sample chooses the costs and the trust

    def check(self) -> None:
        if min(self.folds, self.search_rows) < 2 or min(self.costs, default=0) <= 0:
            raise UserError("folds and search_rows must be at least 2, and costs above 0.")

    def fit(self, train: Examples, judge: Callable[[Callable[[Examples], np.ndarray]], float] | None) -> None:
        labels = train.labels
        if len(labels) > self.search_rows:
            rows = np.sort(np.random.default_rng(self.seed).permutation(len(labels))[: self.search_rows])
            blocks = {name: block[rows] for name, block in train.blocks.items()}
            self.fit(Examples(blocks, train.classes, labels[rows], train.weights[rows]), judge)
            self.fit_again(train)
            return
        self._mean, self._spread = (0.0, 1.0) if train.classes else (float(labels.mean()), float(labels.std()) or 1.0)
        folds = _draw_folds(train, self.folds, self.seed)
        jobs = [(self._margins, name) for name in train.blocks]
        jobs += [(self._bayes, name) for name, block in train.blocks.items() if train.classes and _are_counts(block)]
        fitted = in_parallel(lambda job: job[0](train, job[1], folds), jobs)
        self._members, outputs, kernels = zip(*progress("Stacking", fitted, total=len(jobs)), strict=True)

        # A row says nothing of how far to trust a model that never saw its class.
        fair = np.ones(len(labels), bool)
        if train.classes and labels.ndim == 1:
            fair = np.bincount(labels * self.folds + folds)[labels * self.folds + folds] < np.bincount(labels)[labels]
        targets = labels if train.classes else self._targets(train)[:, 0]
        self._blend: Blend = fit_blend(np.stack(outputs, axis=1)[fair], targets[fair], train.weights[fair])
        self.chosen = {name: {} for name in train.blocks}
        for member, trust in zip(self._members, self._blend.trust.tolist(), strict=True):
            self.chosen[member.block] |= {"C": member.cost, "weight": trust} if member.cost else {"bayes_weight": trust}
        self._multiply_out(kernels)

    def fit_again(self, everything: Examples) -> None:
        targets = self._targets(everything)

        def solve(member: _Member) -> np.ndarray:
            values = everything.blocks[member.block]
            if not member.cost:
                return naive_bayes(values, targets, everything.weights, everything.labels.ndim == 1) * member.scale
            models = Margins(values, targets, everything.weights[:, None], hinge=bool(everything.classes))
            models.solve(member.cost, self.seed)
            return models.last_kernel()

        self._multiply_out(list(in_parallel(solve, self._members)))

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples)

    def _targets(self, examples: Examples) -> np.ndarray:
        """[rows, outputs]. Two classes need only one."""
        if not examples.classes:
            return ((examples.labels - self._mean) / self._spread)[:, None]
        if examples.labels.ndim == 2:
            return 2 * examples.labels.astype(np.float32) - 1
        signs = np.where(examples.labels[:, None] == np.arange(examples.classes), np.float32(1), np.float32(-1))
        return signs[:, 1:] if examples.classes == 2 else signs

    def _margins(self, train: Examples, name: str, folds: np.ndarray) -> _Fitted:
        """With the C that does best out of fold."""
        seen = folds[:, None] != np.arange(self.folds + 1)  # the last set leaves no fold out
        targets = self._targets(train)
        models = Margins(train.blocks[name], targets, seen * train.weights[:, None], hinge=bool(train.classes))
        least = np.inf
        for cost in sorted(self.costs):  # each starts from the one before
            models.solve(cost, self.seed)
            outputs = models.outputs(folds)
            loss = held_out_loss(outputs, train.labels if train.classes else targets[:, 0], train.weights)
            if loss > 0.999 * least:  # a larger C takes longer, and must be worth it
                break
            least, best = loss, (_Member(name, cost), outputs, models.last_kernel())
        return best

    def _bayes(self, train: Examples, name: str, folds: np.ndarray) -> _Fitted:
        values, targets = train.blocks[name], self._targets(train)
        outputs = np.zeros(targets.shape, np.float32)
        for fold in range(self.folds):
            outputs[folds == fold] = (
                values[folds == fold]
                @ naive_bayes(values, targets, train.weights * (folds != fold), train.labels.ndim == 1)[:-1]
            )
        scale = 0.5 / (float(outputs.std()) or np.inf)  # about the size of an SVM's outputs
        return (
            _Member(name, 0, scale),
            outputs * scale,
            naive_bayes(values, targets, train.weights, train.labels.ndim == 1) * scale,
        )

    def _multiply_out(self, kernels: Sequence[np.ndarray]) -> None:
        joined: dict[str, Any] = {}
        for i, (member, kernel) in enumerate(zip(self._members, kernels, strict=True)):
            joined[member.block] = joined.get(member.block, 0) + self._blend.part(i, kernel) * self._spread
        bias = sum(kernel[-1] for kernel in joined.values()) + self._blend.bias * self._spread + self._mean
        self.state = {"kernels": {name: each[:-1] for name, each in joined.items()}, "bias": bias.astype(np.float32)}


def _are_counts(block: Any) -> bool:
    return sparse.issparse(block) and block.nnz > 0 and block.data.min() >= 0 and block.data.max() > 0


def _draw_folds(train: Examples, folds: int, seed: int) -> np.ndarray:
    """[rows]. Each class is spread evenly, and rows with the same values in some wide block stay together."""
    random = np.random.default_rng(seed)
    widest = max(train.blocks.values(), key=lambda block: block.shape[1])
    fingerprints = (widest @ random.random(widest.shape[1], np.float32)).astype(np.float64)
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    if len(first) < len(group) / 10:  # too few kinds of row to hold any out
        first = group = np.arange(len(group))
    order = np.lexsort([random.random(len(first)), *np.atleast_2d(train.labels[first].T)])
    return (np.argsort(order) % folds)[group]

"""Stacking: linear models for each block (the members), and a small model on top that weights them (the blend).

The blend learns from out-of-fold outputs, so a block that only fits noise gets no weight. All the parts are linear,
so they are multiplied out into one kernel for each block.
"""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lingtext.core.errors import UserError
from lingtext.core.memory import release, return_free_memory
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.settings import Task
from lingtext.features.examples import HEADS, Examples
from lingtext.features.extractor import Matrix
from lingtext.heads.blend import MOST_OUTPUTS_TO_CROSS, Blend, fit_blend, held_out_loss
from lingtext.heads.head import Judge, MatrixHead
from lingtext.heads.members import BlockModels, Commonest, Folding, SideBySide, widened
from lingtext.heads.shortlists import MOST_OUTPUTS_ON_ALL_ROWS
from lingtext.heads.wide_blend import blend_classes, blend_labels
from lingtext.kernels.lanes import LANES
from lingtext.kernels.products import larger_weights
from lingtext.models.linear import MOST_DENSE_WEIGHTS, linear_scores
from lingtext.text.chunks import mean_by_document

# With many classes, C is chosen on a sample of them: enough classes to have this many rows, within these bounds.
_ROWS_FOR_COST, _CLASSES_FOR_COST = 2000, (20, 64)
_MOST_CLASSES_FOR_BLEND, _FEW_ROWS = 160, 1000
# The blend has weights between classes only with this many groups or distinct rows. With fewer, they would overfit.
_FEWEST_UNITS_TO_CROSS = 100
_MOST_LABELS_FOR_COST = 128  # in the multilabel task. The search holds all their models in memory at once
# Of very many labels, the blend learns from the commonest and a sample of the rest. Every so many of those choose C.
_COMMONEST_LABELS, _OTHER_LABELS, _STEP_FOR_COST = 64, 96, 7
# In a sparse kernel, as a share of the largest weight of its output. The second is for very many outputs.
_SMALLEST_WEIGHTS = 0.02, 0.05
# In regression, the variance that one block explains is noise to the others, and can hide what they would find. A
# narrow block may hold such a predictor, like a house's area, so then one more member is fitted to all the blocks.
_ALL_BLOCKS, _WIDEST_NARROW_BLOCK = "all blocks", 5000
_COMMONEST = "the commonest of "  # before a block's name


class _Member(NamedTuple):
    block: str
    cost: float  # 0 for naive Bayes
    scale: float = 1.0


class _Trial(NamedTuple):
    """The outputs that a search looks at, and the rows that it scores them on. Their models learn from every row."""

    outputs: np.ndarray
    targets: np.ndarray  # [all the rows, outputs]
    rows: np.ndarray
    labels: np.ndarray  # of `rows`; a class is given as its position in `outputs`


@contextlib.contextmanager
def _with_one_blas_thread() -> Iterator[None]:
    """Limits BLAS to one thread. Its others would busy-wait on our cores, and their number changes its rounding."""
    from threadpoolctl import threadpool_limits  # the light install lacks it

    with threadpool_limits(1, "blas"):
        yield


@HEADS.register("stack.v1")
@dataclasses.dataclass
class Stack(MatrixHead):
    """For each block a linear SVM with its own C and naive Bayes, or a ridge regression, stacked out of fold."""

    tasks = ("classification", "multilabel", "regression")
    is_quick, needs_dev = True, False
    costs: tuple[float, ...] = (0.03, 0.1, 0.3, 1.0, 3.0)  # for rows of unit length
    folds: int = 4  # for the out-of-fold outputs; twice as many with under 1,000 rows, of which few can be spared
    search_rows: int = 100_000  # with more rows, a sample of this size chooses the costs and fits the blend
    commonest: int = 0  # with up to 20 classes, adds a member on the z-scores of a sparse block's commonest columns

    def check(self) -> None:
        if min(self.folds, self.search_rows) < 2 or min(self.costs, default=0) <= 0 or self.commonest < 0:
            raise UserError("folds and search_rows must be at least 2, costs above 0, and commonest at least 0.")

    @staticmethod
    def can_be_sparse(task: Task, classes: int) -> bool:
        """Returns whether the stack makes an oversized kernel sparse, so that no columns need be dropped first."""
        return classes > (MOST_OUTPUTS_TO_CROSS if task == Task.CLASSIFICATION else MOST_OUTPUTS_ON_ALL_ROWS)

    @_with_one_blas_thread()
    def fit(self, train: Examples, judge: Judge | None) -> None:
        labels, is_regression = train.labels, train.task == Task.REGRESSION
        self._mean, self._spread = (float(labels.mean()), float(labels.std()) or 1.0) if is_regression else (0.0, 1.0)
        self._duals: dict[str, np.ndarray] = {}
        if len(labels) > self.search_rows:
            rows = np.sort(np.random.default_rng(self.seed).permutation(len(labels))[: self.search_rows])
            sample = train.take(rows)
            release(tuple(vars(block) for block in train.blocks.values() if sparse.issparse(block)))
            self._search(sample, self._models_of(sample))
            del sample
            self.fit_again(train)
        else:
            self._search(train, models := self._models_of(train))
            self._multiply_out(train, models)

    @_with_one_blas_thread()
    def fit_again(self, everything: Examples) -> None:
        self.state = {}
        return_free_memory()
        models = self._models_of(everything)
        # After a fit on very many rows, the same rows with a few more need only one pass. The last ones start afresh,
        # since they may have been the made-up rows of a none label.
        for name, own in models.items() if len(_outputs_of(everything)) <= LANES else ():
            own.keeps_duals = True
            if (duals := self._duals.get(name)) is not None and len(duals) < len(everything.labels):
                own.duals = duals[: len(duals) * 99 // 100]
        self._multiply_out(everything, models)
        self._duals = {name: own.duals for name, own in models.items() if own.duals is not None}

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples.blocks)

    def _models_of(self, examples: Examples) -> dict[str, BlockModels]:
        made = in_parallel(lambda name: BlockModels(examples, name, self.seed), examples.blocks)
        models = dict(zip(examples.blocks, made, strict=True))
        widths = [block.shape[1] for block in examples.blocks.values()]
        if examples.task == Task.REGRESSION and len(widths) > 1 and min(widths) <= _WIDEST_NARROW_BLOCK:
            models[_ALL_BLOCKS] = SideBySide(models, examples, self.seed)
        # With more classes, a block's kernel may be sparse, and have no room for these weights.
        for name in examples.blocks if self.commonest and examples.classes <= MOST_OUTPUTS_TO_CROSS else ():
            if sparse.issparse(examples.blocks[name]):
                models[_COMMONEST + name] = Commonest(models[name], examples, name, self.commonest, self.seed)
        return models

    def _targets(self, examples: Examples, outputs: np.ndarray | slice) -> np.ndarray:
        """Returns float32 [rows, outputs]: from -1 to 1 by the probability of these classes, or standardised values."""
        if examples.task == Task.REGRESSION:
            return ((examples.labels - self._mean) / self._spread).astype(np.float32)[:, None]
        if examples.probabilities is not None:
            return 2 * examples.probabilities[:, outputs] - 1
        if examples.task == Task.MULTILABEL:
            is_member = examples.by_label[:, outputs].toarray("C")
        else:
            is_member = examples.labels[:, None] == np.arange(examples.classes, dtype=np.int32)[outputs]
        return (2 * is_member.view(np.int8) - 1).astype(np.float32)

    def _trial(self, train: Examples, outputs: np.ndarray) -> _Trial:
        targets, rows, labels = self._targets(train, outputs), np.arange(len(train.labels)), train.labels
        if train.task == Task.CLASSIFICATION and train.classes > 2:
            rows, labels = np.nonzero(labels[:, None] == outputs)
        elif train.task == Task.MULTILABEL:
            labels = labels[:, outputs]
        return _Trial(outputs, targets, rows, targets[:, 0] if train.task == Task.REGRESSION else labels)

    def _search(self, train: Examples, models: dict[str, BlockModels]) -> None:
        """Chooses each block's C, and fits the blend, from out-of-fold outputs."""
        count = self.folds * (2 if len(train.labels) < _FEW_ROWS else 1)
        folds = Folding(count, train.folds(count, self.seed))
        for_cost, for_blend = (self._trial(train, outputs) for outputs in _searched_outputs(train, self.seed))

        def svm(block: str) -> tuple[_Member, np.ndarray]:
            least, costs = np.inf, sorted(self.costs)
            for cost, found in zip(costs, models[block].out_of_fold(for_cost.targets, folds, costs), strict=True):
                loss = held_out_loss(found[for_cost.rows], for_cost.labels, train.weights[for_cost.rows], train.task)
                if loss > 0.999 * least:  # a larger C takes longer, and must be worth it
                    break
                least, chosen, outputs = loss, cost, found
            if (done := outputs.shape[1]) < for_blend.targets.shape[1]:
                rest = models[block].out_of_fold(for_blend.targets[:, done:], folds, [chosen])
                outputs = np.hstack([outputs, *rest])
            return _Member(block, chosen), outputs[for_blend.rows]

        def bayes(block: str) -> tuple[_Member, np.ndarray]:
            found = next(models[block].out_of_fold(for_blend.targets, folds, [0]))[for_blend.rows]
            if train.task == Task.CLASSIFICATION and train.classes > 2:
                found -= found.mean(axis=1, keepdims=True)
            scale = 0.5 / (float(found.std()) or np.inf)  # to about the size of an SVM's outputs
            return _Member(block, 0, scale), found * scale

        jobs = [(svm, block) for block in models] + [(bayes, block) for block in models if models[block].suits_bayes]
        fitted = progress("Stacking", in_parallel(lambda job: job[0](job[1]), jobs), total=len(jobs))
        self._members, held_out = zip(*fitted, strict=True)

        # If a whole class falls in one fold, its rows were scored by models that never saw it. The blend skips them.
        rows, labels = for_blend.rows, for_blend.labels
        usable = train.weights[rows] > 0
        if train.task == Task.CLASSIFICATION:
            class_and_fold = labels * folds.count + folds.of_row[rows]
            usable &= np.bincount(class_and_fold)[class_and_fold] < np.bincount(labels)[labels]
        usable = np.flatnonzero(usable)
        stacked = np.stack([each[usable] for each in held_out], axis=1)
        if train.documents is not None and len(usable):
            # What averages out over a text's pieces does no harm, and what all of them share does. So the blend judges
            # the members by whole texts.
            starts = np.flatnonzero(np.diff(train.documents[rows[usable]], prepend=-1))
            stacked, usable = mean_by_document(stacked, np.append(starts, len(usable))), usable[starts]
        self._fit_blend(train, stacked, for_blend, usable)
        self.chosen = {name: {} for name in models}
        for member, trust in zip(self._members, self._blend.trust.tolist(), strict=True):
            self.chosen[member.block] |= {"C": member.cost, "weight": trust} if member.cost else {"bayes_weight": trust}

    def _fit_blend(self, train: Examples, stacked: np.ndarray, trial: _Trial, usable: np.ndarray) -> None:
        """Fits the blend to the members' outputs [usable rows of the trial, members, outputs]."""
        rows, labels, is_wide = trial.rows[usable], trial.labels[usable], train.classes > MOST_OUTPUTS_TO_CROSS
        # The rows of a group are correlated, so they get less weight against the blend's penalties than others would.
        units = len(train.labels) if train.units is None else len(np.unique(train.units))
        texts = len(train.labels) if train.documents is None else len(np.unique(train.documents))
        weights = train.weights[rows] * (units / texts) ** 0.5
        if not is_wide:
            self._blend: Blend = fit_blend(stacked, labels, weights, train.task, units >= _FEWEST_UNITS_TO_CROSS)
        elif train.task == Task.MULTILABEL:
            self._blend = blend_labels(stacked, labels, weights, trial.outputs, train.labels.sum(axis=0))
        else:
            sizes = np.bincount(train.labels, train.weights, train.classes)
            self._blend = blend_classes(stacked, labels, weights, trial.outputs, sizes)
        is_whole = len(trial.outputs) == len(_outputs_of(train))
        if train.task != Task.REGRESSION and (is_whole or train.task == Task.MULTILABEL) and len(rows):
            parts = (self._blend.part(i, stacked[:, i], trial.outputs) for i in range(stacked.shape[1]))
            logits, order = functools.reduce(np.add, parts), np.argsort(trial.outputs)
            logits, bias = logits[:, order] if is_wide else logits, self._blend.bias.astype(np.float32)
            if is_whole:
                self.out_of_fold = logits + bias, train.labels[rows]
            else:
                self.out_of_fold_labels = np.isin(np.arange(train.classes), trial.outputs)
                self.out_of_fold = logits + bias[self.out_of_fold_labels], labels[:, order]

    def _groups(self, examples: Examples) -> list[slice]:
        """Divides the outputs into groups that can be fitted and blended apart from each other."""
        outputs = _outputs_of(examples).tolist()
        size = len(outputs) if self._blend.across.size else LANES
        return [slice(first, first + size) for first in outputs[::size]]

    def _multiply_out(self, examples: Examples, models: dict[str, BlockModels]) -> None:
        """Fits the members to all the rows, folds the blend into their kernels, and keeps those as a linear state."""
        classes, groups = len(self._blend.bias), self._groups(examples)
        kernels: dict[str, np.ndarray] = {}  # the dense ones
        smallest = _SMALLEST_WEIGHTS[classes > MOST_OUTPUTS_ON_ALL_ROWS]
        for name, own in models.items():
            block = examples.blocks.get(name)
            is_large = sparse.issparse(block) and block.shape[1] * classes > MOST_DENSE_WEIGHTS  # type: ignore[union-attr]
            if block is None or not (own.shortlists or (is_large and self.can_be_sparse(examples.task, classes))):
                kernels[name] = np.zeros((len(own.columns), classes), np.float32)

        def fitted(job: tuple[str, slice, list[int]]) -> tuple[np.ndarray, Matrix]:
            """Returns the bias and the weights that some members of one block give a group of outputs."""
            block, group, numbers = job
            own, targets = models[block].for_targets(self._targets(examples, group))
            total, *more = (
                self._blend.part(number, own.kernel(targets, member.cost), group, member.scale)
                for number, member in enumerate(self._members)
                if number in numbers
            )
            for other in more:
                total += other
            if self._spread != 1:
                total *= self._spread
            if block in kernels:
                return total[-1], total[:-1]
            table = total if total.shape[1] == LANES else np.pad(total, [(0, 0), (0, LANES - total.shape[1])])
            weights, rows, outputs = larger_weights(table[:-1], smallest)
            shape = examples.blocks[block].shape[1], total.shape[1]
            return total[-1].copy(), sparse.coo_array((weights, (own.columns[rows], outputs)), shape)

        numbers = {name: [i for i, member in enumerate(self._members) if member.block == name] for name in models}
        jobs = [(name, group, numbers[name]) for name in models for group in groups]
        if len(groups) == 1 and len(kernels) == len(models):  # the members are then all that there is to share out
            jobs = [(member.block, groups[0], [number]) for number, member in enumerate(self._members)]
        bias, parts = self._blend.bias * self._spread + self._mean, collections.defaultdict[str, list[Matrix]](list)
        done = progress("Fitting", in_parallel(fitted, jobs), total=len(jobs))
        for (own_bias, weights), (block, group, _) in zip(done, jobs, strict=True):
            columns = slice(None) if len(groups) == 1 else group  # one output may stand for two classes
            bias[columns] += own_bias
            if len(groups) == 1 and sparse.issparse(values := examples.blocks.get(block)):
                release(vars(values))
            if block in kernels:
                kernels[block][:, columns] += weights
            else:
                parts[block].append(weights)
        for kernel in kernels.values() if examples.task == Task.CLASSIFICATION else ():
            kernel -= np.einsum("ij->i", kernel)[:, None] / classes  # what a column adds to every logit has no effect
        for name, own in models.items():
            for block, weights in own.by_block(kernels.pop(name)) if isinstance(own, SideBySide | Commonest) else ():
                kernels[block] += weights
        joined = {
            block: widened(kernels.pop(block), models[block].columns, values.shape[1])
            if block in kernels
            else sparse.hstack(parts.pop(block), format="csr")
            for block, values in examples.blocks.items()
        }
        self.state = {"kernels": joined, "bias": bias.astype(np.float32)}
        if examples.task == Task.REGRESSION:  # the members' biases are only roughly solved, and this one can be exact
            errors = examples.labels - self.scores(examples)[:, 0].astype(np.float64)
            weights, texts = examples.weights, examples.documents  # a long text counts no more than a short one
            weights = weights if texts is None else weights / np.bincount(texts)[texts]
            self.state["bias"] += np.float32(np.average(errors, weights=weights))


def _outputs_of(examples: Examples) -> np.ndarray:
    """Returns the classes that need an output each. In binary classification, only the second does."""
    is_pair = examples.task == Task.CLASSIFICATION and examples.classes == 2
    return np.arange(int(is_pair), max(examples.classes, 1))


def _searched_outputs(train: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the outputs that choose C, and those that the blend learns from, which start with the former.

    Of many classes these are samples, drawn in proportion to their sizes. A softmax over some of the classes has the
    same best weights on their rows as the whole softmax has on all the rows.
    """
    outputs = _outputs_of(train)
    if train.task == Task.MULTILABEL and train.classes > MOST_OUTPUTS_ON_ALL_ROWS:
        by_size = np.argsort(-train.labels.sum(axis=0), kind="stable")
        others = np.linspace(_COMMONEST_LABELS, len(outputs) - 1, _OTHER_LABELS).astype(int)
        searched = by_size[np.append(np.arange(_COMMONEST_LABELS), others)]
        is_for_cost = np.arange(len(searched)) % _STEP_FOR_COST == _STEP_FOR_COST // 2
        return searched[is_for_cost], np.append(searched[is_for_cost], searched[~is_for_cost])
    if train.task != Task.CLASSIFICATION or train.classes <= MOST_OUTPUTS_TO_CROSS:
        return outputs[:_MOST_LABELS_FOR_COST], outputs
    sizes = np.bincount(train.labels, minlength=train.classes)
    drawn = np.argsort(-sizes / np.random.default_rng(seed).exponential(size=len(sizes)), kind="stable")
    enough = np.clip(np.searchsorted(sizes[drawn].cumsum(), _ROWS_FOR_COST) + 1, *_CLASSES_FOR_COST)
    return drawn[:enough], drawn[:_MOST_CLASSES_FOR_BLEND]

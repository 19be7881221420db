"""Fits a matrix head: selects and scales its columns, searches its hyperparameters on dev, and calibrates it."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from lingtext.core.memory import release
from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.labels import class_weights, position_of
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs
from lingtext.extraction.dataset import Dataset
from lingtext.heads import Examples, MatrixHead, adapting
from lingtext.heads.ranking import Ranking
from lingtext.heads.stack import Stack
from lingtext.inference.forward import BlockInput
from lingtext.inference.networks import HeadScores, Network, linear_network
from lingtext.models.linear import MOST_DENSE_WEIGHTS, commonest_columns, linear_scores
from lingtext.text.chunks import documents_of
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart
from lingtext.training.scaling import bounds_of, fit_scaling

_BLANK_ROWS = 8  # enough for every inner fold to have some


class MatrixFitter:
    """Fits a matrix head, from scratch or from the weights of an earlier model."""

    def __init__(
        self,
        settings: Settings,
        head: MatrixHead,
        data: Dataset,
        ranking: Ranking | None = None,
        start: WarmStart | None = None,
    ) -> None:
        self._settings, self._head, self._data = settings, head, data
        inputs = self._choose_columns(ranking, keep_all=start is not None)
        self._scores = HeadScores(head, inputs, len(data.labels), settings.task)
        self._favour = favour_of(settings, data.splits["train"].labels, data.labels)
        self._start, self._old_state = start, start and start.linear_state(inputs, len(data.labels), self._favour)

    @property
    def network(self) -> Network:
        """The fitted model: a forward pass for a built-in linear head, and otherwise the head's own `scores`."""
        head = self._head
        is_linear = head.can_be_saved and type(head).scores.__module__.startswith("lingtext.")
        return linear_network(head.state, self._scores.block_inputs) if is_linear or self._old_state else self._scores

    def fit(self, choices: Choices | None = None, calibrate: bool = True) -> Calibration:
        """Learns from train, and returns the calibration. It and the hyperparameters come from dev or `choices`."""
        head, model, data = self._head, self._scores, self._data
        examples = self._learnable([self._examples_of("train")])
        dev = model.examples(data.splits["dev"]) if "dev" in data.splits else None

        def judge(scores: Callable[[Examples], np.ndarray]) -> float:
            assert dev is not None
            gold, metric = data.splits["dev"].labels, metric_of(self._settings)
            found = score_outputs(gold, scores(dev), data.labels_of("dev"), self._settings.task)
            return higher_is_better(found[metric], metric)

        head.seed, head.chosen = self._settings.seed, dict(choices.chosen) if choices else {}
        if self._old_state:
            costs = adapting.COSTS if dev else (head.chosen.get("C", adapting.COSTS[1]),)
            states = {cost: adapting.adapted(self._old_state, examples, cost) for cost in costs}
            best = max(
                costs, key=lambda cost: judge(lambda rows: linear_scores(states[cost], rows.blocks)) if dev else 0
            )
            head.state, head.chosen = states[best], {"C": best}
        else:
            head.fit(examples, judge if dev else None)
        if choices and choices.calibration and not (dev and calibrate):
            return Calibration(**choices.calibration)
        calibration = Calibration().favouring(self._favour)
        if self._start and not (dev and calibrate or self._favour.any()):  # nothing can choose better offsets
            return dataclasses.replace(calibration, offsets=self._start.offsets_among(len(data.labels)))
        on_dev = None
        if dev and calibrate:
            on_dev = data.of_whole_rows("dev", np.asarray(head.scores(dev), np.float32)), data.gold("dev")
        out_of_fold, head.out_of_fold = head.out_of_fold, None
        return calibration.fitted(on_dev, data.labels_of("dev"), self._settings, out_of_fold, head.out_of_fold_labels)

    def refit(self) -> None:
        """Learns from train and dev together, with the settings that `fit` chose."""
        parts, whole = [self._examples_of("train"), self._examples_of("dev")], self._data.whole
        if whole and len(parts[1].labels) == len(self._data.splits["dev"].labels):  # spares large blocks a copy
            joined = _joined([dataclasses.replace(part, blocks={}) for part in parts])
            parts = [
                dataclasses.replace(joined, blocks=self._scores.examples(whole.part(0, len(joined.labels))).blocks)
            ]
        everything = self._learnable(parts)
        if self._old_state:
            self._head.state = adapting.adapted(self._old_state, everything, self._head.chosen["C"])
        else:
            self._head.fit_again(everything)
        release(whole)

    def _choose_columns(self, ranking: Ranking | None, keep_all: bool) -> list[BlockInput]:
        """Returns each block's scaling, and the columns that are kept, where that is not all of them."""
        train, classes = self._data.splits["train"], len(self._data.labels)
        keep_all |= isinstance(self._head, Stack) and Stack.can_be_sparse(self._settings.task, classes)
        inputs = []
        for block in self._head.blocks_among(self._data.blocks, self._settings.model):
            values, kept = train.matrix(block), np.flatnonzero(ranking.kept[block.name]) if ranking else None
            if not (ranking or keep_all) and sparse.issparse(values) and block.width * classes > MOST_DENSE_WEIGHTS:
                kept = commonest_columns(values, MOST_DENSE_WEIGHTS // classes)
            if kept is None or len(kept):
                scaling = fit_scaling(values, block, self._settings.model)
                scaling |= bounds_of(values) if self._head.bounded else {}
                inputs.append(BlockInput(block, 0, [], scaling, kept))
        return inputs

    def _examples_of(self, split: str) -> Examples:
        """Returns a split's rows, without the labels that train lacks."""
        features, task, classes = self._data.splits[split], self._settings.task, self._scores.classes
        labels = features.labels[:, :classes] if task == Task.MULTILABEL else features.labels
        blocks, probabilities = self._scores.examples(features).blocks, self._data.probabilities.get(split)
        examples = Examples(blocks, classes, labels, features.weights, task, self._data.units_of(split), probabilities)
        examples.documents = documents_of(self._data.pieces[split]) if self._data.pieces else None
        has_unknown = task == Task.CLASSIFICATION and (labels >= classes).any()
        return examples.take(np.flatnonzero(labels < classes)) if has_unknown else examples

    def _learnable(self, parts: list[Examples]) -> Examples:
        """Joins the rows that the head is to learn from, and applies the class weights."""
        if self._settings.task != Task.CLASSIFICATION:
            return _joined(parts)
        names, labels = self._data.labels, np.concatenate([part.labels for part in parts])
        by_class = class_weights(labels, names, self._settings.train.class_weights)
        parts = [dataclasses.replace(part, weights=part.weights * by_class[part.labels]) for part in parts]
        if (none := position_of(self._settings.data.none_label, names)) is not None:
            parts.append(_blank_rows(parts[0], none))
        return _joined(parts)


def _blank_rows(train: Examples, none: int) -> Examples:
    """Returns rows of the class `none` of which nothing is known, and which together weigh as much as a class.

    A model that learns them must find evidence in a text before it gives any other label, however common that is.
    """
    blocks = {
        name: sparse.csr_array((_BLANK_ROWS, block.shape[1]), dtype=np.float32)
        if sparse.issparse(block)
        # An encoder's vectors all have one length, so that 0 is like none of them. Other values are left at their mean.
        else np.tile(block.mean(axis=0) * np.float32(np.linalg.norm(block, axis=1).std() > 1e-3), (_BLANK_ROWS, 1))
        for name, block in train.blocks.items()
    }
    weights = np.full(_BLANK_ROWS, train.weights.sum() / train.classes / _BLANK_ROWS, np.float32)
    units = None if train.units is None else np.arange(_BLANK_ROWS, dtype=train.units.dtype)
    return Examples(blocks, train.classes, np.full(_BLANK_ROWS, none, np.int32), weights, train.task, units)


def _joined(parts: Sequence[Examples]) -> Examples:
    first, *others = parts
    if not others:
        return first
    blocks = {
        name: (sparse.vstack if sparse.issparse(block) else np.vstack)([part.blocks[name] for part in parts])
        for name, block in first.blocks.items()
    }
    labels, weights = (np.concatenate([getattr(part, key) for part in parts]) for key in ("labels", "weights"))
    units = None if first.units is None else np.concatenate([part.units for part in parts if part.units is not None])
    is_soft = any(part.probabilities is not None for part in parts)
    probabilities = np.vstack(list(map(_probabilities_of, parts)), dtype=np.float32) if is_soft else None
    documents = first.documents
    for part in others if documents is not None else ():
        own = np.arange(len(part.labels)) if part.documents is None else part.documents
        documents = np.append(documents, own + documents.max() + 1)  # type: ignore[arg-type, union-attr]
    return Examples(blocks, first.classes, labels, weights, first.task, units, probabilities, documents)


def _probabilities_of(examples: Examples) -> np.ndarray:
    if examples.probabilities is not None:
        return examples.probabilities
    return examples.labels if examples.labels.ndim == 2 else examples.labels[:, None] == np.arange(examples.classes)

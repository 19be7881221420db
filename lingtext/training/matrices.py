"""Fits a matrix head: selects and scales its columns, searches its hyperparameters on dev, and calibrates it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.labels import class_weights
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs
from lingtext.extraction.dataset import Dataset
from lingtext.features.extractor import Matrix
from lingtext.heads import Examples, MatrixHead, adapting
from lingtext.heads.ranking import Ranking
from lingtext.heads.stack import Stack
from lingtext.inference.forward import BlockInput
from lingtext.inference.networks import HeadScores, Network, linear_network
from lingtext.models.linear import MOST_DENSE_WEIGHTS, linear_scores
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart
from lingtext.training.scaling import fit_scaling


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
        self._old_state = start.linear_state(inputs, len(data.labels)) if start else None

    @property
    def network(self) -> Network:
        """The fitted model: a forward pass for a built-in linear head, and otherwise the head's own `scores`."""
        head = self._head
        is_linear = head.can_be_saved and type(head).scores.__module__.startswith("lingtext.")
        return linear_network(head.state, self._scores.block_inputs) if is_linear or self._old_state else self._scores

    def fit(self, choices: Choices | None = None, calibrate: bool = True) -> Calibration:
        """Learns from train, and returns the calibration. It and the hyperparameters come from dev or `choices`."""
        head, model, data = self._head, self._scores, self._data
        train = data.splits["train"]
        examples = self._labelled(model.examples(train).blocks, train.labels, train.weights, data.units)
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
        calibration = Calibration().favouring(favour_of(self._settings, train.labels, data.labels))
        if dev and calibrate:
            outputs, gold = np.asarray(head.scores(dev), np.float32), data.splits["dev"].labels
            return calibration.fitted(outputs, gold, data.labels_of("dev"), self._settings)
        return Calibration(**choices.calibration) if choices and choices.calibration else calibration

    def refit(self) -> None:
        """Learns from train and dev together, with the settings that `fit` chose.

        Dev's rows with a label that train lacks are left out.
        """
        train, dev, classes = self._data.splits["train"], self._data.splits["dev"], self._scores.classes
        units, dev_units = self._data.units, self._data.kinship["dev"].units
        assert units is not None
        if self._settings.task == Task.MULTILABEL:
            dev = dev._replace(labels=dev.labels[:, :classes])
        elif self._settings.task == Task.CLASSIFICATION and (dev.labels >= classes).any():
            dev, dev_units = dev.take(dev.labels < classes), dev_units[dev.labels < classes]
        more = self._scores.examples(dev).blocks
        blocks = {
            name: (sparse.vstack if sparse.issparse(block) else np.vstack)([block, more[name]])
            for name, block in self._scores.examples(train).blocks.items()
        }
        labels, weights = np.concatenate([train.labels, dev.labels]), np.concatenate([train.weights, dev.weights])
        everything = self._labelled(blocks, labels, weights, np.append(units, dev_units))
        if self._old_state:
            self._head.state = adapting.adapted(self._old_state, everything, self._head.chosen["C"])
        else:
            self._head.fit_again(everything)

    def _choose_columns(self, ranking: Ranking | None, keep_all: bool) -> list[BlockInput]:
        """Returns each block's scaling, and the columns that are kept, where that is not all of them."""
        train, classes = self._data.splits["train"], len(self._data.labels)
        keep_all |= isinstance(self._head, Stack) and Stack.can_be_sparse(self._settings.task, classes)
        inputs = []
        for block in self._head.blocks_among(self._data.blocks, self._settings.model):
            values, kept = train.matrix(block), np.flatnonzero(ranking.kept[block.name]) if ranking else None
            if not (ranking or keep_all) and sparse.issparse(values) and block.width * classes > MOST_DENSE_WEIGHTS:
                commonest = np.argsort(-np.bincount(values.indices, minlength=block.width), kind="stable")
                kept = np.sort(commonest[: MOST_DENSE_WEIGHTS // classes])
            if kept is None or len(kept):
                inputs.append(BlockInput(block, 0, [], fit_scaling(values, block, self._settings.model), kept))
        return inputs

    def _labelled(
        self, blocks: dict[str, Matrix], labels: np.ndarray, weights: np.ndarray, units: np.ndarray | None
    ) -> Examples:
        if self._settings.task == Task.CLASSIFICATION:
            weights = weights * class_weights(labels, self._data.labels, self._settings.train.class_weights)[labels]
        return Examples(blocks, self._scores.classes, labels, weights, self._settings.task, units)

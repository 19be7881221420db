"""What the training of a Flax head does between its epochs: scoring dev, keeping a history, and stopping early."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Settings, Task, TrainSettings
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.metrics import METRICS, Scores, higher_is_better, metric_of, score_outputs
from lingtext.evaluation.results import History, best_epoch
from lingtext.extraction.batches import Schedule
from lingtext.extraction.dataset import Dataset
from lingtext.heads import NetworkHead
from lingtext.heads.flax_heads import Softmax
from lingtext.training.choices import Choices

# Training counts as diverged once a batch's mean loss is above this.
LOSS_LIMIT = 1e6
# The most that `train.adapt` multiplies the rate by, and the most epochs by which it puts off early stopping.
_MOST_RATE_FACTOR, _MOST_SURE_EPOCHS = 3, 8


class Pace(NamedTuple):
    """The settings that are adapted to the number of training rows."""

    batch_size: int
    rate: np.float32
    epsilon: np.float32  # AdaGrad's
    sure_epochs: int  # the earliest epoch that may be kept as the best; early stopping counts from it


def pace_for(train: TrainSettings, rows: int) -> Pace:
    """Applies `train.min_steps` and `train.adapt` to a training split of this many rows."""
    batch_size = min(train.batch_size, max(1, rows // train.min_steps)) if train.min_steps else train.batch_size
    shrunk = train.batch_size / batch_size if train.adapt else 1
    # A row's gradient grows as the batch shrinks, since the loss is a mean. Epsilon must grow too, or AdaGrad would
    # take a full step on the tiny gradient of every wrong class. With few rows each weight is updated seldom, so the
    # rate is raised, and dev is too small to trust, so early stopping is put off.
    rate, epsilon = train.learning_rate * min(shrunk**0.5, _MOST_RATE_FACTOR), train.adagrad_epsilon * shrunk**2
    return Pace(batch_size, np.float32(rate), np.float32(epsilon), min(int(shrunk), _MOST_SURE_EPOCHS))


class Epochs:
    """A Flax head's rows, pace and progress on one data set. It needs no JAX, and a subclass plans the `schedule`.

    Args:
        settings: The run's settings.
        head: Sets the layers and the loss.
        data: The training split, and perhaps dev.
        choices: What an earlier training chose on dev, for data that has none.
        units: In regression, the mean and the spread that standardise the labels. The default is those of train.
    """

    schedule: Schedule

    def __init__(
        self,
        settings: Settings,
        head: NetworkHead,
        data: Dataset,
        choices: Choices | None = None,
        units: tuple[float, float] | None = None,
    ) -> None:
        self.settings, self.head, self.data, self.choices = settings, head, data, choices
        self.train, gold = head.training(settings.train), data.splits["train"].labels
        self.blocks = tuple(head.blocks_among(data.blocks, settings.model))
        self.splits = {name: features.only(self.blocks) for name, features in data.splits.items()}
        self.pace = pace_for(self.train, len(gold))
        # In the multilabel task there is no loss for probabilities but the cross-entropy, which needs no change.
        is_single, probabilities = settings.task == Task.CLASSIFICATION, data.probabilities.get("train")
        if probabilities is not None and (is_single or isinstance(head, Softmax)):
            self.splits["train"] = self.splits["train"]._replace(labels=probabilities)
        if not units and settings.task == Task.REGRESSION:
            units = gold.mean(dtype=np.float64), gold.std(dtype=np.float64) or 1
        self.mean, self.spread = map(np.float32, units or (0, 1))

        # For each candidate, the map from the network's raw outputs to its logits or values, before any fit on dev.
        count, favour = len(head.candidates), favour_of(settings, gold, data.labels)
        plain = (Calibration(count, i, float(self.spread), [float(self.mean)]) for i in range(count))
        self._candidates = [calibration.favouring(favour) for calibration in plain]
        self.history: History = []
        self.best_on_dev: np.ndarray | None = None  # the best epoch's outputs, if this process has scored it
        self.seconds_for_input = 0.0  # how long the steps waited for batches

    @property
    def most_epochs(self) -> int:
        """The number of epochs that are trained, unless early stopping ends them sooner."""
        if self.choices:
            return self.choices.epochs
        # After `decay_epochs` the learning rate is 0. A limit of 0 means that there is none.
        limits = self.train.max_epochs, self.train.decay_epochs, self.train.max_examples / self.schedule.examples
        return math.ceil(min(filter(None, limits)))

    @property
    def is_done(self) -> bool:
        since_best = len(self.history) - best_epoch(self.history)["epoch"] if self.history else 0
        return len(self.history) >= self.most_epochs or since_best >= (self.train.patience or math.inf)

    def check_finite(self, state: Mapping[str, Any], outputs: np.ndarray | None = None) -> None:
        """Raises a UserError if the loss has diverged, or if any of the network's `outputs` is not finite."""
        if state["diverged"] or (outputs is not None and not np.isfinite(outputs).all()):
            step, rate = int(state["diverged"] or state["step"]), self.train.learning_rate
            raise UserError(f"Training diverged at step {step}. Try a learning_rate lower than {rate:g}.")

    def end_epoch(self, state: Mapping[str, Any], outputs: np.ndarray | None, seconds: float) -> None:
        """Adds an epoch to the history, given its raw `outputs` on dev. Without dev, the latest epoch is the best.

        `state` has the "step", the epoch's summed "loss", and the step at which the loss "diverged", or 0.
        """
        self.check_finite(state, outputs)
        scores, calibration = ({}, self._without_dev()) if outputs is None else self.score_dev(outputs)
        dev, is_best = {name: scores[name] for name in METRICS[self.settings.task] if scores}, True
        if dev and len(self.history) >= self.pace.sure_epochs:
            metric, to_beat = metric_of(self.settings), best_epoch(self.history)["dev"]
            is_best = higher_is_better(dev[metric], metric) > higher_is_better(to_beat[metric], metric)
        if is_best and outputs is not None:
            self.best_on_dev = calibration(outputs)
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "step": int(state["step"]),
                "loss": float(state["loss"]) / self.schedule.steps_per_epoch,
                "dev": dev,
                "best": is_best,
                "seconds": seconds,
                "reading": dataclasses.asdict(calibration),
            }
        )

    def score_dev(self, outputs: np.ndarray) -> tuple[Scores, Calibration]:
        """Returns the scores and the fitted calibration of the candidate that does best on dev."""
        gold, labels, metric = self.splits["dev"].labels, self.data.labels_of("dev"), metric_of(self.settings)

        def scores(candidate: Calibration) -> Scores:
            return score_outputs(
                gold, candidate.margins(outputs), labels, self.settings.task, self.settings.data.none_label
            )

        best = max(self._candidates, key=lambda candidate: higher_is_better(scores(candidate)[metric], metric))
        best = best.fitted((outputs, gold), labels, self.settings)
        return scores(best), best

    def _without_dev(self) -> Calibration:
        """Returns the calibration of the candidate that `choices` name, or else of the middle one."""
        if not self.choices:
            return self._candidates[len(self._candidates) // 2]
        chosen = self._candidates[self.head.candidates.index(self.choices.chosen)]
        # In regression, the scale and the shift must stay those of this training's labels.
        is_regression = self.settings.task == Task.REGRESSION
        return chosen if is_regression else dataclasses.replace(chosen, **self.choices.calibration)

"""One Flax head in training: its network and objective, its batches, and how it has scored on dev so far."""

import dataclasses
import logging
import math
from pathlib import Path

import jax
import numpy as np

from lingtext.core import hosts
from lingtext.core.blocks import padded_length
from lingtext.core.clock import Clock
from lingtext.core.errors import UserError
from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.metrics import METRICS, Scores, higher_is_better, metric_of, score_outputs
from lingtext.evaluation.results import History, best_epoch
from lingtext.extraction.batches import Schedule
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.flax_heads import Softmax
from lingtext.heads.ranking import Ranking
from lingtext.models.devices import Devices
from lingtext.models.network import split
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart
from lingtext.training.objective import build_network, objective_of
from lingtext.training.rates import pace_for
from lingtext.training.steps import Steps, TrainState
from lingtext.workdir.checkpoints import UnfinishedEpoch, latest_readable

log = logging.getLogger(__name__)

# A batch of dev has about this many tokens, or pieces for an encoder, on each device, or else as many rows as train's.
_TOKENS_IN_DEV_BATCH, _PIECES_IN_DEV_BATCH = 4096, 1024


class Learner:
    """A Flax head on one data set. A `Bundle` runs its steps, and `loop.fit` trains it.

    Args:
        settings: The run's settings.
        head: Sets the layers and the loss.
        data: The training split, and perhaps dev.
        clock: Collects the time that is spent.
        ranking: The columns to keep, if not all.
        start: A trained model to start from.
        choices: What an earlier training chose on dev, for data that has none.
        across_hosts: Whether to train on the devices of all the job's hosts.
        scaled_as: The split whose statistics scale the columns. The default is train.
    """

    def __init__(
        self,
        settings: Settings,
        head: NetworkHead,
        data: Dataset,
        clock: Clock,
        ranking: Ranking | None = None,
        start: WarmStart | None = None,
        choices: Choices | None = None,
        across_hosts: bool = False,
        scaled_as: Features | None = None,
    ) -> None:
        self.settings, self.head, self.data, self.clock, self.choices = settings, head, data, clock, choices
        self.train = head.training(settings.train)
        self.devices = Devices(self.train.devices, clock, across_hosts)
        pretrained = data.tables | (start.encoders if start else {})
        network = build_network(settings, head, data, scaled_as or data.splits["train"], ranking, pretrained)
        structure, self.starting_weights = split(network)
        self.blocks = network.blocks
        self.splits = {name: features.only(self.blocks) for name, features in data.splits.items()}
        self.pace = pace_for(self.train, len(self.splits["train"].labels))
        self.objective = objective_of(settings, head, network, self.splits["train"], data.labels, self.pace)
        if start:
            self.starting_weights = start.network_weights(self.starting_weights, len(head.candidates))
            if settings.task == Task.REGRESSION and start.keeps_units:
                units = start.network.calibration
                self.objective |= {"mean": np.float32(units.shift[0]), "spread": np.float32(units.scale)}
        # In the multilabel task there is no loss for probabilities but the cross-entropy, which needs no change.
        is_single, probabilities = settings.task == Task.CLASSIFICATION, data.probabilities.get("train")
        if probabilities is not None and (is_single or isinstance(head, Softmax)):
            self.splits["train"] = self.splits["train"]._replace(labels=probabilities)
        is_soft = probabilities is not None and is_single
        self.steps = Steps(structure, head, self.train, self.devices, settings.task, is_soft)
        self.use_rows(None)
        self.dev_schedule = self._schedule_dev(self.splits["dev"]) if "dev" in self.splits else None

        # For each candidate, the map from the network's raw outputs to its logits or values, before any fit on dev.
        count, favour = len(head.candidates), favour_of(settings, data.splits["train"].labels, data.labels)
        spread, mean = float(self.objective.get("spread", 1)), float(self.objective.get("mean", 0))
        self._candidates = [Calibration(count, i, spread, [mean]).favouring(favour) for i in range(count)]
        self.history: History = []
        self.first_step = 0  # the step that training resumes after
        self.unfinished: UnfinishedEpoch | None = None  # set if it resumes in the middle of an epoch
        self.best_on_dev: np.ndarray | None = None  # the best epoch's outputs, if this process has scored it
        self.seconds_for_input = 0.0  # how long the devices were idle, waiting for batches

    def use_rows(self, rows: np.ndarray | None) -> None:
        """Sets the training rows that an epoch goes through. None means all of them."""
        train, features, devices = self.train, self.splits["train"], self.devices
        sizes = self.pace.batch_size, train.steps_per_call, devices.count
        options = devices.host, train.window_mb * 1e6, devices.skip_padding
        self.schedule = Schedule(features, *sizes, self.settings.seed, rows, *options)
        self.objective["rates"]["steps_per_epoch"] = np.float32(self.schedule.steps_per_epoch)

    def _schedule_dev(self, dev: Features) -> Schedule:
        devices, budget = self.devices, _PIECES_IN_DEV_BATCH if dev.pieces else _TOKENS_IN_DEV_BATCH
        rows = max(self.pace.batch_size, int(budget // padded_length(np.quantile(dev.spans(), 0.9), 4)) * devices.count)
        return Schedule(dev, rows, 1, devices.count, 0, None, devices.host, self.train.window_mb * 1e6, True)

    def initial_state(self) -> TrainState:
        """Returns the training state at step 0, as NumPy arrays. It holds `starting_weights` itself, and no copy."""
        return self.steps.initial_state(self.starting_weights, self.objective, self.settings.seed)

    def resume(self, checkpoints: Path) -> TrainState:
        """Returns the state at the latest checkpoint, or at step 0 if there is none, and restores the history."""
        self.first_step, self.history, self.unfinished, state = latest_readable(checkpoints, self.initial_state())
        hosts.agree_on("the step to resume at", self.first_step)
        if self.first_step:
            log.info("Resuming after step %d.", self.first_step)
        # Only the shapes of the starting weights are needed from here on, and a table may take gigabytes.
        self.starting_weights = jax.tree.map(np.empty_like, self.starting_weights)
        return state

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

    def check_finite(self, state: TrainState, outputs: np.ndarray | None = None) -> None:
        """Raises a UserError if the loss has diverged, or if any of the network's `outputs` is not finite."""
        if state["diverged"] or (outputs is not None and not np.isfinite(outputs).all()):
            step, rate = int(state["diverged"] or state["step"]), self.train.learning_rate
            raise UserError(f"Training diverged at step {step}. Try a learning_rate lower than {rate:g}.")

    def end_epoch(self, state: TrainState, outputs: np.ndarray | None, seconds: float) -> None:
        """Adds an epoch to the history, given its raw `outputs` on dev. Without dev, the latest epoch is the best."""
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
        self.unfinished = None

    def within_epoch(self, state: TrainState, calls: int, seconds: float) -> UnfinishedEpoch:
        """Returns what a checkpoint records of an epoch that has had this many calls so far."""
        self.check_finite(state)
        calibration = self.history[-1]["reading"] if self.history else dataclasses.asdict(self._candidates[0])
        return {"step": int(state["step"]), "calls": calls, "seconds": seconds, "reading": calibration}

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

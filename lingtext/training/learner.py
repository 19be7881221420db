"""One Flax head in training with JAX: its network and objective, its batches, and its checkpoints."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lingtext.core import hosts
from lingtext.core.blocks import padded_length
from lingtext.core.clock import Clock
from lingtext.core.settings import Settings, Task
from lingtext.extraction.batches import Schedule
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.models.devices import Devices
from lingtext.models.network import split
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart
from lingtext.training.epochs import Epochs
from lingtext.training.objective import build_network, objective_of
from lingtext.training.steps import Steps, TrainState
from lingtext.workdir.checkpoints import UnfinishedEpoch, latest_readable

log = logging.getLogger(__name__)

# A batch of dev has about this many tokens, or pieces for an encoder, on each device, or else as many rows as train's.
_TOKENS_IN_DEV_BATCH, _PIECES_IN_DEV_BATCH = 4096, 1024


class Learner(Epochs):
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
        old = start.network.calibration if start and start.keeps_units and settings.task == Task.REGRESSION else None
        super().__init__(settings, head, data, choices, (old.shift[0], old.scale) if old else None)
        self.clock, self.devices = clock, Devices(self.train.devices, clock, across_hosts)
        pretrained = data.tables | (start.encoders if start else {})
        network = build_network(settings, head, data, scaled_as or data.splits["train"], ranking, pretrained)
        structure, self.starting_weights = split(network)
        self.objective = objective_of(settings, head, network, data.splits["train"], data.labels, self.pace)
        if settings.task == Task.REGRESSION:
            self.objective |= {"mean": self.mean, "spread": self.spread}
        if start:
            self.starting_weights = start.network_weights(self.starting_weights, len(head.candidates))
        is_soft = settings.task == Task.CLASSIFICATION and "train" in data.probabilities
        self.steps = Steps(structure, head, self.train, self.devices, settings.task, is_soft)
        self.use_rows(None)
        self.dev_schedule = self._schedule_dev(self.splits["dev"]) if "dev" in self.splits else None
        self.first_step = 0  # the step that training resumes after
        self.unfinished: UnfinishedEpoch | None = None  # set if it resumes in the middle of an epoch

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

    def end_epoch(self, state: Mapping[str, Any], outputs: np.ndarray | None, seconds: float) -> None:
        super().end_epoch(state, outputs, seconds)
        self.unfinished = None

    def within_epoch(self, state: TrainState, calls: int, seconds: float) -> UnfinishedEpoch:
        """Returns what a checkpoint records of an epoch that has had this many calls so far."""
        self.check_finite(state)
        calibration = self.history[-1]["reading"] if self.history else dataclasses.asdict(self._candidates[0])
        return {"step": int(state["step"]), "calls": calls, "seconds": seconds, "reading": calibration}

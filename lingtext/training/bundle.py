"""Trains a bundle: several networks of one shape, as one program under `vmap`.

Each member has its own seed, batches, hyperparameters and early stopping, and ends as it would have alone. It leaves
the checkpoints of an ordinary run, so that a run can resume from a bundle, and a bundle from a run.
"""

import dataclasses
import functools
import logging
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from lingtext.core.errors import UserError
from lingtext.evaluation.results import History
from lingtext.models.compilation_cache import compilation_cache
from lingtext.models.devices import explaining_exhaustion
from lingtext.training.loop import Loop
from lingtext.training.resident import HeldOut, Scan, can_scan, widest
from lingtext.training.steps import TrainState
from lingtext.training.stopping import SaveTimer, deferred_signals
from lingtext.workdir.checkpoints import Checkpoints, latest_readable

log = logging.getLogger(__name__)

_Tree = TypeVar("_Tree")


def shape_of(loop: Loop) -> Hashable | None:
    """Returns a key that is equal for loops that can share a program, or None for a loop that must train alone."""
    if "dev" not in loop.splits or not can_scan(loop.schedule, loop.devices):
        return None
    leaves, nesting = jax.tree.flatten((loop.starting_weights, loop.objective))
    return loop.trainer.identity, nesting, tuple(map(np.shape, leaves)), Scan.of(loop.schedule, 0).rows.shape


class Bundle:
    """The compiled programs for loops with one `shape_of`, one device and the same data.

    Every array of a bundle's state has a first axis for the members.
    """

    def __init__(self, loops: Sequence[Loop]) -> None:
        self.loops, self._first = loops, loops[0]
        self._devices = self._first.devices
        self._train = self._devices.put(self._first.splits["train"])
        self._dev = HeldOut.of(self._first.splits["dev"], self._devices)

    def joined(self, states: Sequence[TrainState]) -> TrainState:
        """Returns the bundle's state on the device, from its members' states as NumPy arrays."""
        return self._devices.put(jax.tree.map(lambda *arrays: np.stack(arrays), *states))

    @compilation_cache()
    def train_epoch(self, states: TrainState, epochs: Sequence[int]) -> TrainState:
        """Trains each member for the epoch with its number in `epochs`, and reuses the memory of `states`."""
        scans = [Scan.of(loop.schedule, epoch) for loop, epoch in zip(self.loops, epochs, strict=True)]
        trainer, shape = self._first.trainer, widest([scan.shape for scan in scans])
        together = jax.vmap(functools.partial(trainer.scanned, shape), (0, 0, None))
        run = self._devices.compile(together, ("bundle", trainer.identity, shape), rows_axis=2, donate=True)
        states = {**states, "loss": self._devices.put(np.zeros(len(scans), np.float32))}
        return jax.block_until_ready(run(states, np.stack([scan.rows for scan in scans]), self._train))

    @compilation_cache()
    def dev_outputs(self, states: TrainState) -> np.ndarray:
        """Returns each member's raw outputs on dev, float32 [members, texts, outputs]."""
        predictor, weights = self._first.predictor, states["weights"]
        if self._dev is None:
            return np.stack([predictor(_member(weights, i), self._first.splits["dev"]) for i in range(len(self.loops))])
        rows, shape = self._dev.scan
        together = jax.vmap(functools.partial(predictor.scanned, shape), (0, None, None))
        run = self._devices.compile(together, ("bundle", predictor.structure, shape), rows_axis=1)
        return self._dev.in_order(run(weights, rows, self._dev.features))


@jax.jit
def _member(tree: _Tree, number: int) -> _Tree:
    return jax.tree.map(lambda array: array[number], tree)


@dataclasses.dataclass
class _Member:
    """How far one member has come. Saving takes longer than an epoch, so its best state waits on the device."""

    loop: Loop
    checkpoints: Path
    saved_step: int
    history: History
    unsaved_best: tuple[TrainState, History] | None = None
    failure: UserError | None = None

    @property
    def is_training(self) -> bool:
        return not (self.failure or self.loop.is_done(self.history))

    def end_epoch(self, state: TrainState, outputs: np.ndarray, seconds: float, saves: bool) -> None:
        try:
            self.loop.check_finite(state)
            self.history.append(self.loop.record(state, self.history, outputs, seconds))
            if self.history[-1]["best"]:
                self.unsaved_best = state, list(self.history)
            if saves or not self.is_training:
                self._save(state)
        except UserError as error:
            self.failure = error

    def _save(self, state: TrainState) -> None:
        with Checkpoints(self.checkpoints, self.saved_step) as checkpoints:
            if self.unsaved_best and not self.history[-1]["best"]:
                checkpoints.save(*self.unsaved_best)
            checkpoints.save(state, self.history)
        self.saved_step, self.unsaved_best = self.history[-1]["step"], None


@explaining_exhaustion("Lower sweep.bundle, which is how many trials train together.")
def fit_together(loops: Sequence[Loop], checkpoints: Sequence[Path]) -> dict[Path, UserError]:
    """Trains on from each loop's folder of checkpoints, and returns the errors of those that failed, by that folder.

    A loop that was stopped within an epoch is left for an ordinary run, since the members start each epoch together.
    """
    members, starts = [], []
    for loop, folder in zip(loops, checkpoints, strict=True):
        step, history, unfinished, state = latest_readable(folder, loop.initial_state())
        if not unfinished and not loop.is_done(history):
            members.append(_Member(loop, folder, step, history))
            starts.append(state)
    if not members:
        return {}
    log.info("Training a bundle of %d on %s.", len(members), loops[0].devices.describe())
    bundle = Bundle([member.loop for member in members])
    states, clock = bundle.joined(starts), members[0].loop.clock
    del starts
    with deferred_signals() as signals:
        timer = SaveTimer(signals, loops[0].train.save_minutes)
        # A member that has ended stays in the program, unheeded, since a smaller bundle would be compiled anew.
        while training := [number for number, member in enumerate(members) if member.is_training]:
            started = time.perf_counter() - clock.seconds["compile"]
            states = bundle.train_epoch(states, [len(member.history) for member in members])
            seconds = (time.perf_counter() - clock.seconds["compile"] - started) / len(members)
            outputs, saves = bundle.dev_outputs(states), timer.is_due(0)
            for number in training:
                members[number].end_epoch(_member(states, number), outputs[number], seconds, saves)
            if saves:
                timer.saved()
    return {member.checkpoints: member.failure for member in members if member.failure}

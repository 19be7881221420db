"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from lingtext.core import hosts
from lingtext.core.blocks import Weights
from lingtext.core.clock import Clock
from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.metrics import METRICS, Scores, higher_is_better, metric_of, score_outputs
from lingtext.evaluation.results import EpochRecord, History, best_epoch
from lingtext.extraction.batches import Schedule
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.feeds import FEEDS
from lingtext.extraction.flat_files import release
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.inference.forward import ForwardPass
from lingtext.inference.networks import flax_network
from lingtext.models.compilation_cache import compilation_cache
from lingtext.models.devices import Devices, explaining_exhaustion
from lingtext.models.network import split
from lingtext.training.choices import Choices
from lingtext.training.continuing import WarmStart
from lingtext.training.curves import curves
from lingtext.training.in_flight import InFlightLimit
from lingtext.training.objective import build_network, objective_of, starting_values
from lingtext.training.rates import pace_for
from lingtext.training.resident import HeldOut, Scan, can_scan
from lingtext.training.steps import Predictor, Trainer, TrainState
from lingtext.training.stopping import SaveTimer, deferred_signals
from lingtext.workdir.checkpoints import Checkpoints, Progress, UnfinishedEpoch, latest_readable, weights_at
from lingtext.workdir.folder import HeadFolder

log = logging.getLogger(__name__)

_CALLS_TO_PROFILE = 20
# A longer epoch is cut into several scans, since a run can save and stop only between two of them.
_MOST_STEPS_IN_SCAN = 4000
_LESS_MEMORY = (
    "Lower train.batch_size. If that does not help, the model is too large, or with train.feed=resident the data."
)

# Runs after each call of the compiled step, with the state and the number of calls so far in the epoch.
AfterCall = Callable[[TrainState, int], None]


class Loop:
    """Trains one Flax head on one data set. It holds the network, the compiled steps and the feed of batches."""

    def __init__(
        self,
        settings: Settings,
        head: NetworkHead,
        data: Dataset,
        clock: Clock,
        ranking: Ranking | None = None,
        across_hosts: bool = False,
        scaled_as: Features | None = None,
    ) -> None:
        """Builds the network. Columns are scaled by their statistics in `scaled_as`, which defaults to train."""
        self.settings, self.head, self.data, self.clock = settings, head, data, clock
        self.train = head.training(settings.train)
        self.devices = Devices(self.train.devices, clock, across_hosts)
        self.seconds_for_input = 0.0  # spent waiting for batches, in waits that left the device idle
        start = starting_values(settings, head, data, scaled_as or data.splits["train"], ranking)
        network = build_network(settings, head, data.blocks, len(data.labels), start)
        self.structure, self.starting_weights = split(network)
        self.blocks = network.blocks
        self.splits = {name: features.only(self.blocks) for name, features in data.splits.items()}
        self.objective = objective_of(settings, head, network, self.splits["train"], data.labels)
        if data.targets is not None:
            self.splits["train"] = self.splits["train"]._replace(labels=data.targets)
        self.trainer = Trainer(
            self.structure, head, self.train, self.devices, settings.task, soft_labels=data.targets is not None
        )
        self.predictor = Predictor(self.structure, self.devices)
        self.use_rows(None)
        self.best_on_dev: np.ndarray | None = None  # the best epoch's outputs, if this process has scored it
        self.choices: Choices | None = None  # without dev, these may settle the epochs and the calibration
        self._favour = favour_of(settings, data.splits["train"].labels, data.labels)
        self._epoch_began = 0.0  # the clock's training seconds at the start of the current epoch

    @explaining_exhaustion("Set train.feed to direct, which does not keep the data there.")
    def use_rows(self, rows: np.ndarray | None) -> None:
        """Sets the training rows that an epoch goes through. None means all of them."""
        train, features = self.train, self.splits["train"]
        self.pace = pace_for(train, len(features.labels))
        self.objective["rates"]["rate"], self.objective["epsilon"] = self.pace.rate, self.pace.epsilon
        sizes = self.pace.batch_size, train.steps_per_call, self.devices.count
        options = self.devices.host, train.window_mb * 1e6, self.devices.skip_padding
        self.schedule = Schedule(features, *sizes, self.settings.seed, rows, *options)
        self.objective["rates"]["steps_per_epoch"] = np.float32(self.schedule.steps_per_epoch)
        with self.clock("start_feed"):
            self._scans = train.feed == "resident" and can_scan(self.schedule, self.devices)
            if self._scans:
                self._resident = self.devices.put(features)
            else:
                self.feed = FEEDS[train.feed](self.schedule)

    @functools.cached_property
    def _resident_dev(self) -> HeldOut | None:
        return HeldOut.of(self.splits["dev"], self.devices) if self._scans else None

    def start_from(self, start: WarmStart) -> None:
        self.starting_weights = start.network_weights(self.starting_weights, len(self.head.candidates))
        if self.settings.task == Task.REGRESSION and start.keeps_units:
            calibration = start.network.calibration
            self.objective |= {"mean": np.float32(calibration.shift[0]), "spread": np.float32(calibration.scale)}

    def initial_state(self, weights: Weights | None = None) -> TrainState:
        """Returns the training state at step 0, as NumPy arrays."""
        return self.trainer.initial_state(weights or self.starting_weights, self.objective, self.settings.seed)

    @explaining_exhaustion(_LESS_MEMORY)
    def fit(self, folder: HeadFolder) -> tuple[ForwardPass, History]:
        """Trains on from the latest checkpoint, if there is one. Returns the best epoch's network, and the history."""
        step, history, unfinished, state = self._resume(folder.checkpoints)
        self.devices.announce(self.pace.batch_size, has_encoder=bool(self.splits["train"].pieces))
        with deferred_signals() as signals, Checkpoints(folder.checkpoints, step) as checkpoints:
            timer = SaveTimer(signals, self.train.save_minutes)
            state = self._train_and_save(state, history, unfinished, checkpoints, timer, folder.tensorboard)
            best, weights, last_step = best_epoch(history), state["weights"], int(state["step"])
            del state  # frees the optimizer's moments before another copy of the weights is read
            with self.clock("checkpoint"):
                checkpoints.wait()
                if best["step"] != last_step:
                    weights = weights_at(folder.checkpoints, best["step"], self.starting_weights)
        arrays = jax.tree.map(np.asarray, weights)
        return flax_network(arrays, self.blocks, self.settings.model, best["reading"]), history

    @explaining_exhaustion(_LESS_MEMORY)
    def fit_in_memory(self, weights: Weights) -> Weights:
        """Trains a copy of `weights` with no checkpoints or logs, and returns the last epoch's as NumPy arrays."""
        state = self.devices.put(self.initial_state(jax.tree.map(np.array, weights)))
        for trained in self._epochs(state, []):
            state = trained
        return jax.tree.map(np.array, state["weights"])

    def _resume(self, checkpoints: Path) -> Progress[TrainState]:
        """Returns the progress at the latest checkpoint, or at step 0, with its state on the devices."""
        restored = latest_readable(checkpoints, self.initial_state())
        hosts.agree_on("the step to resume at", restored.step)
        if restored.step:
            log.info("Resuming after step %d.", restored.step)
        # Only the shapes of the starting weights are needed from here on, and a table may take gigabytes.
        self.starting_weights = jax.tree.map(np.empty_like, self.starting_weights)
        return restored._replace(state=self.devices.put(restored.state))

    def _train_and_save(
        self,
        state: TrainState,
        history: History,
        unfinished: UnfinishedEpoch | None,
        checkpoints: Checkpoints,
        timer: SaveTimer,
        tensorboard: Path,
    ) -> TrainState:
        """Runs the epochs, saving after each one and whenever the timer says. Returns the last state."""
        last_profiled_call = (unfinished["calls"] if unfinished else 0) + _CALLS_TO_PROFILE

        def after_call(state: TrainState, calls: int) -> None:
            if calls == last_profiled_call:  # a scan passes over this call, and is profiled to the epoch's end
                jax.block_until_ready(state)
                profile.close()
            if calls < self.schedule.calls_per_epoch and timer.is_due(calls):
                self.check_finite(state)
                record = self._record_unfinished(state, history, calls)
                with self.clock("checkpoint"):
                    checkpoints.save(state, history, record)
                timer.saved()

        with curves(tensorboard, history, self.settings.log.tensorboard) as draw, contextlib.ExitStack() as profile:
            if self.settings.log.profile:
                profile.enter_context(jax.profiler.trace(tensorboard, create_perfetto_trace=True))
            epochs = self._epochs(state, history, unfinished, after_call)
            for state in epochs:
                self._log(history[-1])
                with self.clock("checkpoint"):
                    checkpoints.save(state, history)
                profile.close()
                draw(history[-1])
                timer.saved()
        return state

    def _epochs(
        self,
        state: TrainState,
        history: History,
        unfinished: UnfinishedEpoch | None = None,
        after_call: AfterCall | None = None,
    ) -> Iterator[TrainState]:
        """Trains until a stopping rule holds. After each epoch it appends to `history` and yields the state."""
        while not self.is_done(history):
            calls, seconds = (unfinished["calls"], unfinished["seconds"]) if unfinished else (0, 0)
            self._epoch_began, unfinished = self.clock.seconds["train"] - seconds, None
            state = self.train_epoch(state, len(history), calls, after_call)
            outputs = self.dev_outputs(state["weights"]) if "dev" in self.splits else None
            history.append(self.record(state, history, outputs, self.clock.seconds["train"] - self._epoch_began))
            yield state

    @compilation_cache()
    def train_epoch(
        self, state: TrainState, epoch: int, first: int = 0, after_call: AfterCall | None = None
    ) -> TrainState:
        """Trains one epoch, from its call number `first` on.

        Nothing is read back from the device until the end, so Python can prepare batches while the device works.
        """
        with self.clock("train"):
            if not first:
                state = {**state, "loss": self.devices.put(np.float32(0))}
            calls_and_states = (self._scanned if self._scans else self._fed)(state, epoch, first)
            with progress(f"Epoch {epoch + 1}", total=self.schedule.calls_per_epoch, initial=first, unit="call") as bar:
                for calls, state in calls_and_states:
                    bar.update(calls - first)
                    first = calls
                    if after_call:
                        after_call(state, calls)
            release(self.schedule.features)
            self.check_finite(state)
            return state

    def _fed(self, state: TrainState, epoch: int, first: int) -> Iterator[tuple[int, TrainState]]:
        """Dispatches one call after another, and yields the number of calls so far and the state after each."""
        asked, in_flight = time.perf_counter(), InFlightLimit()
        for calls, batches in enumerate(self.feed(epoch, first), first + 1):
            if state["step"].is_ready():
                self.seconds_for_input += time.perf_counter() - asked
            in_flight.make_room(state, batches)
            state = self.trainer.run(state, batches)
            yield calls, state
            asked = time.perf_counter()

    def _scanned(self, state: TrainState, epoch: int, first: int) -> Iterator[tuple[int, TrainState]]:
        """Does as `_fed`, but runs the calls as one program, which gathers its own batches."""
        total, size = self.schedule.calls_per_epoch, -(-_MOST_STEPS_IN_SCAN // self.schedule.steps_per_call)
        for start in range(first, total, size):
            rows, shape = Scan.of(self.schedule, epoch, slice(start, start + size))
            state = jax.block_until_ready(self.trainer.scan(shape)(state, rows, self._resident))
            yield min(start + size, total), state

    def is_done(self, history: History) -> bool:
        if self.choices:
            return len(history) >= self.choices.epochs
        train, since_best = self.train, len(history) - best_epoch(history)["epoch"] if history else 0
        has_seen_enough = len(history) * self.schedule.examples >= (train.max_examples or np.inf)
        epochs = min(train.max_epochs, train.decay_epochs or np.inf)  # after the decay, the learning rate is 0
        return len(history) >= epochs or since_best >= (train.patience or np.inf) or has_seen_enough

    def check_finite(self, state: TrainState) -> None:
        if step := int(jax.block_until_ready(state)["diverged"]):
            raise self._divergence(step)

    @property
    def _calibrations(self) -> list[Calibration]:
        """The uncalibrated mapping from raw outputs to each candidate's logits or values."""
        spread, mean = float(self.objective.get("spread", 1)), float(self.objective.get("mean", 0))
        count = len(self.head.candidates)
        return [Calibration(count, i, spread, [mean]).favouring(self._favour) for i in range(count)]

    @compilation_cache()
    def dev_outputs(self, weights: Weights) -> np.ndarray:
        """Returns the network's raw outputs on dev, float32 [texts, outputs]."""
        with self.clock("evaluate"):
            if (dev := self._resident_dev) is None:
                return self.predictor(weights, self.splits["dev"])
            return dev.in_order(self.predictor.scan(dev.scan.shape)(weights, dev.scan.rows, dev.features))

    def score_dev(self, state: TrainState, outputs: np.ndarray | None) -> tuple[Scores, Calibration, np.ndarray | None]:
        """Returns the scores, the calibration and the calibrated outputs of the candidate that does best on dev.

        Without dev there are no scores or outputs, and `choices` decide, or else the middle candidate is taken.
        """
        candidates = self._calibrations
        if outputs is None and self.choices:
            chosen = candidates[self.head.candidates.index(self.choices.chosen)]
            is_calibrated = self.settings.task != Task.REGRESSION  # there it holds the units of these rows' labels
            return {}, dataclasses.replace(chosen, **self.choices.calibration) if is_calibrated else chosen, None
        if outputs is None:
            return {}, candidates[len(candidates) // 2], None
        if not np.isfinite(outputs).all():
            raise self._divergence(int(state["step"]))
        gold, labels, metric = self.splits["dev"].labels, self.data.labels_of("dev"), metric_of(self.settings)

        def scores(candidate: Calibration) -> Scores:
            return score_outputs(gold, candidate.margins(outputs), labels, self.settings.task)

        best = max(candidates, key=lambda candidate: higher_is_better(scores(candidate)[metric], metric))
        best = best.fitted(outputs, gold, labels, self.settings)
        return scores(best), best, best(outputs)

    def record(self, state: TrainState, history: History, raw: np.ndarray | None, seconds: float) -> EpochRecord:
        """Scores the epoch that has just ended, from its `raw` outputs on dev. Without dev, the latest is the best."""
        (scores, calibration, outputs), metric = self.score_dev(state, raw), metric_of(self.settings)
        dev, is_best = {name: scores[name] for name in METRICS[self.settings.task] if scores}, True
        if len(history) >= self.pace.sure_epochs and dev:
            to_beat = best_epoch(history)["dev"][metric]
            is_best = higher_is_better(dev[metric], metric) > higher_is_better(to_beat, metric)
        if is_best:
            self.best_on_dev = outputs
        return {
            "epoch": len(history) + 1,
            "step": int(state["step"]),
            "loss": float(state["loss"]) / self.schedule.steps_per_epoch,
            "dev": dev,
            "best": is_best,
            "seconds": seconds,
            "reading": dataclasses.asdict(calibration),
        }

    def _record_unfinished(self, state: TrainState, history: History, calls: int) -> UnfinishedEpoch:
        calibration = history[-1]["reading"] if history else dataclasses.asdict(self._calibrations[0])
        seconds = self.clock.so_far("train") - self._epoch_began
        return {"step": int(state["step"]), "calls": calls, "seconds": seconds, "reading": calibration}

    def _log(self, record: EpochRecord) -> None:
        metric, verdict = metric_of(self.settings), ""
        if record["dev"]:
            is_first_to_count = record["epoch"] == self.pace.sure_epochs > 1
            note = " (the earliest that may be kept)" if is_first_to_count else " (best)"
            is_noted = record["best"] and record["epoch"] >= self.pace.sure_epochs
            verdict = f", dev {metric} {record['dev'][metric] or 0:.4f}{note if is_noted else ''}"
        log.info("Epoch %d: loss %.4f%s", record["epoch"], record["loss"], verdict)

    def _divergence(self, step: int) -> UserError:
        rate = self.train.learning_rate
        return UserError(f"Training diverged at step {step}. Try a learning_rate lower than {rate:g}.")

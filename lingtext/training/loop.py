"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.core.settings import Settings
from lingtext.evaluation.calibration import Reading
from lingtext.evaluation.metrics import METRICS, merit, metric_of, score_outputs
from lingtext.extraction.batches import Schedule
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.feeds import FEEDS
from lingtext.extraction.flat_files import release
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.inference.backend import Backend
from lingtext.inference.flax_model import FlaxModel
from lingtext.inference.workdir import HeadFolder
from lingtext.models.network import Weights, split
from lingtext.training import hosts
from lingtext.training.checkpoints import Checkpoints, History, best_epoch, latest_sound, weights_at
from lingtext.training.clock import Clock
from lingtext.training.continuing import Start
from lingtext.training.curves import curves
from lingtext.training.devices import Devices, cache_compilations
from lingtext.training.lead import Lead
from lingtext.training.objective import build_network, objective_of, starting_values
from lingtext.training.steps import Predictor, Trainer, TrainState
from lingtext.training.stopping import Pauses, deferred_signals

log = logging.getLogger(__name__)

_CALLS_TO_PROFILE = 20


class Loop:
    """A Flax head's network and its compiled steps, on one data set."""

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
        """Columns are scaled as on `scaled_as`, or else on train."""
        cache_compilations()
        self.settings, self.head, self.data, self.clock = settings, head, data, clock
        self.train = head.training(settings.train)
        self.devices = Devices(self.train.devices, clock, across_hosts)
        self.seconds_for_input = 0.0  # in waits for the feed by whose end the device had run out of work
        start = starting_values(settings, head, data, scaled_as or data.splits["train"], ranking)
        network = build_network(settings, head, data.blocks, len(data.labels), start)
        self.structure, self.starting_weights = split(network)
        self.blocks, self._entries = network.blocks, network.entries
        self.splits = {name: features.only(self.blocks) for name, features in data.splits.items()}
        self.objective = objective_of(settings, head, network, self.splits["train"], data.labels)
        if data.targets is not None:
            self.splits["train"] = self.splits["train"]._replace(labels=data.targets)
        self.trainer = Trainer(self.structure, head, self.train, self.devices)
        self.predictor = Predictor(self.structure, self.devices)
        self.use_rows(None)
        self.best_on_dev: np.ndarray | None = None  # the best epoch's outputs, if this process has scored it

    def use_rows(self, rows: np.ndarray | None) -> None:
        """Makes epochs of these training rows, or of all."""
        train, features = self.train, self.splits["train"]
        batch_size = min(train.batch_size, max(1, len(features.labels) // (train.min_steps or 1)))
        sizes = batch_size if train.min_steps else train.batch_size, train.steps_per_call, self.devices.count
        self.schedule = Schedule(features, *sizes, self.settings.seed, rows, self.devices.host, train.window_mb * 1e6)
        self.objective["rates"]["steps_per_epoch"] = np.float32(self.schedule.steps_per_epoch)
        with self.clock("start_feed"):
            self.feed = FEEDS[self.train.feed](self.schedule)

    def start_from(self, start: Start) -> None:
        self.starting_weights = start.network_weights(self.starting_weights, len(self.head.candidates))
        if "mean" in self.objective and start.keeps_units:
            reading = start.model.reading
            self.objective |= {"mean": np.float32(reading.shift[0]), "spread": np.float32(reading.scale)}

    def initial_state(self, weights: Weights | None = None) -> TrainState:
        """As NumPy arrays."""
        return self.trainer.initial_state(weights or self.starting_weights, self.objective, self.settings.seed)

    def fit(self, place: HeadFolder, backend: Backend) -> tuple[FlaxModel, History]:
        """Trains on from the latest checkpoint, if there is one. Returns the model that did best on dev."""
        clock, log_settings = self.clock, self.settings.log
        state = self.initial_state()
        step, history, unfinished, saved = latest_sound(place.checkpoints, state)
        hosts.agree_on("the step to resume at", step)
        with deferred_signals() as signals, Checkpoints(place.checkpoints, step) as checkpoints:
            # Shapes are all that is needed of these from here on, and a table may take gigabytes.
            self.starting_weights = jax.tree.map(np.empty_like, self.starting_weights)
            if step:
                log.info("Resuming after step %d.", step)
            state, history, pauses = (
                self.devices.put(saved or state),
                list(history),
                Pauses(signals, self.train.save_minutes),
            )
            del saved

            def pause(state: TrainState, calls: int) -> None:
                if calls - first == _CALLS_TO_PROFILE:
                    jax.block_until_ready(state)
                    profile.close()
                if calls < self.schedule.calls_per_epoch and pauses.is_due(calls):
                    self._check_finite(state)
                    reading = history[-1]["reading"] if history else dataclasses.asdict(self._readings[0])
                    seconds = clock.so_far("train") - before
                    record = {"step": int(state["step"]), "calls": calls, "seconds": seconds, "reading": reading}
                    with clock("checkpoint"):
                        checkpoints.save(state, history, record)
                    pauses.saved()

            with (
                curves(place.tensorboard, history, log_settings.tensorboard) as draw,
                contextlib.ExitStack() as profile,
            ):
                if log_settings.profile:
                    profile.enter_context(jax.profiler.trace(place.tensorboard, create_perfetto_trace=True))
                while not self._is_done(history):
                    first, earlier = (unfinished["calls"], unfinished["seconds"]) if unfinished else (0, 0)
                    before, unfinished = clock.seconds["train"] - earlier, None
                    state = self.train_epoch(state, len(history), first, pause)
                    history.append(self._record(state, history, clock.seconds["train"] - before))
                    with clock("checkpoint"):
                        checkpoints.save(state, history)
                    profile.close()
                    draw(history[-1])
                    pauses.saved()

            best, weights = best_epoch(history), state["weights"]
            with clock("checkpoint"):
                is_latest = best["step"] == int(state["step"])
                del state
                checkpoints.wait()
                if not is_latest:
                    weights = self.devices.put(weights_at(place.checkpoints, best["step"], self.starting_weights))
        arrays, compiled = jax.tree.map(np.asarray, weights), functools.partial(self.predictor, weights)
        reading = Reading(**best["reading"])
        return FlaxModel(self.blocks, self._entries, arrays, reading, best["step"], backend, lambda: compiled), history

    def train_epoch(
        self, state: TrainState, epoch: int, first: int = 0, after_call: Callable[[TrainState, int], None] | None = None
    ) -> TrainState:
        """From the call `first` on. Nothing is read back until the end, so Python can stay ahead of the device."""
        with self.clock("train"):
            state = state if first else state | {"loss": self.devices.put(np.float32(0))}
            total, asked, lead = self.schedule.calls_per_epoch, time.perf_counter(), Lead()
            bar = progress(f"Epoch {epoch + 1}", self.feed(epoch, first), total=total, initial=first, unit="call")
            for calls, batches in enumerate(bar, first + 1):
                if state["step"].is_ready():
                    self.seconds_for_input += time.perf_counter() - asked
                lead.make_room(state, batches)
                state = self.trainer.run(state, batches)
                if after_call:
                    after_call(state, calls)
                asked = time.perf_counter()
            release(self.schedule.features)
            self._check_finite(state)
            return state

    def _is_done(self, history: History) -> bool:
        train, since_best = self.train, len(history) - best_epoch(history)["epoch"] if history else 0
        has_seen_enough = len(history) * self.schedule.examples >= (train.max_examples or np.inf)
        epochs = min(train.max_epochs, train.decay_epochs or np.inf)  # after which the rate would be 0
        return len(history) >= epochs or since_best >= (train.patience or np.inf) or has_seen_enough

    def _check_finite(self, state: TrainState) -> None:
        if step := int(jax.block_until_ready(state)["diverged"]):
            raise self._divergence(step)

    @property
    def _readings(self) -> list[Reading]:
        """For each candidate, before calibration."""
        spread, mean = float(self.objective.get("spread", 1)), float(self.objective.get("mean", 0))
        return [Reading(len(self.head.candidates), i, spread, [mean]) for i in range(len(self.head.candidates))]

    def score_dev(self, state: TrainState) -> tuple[dict[str, Any], Reading, np.ndarray | None]:
        """The scores and outputs of the candidate that does best on dev. Without dev, only the middle candidate."""
        readings = self._readings
        if "dev" not in self.splits:
            return {}, readings[len(readings) // 2], None
        with self.clock("evaluate"):
            outputs = self.predictor(state["weights"], self.splits["dev"])
        if not np.isfinite(outputs).all():
            raise self._divergence(int(state["step"]))
        gold, labels = self.splits["dev"].labels, self.data.labels_of("dev")
        best = max(
            readings, key=lambda each: merit(score_outputs(gold, each(outputs), labels), metric_of(self.settings))
        )
        best = best.fitted(outputs, gold, labels, self.settings)
        return score_outputs(gold, best(outputs), labels), best, best(outputs)

    def _record(self, state: TrainState, history: History, seconds: float) -> dict[str, Any]:
        """Scores the epoch just ended. Without dev, the latest is the best."""
        (scores, reading, outputs), metric = self.score_dev(state), metric_of(self.settings)
        dev = {name: scores[name] for name in METRICS[self.settings.task] if scores}
        is_best = not (history and dev) or merit(dev, metric) > merit(best_epoch(history)["dev"], metric)
        self.best_on_dev = outputs if is_best else self.best_on_dev
        epoch, loss = len(history) + 1, float(state["loss"]) / self.schedule.steps_per_epoch
        verdict = f", dev {metric} {dev[metric] or 0:.4f}{' (best)' * is_best}" if dev else ""
        log.info("Epoch %d: loss %.4f%s", epoch, loss, verdict)
        record = {"epoch": epoch, "step": int(state["step"]), "loss": loss, "dev": dev, "best": is_best}
        return record | {"seconds": seconds, "reading": dataclasses.asdict(reading)}

    def _divergence(self, step: int) -> UserError:
        rate = self.train.learning_rate
        return UserError(f"Training diverged at step {step}. Try a learning_rate lower than {rate:g}.")

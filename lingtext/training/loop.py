"""The training loop."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lingtext.data.batches import Schedule
from lingtext.data.dataset import Dataset
from lingtext.data.feeds import FEEDS
from lingtext.errors import UserError
from lingtext.heads import NetworkHead
from lingtext.models.network import Weights, split
from lingtext.progress import progress
from lingtext.training.checkpoints import Checkpoints, History, best_epoch
from lingtext.training.clock import Clock
from lingtext.training.continuing import Start
from lingtext.training.devices import Devices, cache_compilations
from lingtext.training.inputs import Ranking
from lingtext.training.metrics import METRICS, merit, metric_of, score_outputs
from lingtext.training.networks import NetworkModel, build_network, objective_of, starting_values
from lingtext.training.reading import Reading
from lingtext.training.steps import Predictor, Trainer, TrainState

log = logging.getLogger(__name__)


class Loop:
    """A Flax head's network and its compiled steps, on one data set."""

    def __init__(
        self, config: ConfigDict, head: NetworkHead, data: Dataset, clock: Clock, ranking: Ranking | None = None
    ) -> None:
        cache_compilations()
        self.config, self.head, self.data, self.clock = config, head, data, clock
        self.train = head.training(config.train)
        self.devices = Devices(self.train.devices, clock)
        start = starting_values(config, head, data, ranking)
        network = build_network(config, head, data.blocks, len(data.labels), start)
        self.structure, self.starting_weights = split(network)
        self.blocks, self._entries = network.blocks, network.entries
        self.splits = {name: features.only(self.blocks) for name, features in data.splits.items()}
        self.objective = objective_of(config, head, network, self.splits["train"], data.labels)
        self.trainer = Trainer(self.structure, head, self.train, self.devices)
        self.predictor = Predictor(self.structure, self.devices)
        self.use_rows(None)

    def use_rows(self, rows: np.ndarray | None) -> None:
        """Makes epochs of these training rows, or of all."""
        sizes = self.train.batch_size, self.train.steps_per_call, self.devices.count
        self.schedule = Schedule(self.splits["train"], *sizes, self.config.seed, rows)
        with self.clock("start_feed"):
            self.feed = FEEDS[self.train.feed](self.schedule)

    def start_from(self, start: Start) -> None:
        self.starting_weights = start.network_weights(self.starting_weights, len(self.head.candidates))
        if "mean" in self.objective:  # the outputs must keep their units
            reading = start.model.reading
            self.objective |= {"mean": np.float32(reading.shift[0]), "spread": np.float32(reading.scale)}

    def initial_state(self, weights: Weights | None = None) -> TrainState:
        """As NumPy arrays."""
        return self.trainer.initial_state(weights or self.starting_weights, self.objective, self.config.seed)

    def fit(self, folder: Path, curves: Path) -> tuple[NetworkModel, History]:
        """Trains on from the latest checkpoint, if there is one. Returns the model that did best on dev."""
        train, clock = self.train, self.clock
        with Checkpoints(folder) as checkpoints:
            state, history = self.initial_state(), checkpoints.history()
            if history:
                log.info("Resuming after epoch %d.", len(history))
                state = checkpoints.latest_state(state)
            state = self.devices.put(state)

            with _curves(curves, history, self.config.log.tensorboard) as draw:
                while len(history) < train.max_epochs and _epochs_since_best(history) < (train.patience or np.inf):
                    before = clock.seconds["train"]
                    state = self.train_epoch(state, len(history))
                    history.append(self._record(state, history, clock.seconds["train"] - before))
                    with clock("checkpoint"):
                        checkpoints.save(state, history)
                    draw(history[-1])

            del state
            best = best_epoch(history)
            with clock("checkpoint"):
                checkpoints.wait()
                weights = self.devices.put(checkpoints.weights(best["step"], self.starting_weights))
        return NetworkModel(
            self.blocks, self._entries, self.predictor, weights, Reading(**best["reading"]), best["step"]
        ), history

    def train_epoch(self, state: TrainState, epoch: int) -> TrainState:
        """Nothing is read back until the end, so the device never waits for Python."""
        with self.clock("train"):
            state = state | {"loss": self.devices.put(np.float32(0))}
            calls = self.feed(epoch)
            for batches in progress(f"Epoch {epoch + 1}", calls, total=self.schedule.calls_per_epoch, unit="call"):
                state = self.trainer.run(state, batches)
            if jax.block_until_ready(state)["diverged"]:
                raise self._divergence(int(state["diverged"]))
            return state

    def score_dev(self, state: TrainState) -> tuple[dict[str, Any], Reading]:
        """The scores of the candidate that does best on dev. Without dev, no scores and the middle candidate."""
        count = len(self.head.candidates)
        spread, mean = float(self.objective.get("spread", 1)), float(self.objective.get("mean", 0))
        readings = [Reading(count, candidate, spread, [mean]) for candidate in range(count)]
        if "dev" not in self.splits:
            return {}, readings[count // 2]
        with self.clock("evaluate"):
            outputs = self.predictor(state["weights"], self.splits["dev"])
        if not np.isfinite(outputs).all():
            raise self._divergence(int(state["step"]))
        gold, labels = self.splits["dev"].labels, self.data.labels_of("dev")
        best = max(readings, key=lambda each: merit(score_outputs(gold, each(outputs), labels), metric_of(self.config)))
        best = best.fitted(outputs, gold, labels, self.config)
        return score_outputs(gold, best(outputs), labels), best

    def _record(self, state: TrainState, history: History, seconds: float) -> dict[str, Any]:
        """Scores the epoch just ended. Without dev, the latest is the best."""
        (scores, reading), metric = self.score_dev(state), metric_of(self.config)
        dev = {name: scores[name] for name in METRICS[self.config.task] if scores}
        is_best = not (history and dev) or merit(dev, metric) > merit(best_epoch(history)["dev"], metric)
        epoch, loss = len(history) + 1, float(state["loss"]) / self.schedule.steps_per_epoch
        verdict = f", dev {metric} {dev[metric] or 0:.4f}{' (best)' * is_best}" if dev else ""
        log.info("Epoch %d: loss %.4f%s", epoch, loss, verdict)
        record = {"epoch": epoch, "step": int(state["step"]), "loss": loss, "dev": dev, "best": is_best}
        return record | {"seconds": seconds, "reading": dataclasses.asdict(reading)}

    def _divergence(self, step: int) -> UserError:
        rate = self.train.learning_rate
        return UserError(f"Training diverged at step {step}. Try a learning_rate lower than {rate:g}.")


def _epochs_since_best(history: History) -> int:
    return len(history) - best_epoch(history)["epoch"] if history else 0


@contextlib.contextmanager
def _curves(folder: Path, history: History, wanted: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that adds an epoch to the TensorBoard curves."""
    if not wanted:
        yield lambda record: None
        return
    from tensorboardX import SummaryWriter

    # Redrawn from the history, so that an interrupted run leaves no gap and no second line.
    for old in folder.glob("events.*"):
        old.unlink()
    with SummaryWriter(str(folder), flush_secs=5) as writer:

        def draw(record: dict[str, Any]) -> None:
            writer.add_scalar("train/loss", record["loss"], record["step"])
            for metric, value in record["dev"].items():
                if value is not None:
                    writer.add_scalar(f"dev/{metric}", value, record["step"])

        for record in history:
            draw(record)
        yield draw

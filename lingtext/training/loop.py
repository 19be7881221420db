"""The training loop."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lingtext.data.batches import Schedule
from lingtext.data.feeds import FEEDS
from lingtext.data.store import Store
from lingtext.errors import UserError
from lingtext.models.network import Network, Weights, split
from lingtext.progress import progress
from lingtext.training.checkpoints import Checkpoints, History, best_epoch
from lingtext.training.clock import Clock
from lingtext.training.devices import Devices
from lingtext.training.metrics import METRICS, score
from lingtext.training.steps import Predictor, Trainer, TrainState
from lingtext.training.workdir import Workdir

log = logging.getLogger(__name__)


class Loop:
    """A network and its compiled steps, on one store."""

    def __init__(self, config: ConfigDict, store: Store, clock: Clock) -> None:
        self.config, self.store, self.clock = config, store, clock
        self.devices = Devices(config.train.devices, clock)
        network = Network(config, store.blocks, len(store.labels), store.starting_values())
        structure, self.starting_weights = split(network)
        self.splits = {name: features.only(network.blocks) for name, features in store.splits.items()}

        train = config.train
        self.schedule = Schedule(
            self.splits["train"], train.batch_size, train.steps_per_call, self.devices.count, config.seed
        )
        with clock("start_feed"):
            self.feed = FEEDS[train.feed](self.schedule)
        counts = np.bincount(self.splits["train"].labels)
        class_weights = counts.mean() / counts if train.class_weights == "balanced" else np.ones(len(counts))
        self.trainer = Trainer(structure, config, class_weights.astype(np.float32), self.devices)
        self.predictor = Predictor(structure, len(store.labels), self.devices)

    def fit(self, workdir: Workdir) -> tuple[Weights, History]:
        """Trains on from the latest checkpoint, if there is one. Returns the weights that did best on dev."""
        train, clock = self.config.train, self.clock
        with Checkpoints(workdir.checkpoints) as checkpoints:
            state, history = self.trainer.initial_state(self.starting_weights), checkpoints.history()
            if history:
                log.info("Resuming after epoch %d.", len(history))
                state = checkpoints.latest_state(state)
            state = self.devices.put(state)

            with _curves(workdir.tensorboard, history, self.config.log.tensorboard) as draw:
                while len(history) < train.max_epochs and _epochs_since_best(history) < (train.patience or np.inf):
                    before = clock.seconds["train"]
                    state = self.train_epoch(state, len(history))
                    history.append(self._record(state, history, clock.seconds["train"] - before))
                    with clock("checkpoint"):
                        checkpoints.save(state, history)
                    draw(history[-1])

            with clock("checkpoint"):
                checkpoints.wait()
                weights = checkpoints.weights(best_epoch(history)["step"], self.starting_weights)
        return self.devices.put(weights), history

    def train_epoch(self, state: TrainState, epoch: int) -> TrainState:
        """Nothing is read back until the end, so the device never waits for Python."""
        with self.clock("train"):
            state = state | {"loss": self.devices.put(np.float32(0))}
            calls = self.feed(epoch)
            for batches in progress(f"Epoch {epoch + 1}", calls, total=self.schedule.calls_per_epoch, unit="call"):
                state = self.trainer.run(state, batches)
            return jax.block_until_ready(state)

    def evaluate(self, weights: Weights, name: str) -> dict[str, Any] | None:
        """A split's scores, or None if the weights have overflowed."""
        with self.clock("evaluate"):
            logits = self.predictor.logits(weights, self.splits[name])
        if not np.isfinite(logits).all():
            return None
        return score(self.splits[name].labels, logits.argmax(axis=1), self.store.labels_of(name))

    def _record(self, state: TrainState, history: History, seconds: float) -> dict[str, Any]:
        """Scores the epoch just ended. Raises, before anything is saved, if it diverged."""
        train, step = self.config.train, int(state["step"])
        scores = None if state["diverged"] else self.evaluate(state["weights"], "dev")
        if scores is None:
            raise UserError(
                f"Training diverged at step {int(state['diverged']) or step}. "
                f"Try a train.learning_rate lower than {train.learning_rate:g}."
            )
        dev = {metric: scores[metric] for metric in METRICS}
        value = dev[train.metric] or 0.0
        is_best = not history or value > (best_epoch(history)["dev"][train.metric] or 0.0)
        epoch, loss = len(history) + 1, float(state["loss"]) / self.schedule.steps_per_epoch
        log.info("Epoch %d: loss %.4f, dev %s %.2f%s", epoch, loss, train.metric, 100 * value, " (best)" * is_best)
        return {"epoch": epoch, "step": step, "loss": loss, "dev": dev, "best": is_best, "seconds": seconds}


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

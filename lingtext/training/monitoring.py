"""Shows how training goes: a line in the log for each epoch, TensorBoard curves, and a profile."""

import contextlib
import logging
from pathlib import Path

from lingtext.evaluation.metrics import metric_of
from lingtext.evaluation.results import EpochRecord
from lingtext.training.epochs import Epochs

log = logging.getLogger(__name__)

_CALLS_TO_PROFILE = 20


class Monitor:
    """Reports on one learner, as its `log` settings ask, with any files in `folder`. It must be closed."""

    def __init__(self, learner: Epochs, folder: Path) -> None:
        self._metric, self._sure_epochs = metric_of(learner.settings), learner.pace.sure_epochs
        self._writer, self._profile, self._calls = None, contextlib.ExitStack(), 0
        if learner.settings.log.tensorboard:
            from tensorboardX import SummaryWriter

            # The curves are drawn again from the history, so that a resumed run leaves no gap and no second line.
            for old in folder.glob("events.*"):
                old.unlink()
            self._writer = SummaryWriter(str(folder), flush_secs=5)
            for record in learner.history:
                self._draw(record)
        if learner.settings.log.profile:
            import jax

            self._profile.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))

    def after_call(self, state: object) -> None:
        self._calls += 1
        if self._calls == _CALLS_TO_PROFILE:
            import jax

            jax.block_until_ready(state)
            self._profile.close()

    def after_epoch(self, record: EpochRecord) -> None:
        self._profile.close()
        self._draw(record)
        verdict = f", dev {self._metric} {record['dev'][self._metric] or 0:.4f}" if record["dev"] else ""
        if record["dev"] and record["best"] and record["epoch"] >= self._sure_epochs:
            verdict += " (the earliest that may be kept)" if record["epoch"] == self._sure_epochs > 1 else " (best)"
        log.info("Epoch %d: loss %.4f%s", record["epoch"], record["loss"], verdict)

    def close(self) -> None:
        self._profile.close()
        if self._writer:
            self._writer.close()

    def _draw(self, record: EpochRecord) -> None:
        values = {"train/loss": record["loss"]} | {f"dev/{metric}": value for metric, value in record["dev"].items()}
        for name, value in values.items():
            if self._writer and value is not None:
                self._writer.add_scalar(name, value, record["step"])

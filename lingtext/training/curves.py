"""TensorBoard curves."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from lingtext.evaluation.results import EpochRecord, History


@contextlib.contextmanager
def curves(folder: Path, history: History, wanted: bool) -> Iterator[Callable[[EpochRecord], None]]:
    """Yields a function that adds an epoch to the TensorBoard curves."""
    if not wanted:
        yield lambda record: None
        return
    from tensorboardX import SummaryWriter

    # Redrawn from the history, so that an interrupted run leaves no gap and no second line.
    for old in folder.glob("events.*"):
        old.unlink()
    with SummaryWriter(str(folder), flush_secs=5) as writer:

        def draw(record: EpochRecord) -> None:
            writer.add_scalar("train/loss", record["loss"], record["step"])
            for metric, value in record["dev"].items():
                if value is not None:
                    writer.add_scalar(f"dev/{metric}", value, record["step"])

        for record in history:
            draw(record)
        yield draw

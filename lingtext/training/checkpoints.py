"""All that knows about Orbax. A checkpoint holds the weights, the rest of the training state, and the history."""

import contextlib
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers as policies

from lingtext.core.errors import UserError
from lingtext.core.storage import read_json
from lingtext.training import hosts

log = logging.getLogger(__name__)

# One record per finished epoch: "epoch", "step", "loss", "dev" scores, "best" (so far) and "seconds".
History = list[dict[str, Any]]


def best_epoch(history: History) -> dict[str, Any]:
    return [record for record in history if record["best"]][-1]


class Progress(NamedTuple):
    """How far training had come at a checkpoint."""

    step: int = 0
    history: History = []
    unfinished: dict[str, Any] | None = None  # see `Checkpoints.save`
    state: dict[str, Any] = {}


def latest_sound(folder: Path, like: dict[str, Any]) -> Progress:
    """The latest checkpoint that can be read, and whose best epoch can too. `like` is a state, or only "weights"."""
    for step in sorted(_steps(folder), reverse=True):
        try:
            saved = _restore(folder, step, "history", ocp.JsonCheckpointHandler())
            state = {"weights": weights_at(folder, step, like["weights"])}
            if rest := {key: value for key, value in like.items() if key != "weights"}:
                state |= _restore_arrays(folder, step, "state", rest)
            if saved["epochs"] and (best := best_epoch(saved["epochs"])["step"]) != step:
                weights_at(folder, best, like["weights"])
            return Progress(step, saved["epochs"], saved["unfinished"], state)
        except UserError as error:
            log.warning("%s Falling back to before step %d.", error, step)
    return Progress()


def weights_at(folder: Path, step: int, like: dict[str, Any]) -> dict[str, Any]:
    if step not in _steps(folder):
        raise UserError(f"There is no checkpoint at step {step}. Those kept are at {_steps(folder)}.")
    if _lacks_records(folder, step):
        raise UserError(f"The checkpoint {folder / str(step)} cannot be read: its records are damaged.")
    return _restore_arrays(folder, step, "weights", like)


class Checkpoints:
    """Keeps the two latest checkpoints and the two best. Use it in a `with`: saves finish in the background."""

    def __init__(self, folder: Path, after: int) -> None:
        """For training on from the step `after`. Later checkpoints could not be read, and are moved aside.

        So is an earlier one with a damaged record, on which the manager would fail.
        """
        with hosts.together():
            for step in (
                step for step in _steps(folder) if hosts.index == 0 and (step > after or _lacks_records(folder, step))
            ):
                shutil.rmtree(aside := folder / "damaged" / str(step), ignore_errors=True)
                aside.parent.mkdir(exist_ok=True)
                (folder / str(step)).rename(aside)
        self.folder = folder.resolve()  # a relative path fails in Orbax's saving thread
        best = policies.BestN(get_metric_fn=lambda metrics: metrics["best_at"], n=2)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            best_fn=lambda metrics: metrics["best_at"],
            cleanup_tmp_directories=True,
        )
        # Trained floats do not compress, and trying takes a core from the next epoch.
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        for name in ("weights", "state"):
            handlers.add(name, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_compression=False))
        handlers.add("history", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        self._manager = ocp.CheckpointManager(self.folder, options=options, handler_registry=handlers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._explained():
            self._manager.close()  # waits, and raises what a background save raised

    def save(self, state: dict[str, Any], history: History, unfinished: dict[str, Any] | None = None) -> None:
        """After the last epoch of `history`, or within the next: `unfinished` has its "step", "calls" and "seconds"."""
        # As NumPy arrays they name no device. Orbax copies them before it returns, so a step may reuse their memory.
        # Across hosts they stay as they are, and each host writes a part.
        rest = jax.tree.map(lambda array: np.asarray(array) if array.is_fully_addressable else array, state)
        step, is_best = (unfinished or history[-1])["step"], not unfinished and history[-1]["best"]
        items = ocp.args.Composite(
            weights=ocp.args.PyTreeSave(rest.pop("weights")),
            state=ocp.args.PyTreeSave(rest),
            history=ocp.args.JsonSave({"epochs": list(history), "unfinished": unfinished}),
        )
        with self._explained():
            is_saved = self._manager.save(step, args=items, metrics={"best_at": step if is_best else -1})
        if not is_saved:
            raise UserError(f"{self.folder} already holds a checkpoint past step {step}.")

    def wait(self) -> None:
        """Returns once the last save is whole."""
        with self._explained():
            self._manager.wait_until_finished()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise UserError(f"A checkpoint could not be saved in {self.folder}: {_reason(error)}") from error


def _steps(folder: Path) -> list[int]:
    """Orbax gives a checkpoint its plain name only once it is whole."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _lacks_records(folder: Path, step: int) -> bool:
    try:
        return not all(read_json(folder / str(step) / name) for name in ("_CHECKPOINT_METADATA", "metrics/metrics"))
    except (UserError, FileNotFoundError):
        return True


def _restore_arrays(folder: Path, step: int, item: str, like: Any) -> Any:
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
    arguments = ocp.args.PyTreeRestore(like, restore_args=as_numpy)
    return _restore(folder, step, item, ocp.PyTreeCheckpointHandler(), args=arguments)


def _restore(folder: Path, step: int, item: str, handler: Any, **arguments: Any) -> Any:
    """Without a manager, which would fail on any damaged checkpoint in the folder."""
    try:
        return handler.restore(epath.Path(folder.resolve(), str(step), item), **arguments)
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(f"The checkpoint {folder / str(step)} cannot be read: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    """TensorStore puts the system's own words after several lines of its own."""
    system = re.search(r": ([^:]+) \[os_error_code", str(error))
    return (system[1] if system else " ".join(str(error).split())[:200]).rstrip(".") + "."

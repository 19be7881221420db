"""The only module that uses Orbax. A checkpoint holds the weights, the rest of the training state, and the history.

Orbax does not check the arrays that it reads, so each checkpoint also gets a file with the checksums of its others.
"""

import contextlib
import logging
import re
import resource
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypedDict, TypeVar, cast

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers as policies

from lingtext.core import hosts
from lingtext.core.blocks import Weights
from lingtext.core.cache import file_checksum
from lingtext.core.errors import UserError
from lingtext.core.memory import return_free_memory
from lingtext.core.storage import State, read_json, write_json
from lingtext.evaluation.results import History, best_epoch

log = logging.getLogger(__name__)

_CHECKSUMS = "checksums.json"
_SPARE_BYTES = 100_000_000  # a disk with less room than this to spare may fill during a save


# A training state. A checkpoint keeps its "weights" apart from the rest, since `--step` needs only those.
_State = TypeVar("_State", bound=Mapping[str, Any])


class UnfinishedEpoch(TypedDict):
    """How far an epoch had come, in a checkpoint that was saved in the middle of it."""

    step: int
    calls: int  # of the compiled step, in this epoch
    seconds: float
    reading: State  # the fields of the latest Calibration


class Progress(NamedTuple, Generic[_State]):
    """How far training had come at a checkpoint."""

    step: int
    history: History
    unfinished: UnfinishedEpoch | None
    state: _State


def latest_readable(folder: Path, template: _State) -> Progress[_State]:
    """Restores the latest checkpoint that can be read, and whose best epoch can be read too.

    `template` gives the structure to restore. If there is no such checkpoint, it is returned as the state at step 0.
    """
    for step in sorted(_steps(folder), reverse=True):
        try:
            _check(folder, step)
            with _reading(folder, step, "history") as path:
                saved = ocp.JsonCheckpointHandler().restore(path)
            state = {"weights": _restore_arrays(folder, step, "weights", template["weights"])}
            if rest := {key: value for key, value in template.items() if key != "weights"}:
                state.update(_restore_arrays(folder, step, "state", rest))
            if saved["epochs"] and (best := best_epoch(saved["epochs"])["step"]) != step:
                weights_at(folder, best, template["weights"])
            return Progress(step, saved["epochs"], saved["unfinished"], cast(_State, state))
        except UserError as error:
            log.warning("%s Falling back to before step %d.", error, step)
    return Progress(0, [], None, template)


def read_checkpoint(folder: Path, step: int | None) -> tuple[int, Weights, State]:
    """Returns the step, the weights and the calibration of the checkpoint at `step`, or else of the best on dev."""
    _, history, unfinished, _ = latest_readable(folder, {"weights": None})
    records = [*history, *([unfinished] if unfinished else [])]
    if not (calibrations := {record["step"]: record["reading"] for record in records}):
        raise UserError(f"{folder} has no checkpoint yet that can be read.")
    if step is None:
        step = best_epoch(history)["step"] if history else max(calibrations)
    return step, weights_at(folder, step), calibrations.get(step, calibrations[max(calibrations)])


def weights_at(folder: Path, step: int, template: Weights | None = None) -> Weights:
    """Returns the weights of one checkpoint as NumPy arrays, once its files have passed their checksums."""
    if step not in _steps(folder):
        raise UserError(f"There is no checkpoint at step {step}. Those kept are at {_steps(folder)}.")
    _check(folder, step)
    return _restore_arrays(folder, step, "weights", template)


class Checkpoints:
    """Keeps the two latest checkpoints and the two best. Use it in a `with`: saves finish in the background."""

    def __init__(self, folder: Path, after: int) -> None:
        """Prepares to save the checkpoints that follow the step `after`.

        A later checkpoint is one that could not be read, and is moved to the folder `damaged`. So is an earlier
        one with damaged metadata, on which Orbax's manager would fail.
        """
        with hosts.together():
            for step in _steps(folder) if hosts.index == 0 else ():
                if step > after or _damaged_file(folder / str(step), within="metrics/"):
                    shutil.rmtree(aside := folder / "damaged" / str(step), ignore_errors=True)
                    aside.parent.mkdir(exist_ok=True)
                    (folder / str(step)).rename(aside)
        self.folder = folder.resolve()  # a relative path fails in Orbax's saving thread
        best = policies.BestN(get_metric_fn=lambda metrics: metrics["best_at"], n=2)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            best_fn=lambda metrics: metrics["best_at"],
            cleanup_tmp_directories=True,
            async_options=ocp.AsyncOptions(post_finalization_callback=self._write_checksums),
        )
        # Compression is off: trained weights barely shrink, and it would take a core from the next epoch.
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        for name in ("weights", "state"):
            handler = ocp.PyTreeCheckpointHandler(use_compression=False, type_handler_registry=_array_writers(folder))
            handlers.add(name, ocp.args.PyTreeSave, handler)
        handlers.add("history", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        self._manager = ocp.CheckpointManager(self.folder, options=options, handler_registry=handlers)
        self._held: tuple[Mapping[str, Any], History] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._as_user_error():
            self._manager.close()  # waits, and raises what a background save raised

    def hold(self, state: Mapping[str, Any], history: History) -> None:
        """Keeps the best epoch's state in memory. The next `save` writes it too, unless it saves a better one."""
        self._held = state, list(history)

    def save(self, state: Mapping[str, Any], history: History, unfinished: UnfinishedEpoch | None = None) -> None:
        """Starts to save the state at the end of the last epoch of `history`, or within the `unfinished` next one."""
        held, self._held = self._held, None
        if held and not history[-1]["best"]:
            self.save(*held)
        return_free_memory()  # gives back what the epoch's batches took, before saving needs more
        # Saved as NumPy arrays, a state can be restored on any devices. On the CPU they are views of JAX's arrays.
        # That is safe, since a step does not reuse memory that is still viewed.
        # Arrays that span hosts are not converted, and each host writes its part.
        rest = jax.tree.map(lambda array: np.asarray(array) if array.is_fully_addressable else array, state)
        step, is_best = (unfinished or history[-1])["step"], not unfinished and history[-1]["best"]
        items = ocp.args.Composite(
            weights=ocp.args.PyTreeSave(rest.pop("weights")),
            state=ocp.args.PyTreeSave(rest),
            history=ocp.args.JsonSave({"epochs": list(history), "unfinished": unfinished}),
        )
        with self._as_user_error():
            is_saved = self._manager.save(step, args=items, metrics={"best_at": step if is_best else -1})
        if not is_saved:
            raise UserError(f"{self.folder} already holds a checkpoint past step {step}.")

    def wait(self) -> None:
        """Blocks until the last save has finished."""
        with self._as_user_error():
            self._manager.wait_until_finished()

    def _write_checksums(self) -> None:
        """Orbax calls this in the background, after it writes a checkpoint's items and before it commits them."""
        for draft in self.folder.glob("[0-9]*.*") if hosts.index == 0 else ():
            # Orbax still changes the files at the top, so only those of the items are listed.
            files = [path for path in draft.glob("*/**/*") if path.is_file()]
            if files:
                write_json(draft / _CHECKSUMS, {str(path.relative_to(draft)): file_checksum(path) for path in files})

    @contextlib.contextmanager
    def _as_user_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise UserError(f"A checkpoint could not be saved in {self.folder}: {_reason(error)}") from error


class _NumpyWriter(ocp.type_handlers.NumpyHandler):
    """Writes arrays together, or each in an operation of its own if the disk may not have room for them.

    Orbax closes an operation's event loop when one write fails, and each write that is still under way then prints a
    traceback. Separate operations fail quietly, but take a few milliseconds each.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(deepcopy_host_arrays=False)  # arrays from JAX never change
        self.folder = folder

    async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None) -> list[Any]:
        has_size_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY
        needed = _SPARE_BYTES + 4 * sum(value.nbytes for value in values)  # the optimizer's state is written meanwhile
        if shutil.disk_usage(self.folder).free > needed and not has_size_limit:
            return await super().serialize(values, infos, args)
        writes: list[Any] = []
        for at in range(len(values)):
            writes += await super().serialize([values[at]], [infos[at]], args and [args[at]])
        return writes


def _array_writers(folder: Path) -> ocp.type_handlers.TypeHandlerRegistry:
    return ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _NumpyWriter(folder)), (jax.Array, ocp.type_handlers.get_type_handler(jax.Array))
    )


def _steps(folder: Path) -> list[int]:
    """Returns the steps of the complete checkpoints. Orbax names a folder by its step only once it is complete."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _check(folder: Path, step: int) -> None:
    if name := _damaged_file(folder / str(step)):
        raise UserError(f"The checkpoint {folder / str(step)} cannot be read: its file {name} is damaged.")


def _damaged_file(checkpoint: Path, within: str = "") -> str | None:
    """Returns the name of a checkpoint's first file that is missing or has changed, if there is one.

    Orbax's records are always parsed. Of the files that have a checksum, those whose names start with `within` are
    read. A checkpoint from before there were checksums has none.
    """
    try:
        for name in ("_CHECKPOINT_METADATA", "metrics/metrics"):
            if not read_json(checkpoint / name):
                return name
        checksums = read_json(checkpoint / name) if (checkpoint / (name := _CHECKSUMS)).exists() else {}
        for name, checksum in checksums.items():
            if name.startswith(within) and file_checksum(checkpoint / name) != checksum:
                return name
    except (UserError, FileNotFoundError, NotADirectoryError):
        return name
    return None


def _restore_arrays(folder: Path, step: int, item: str, template: Weights | State | None) -> Any:
    """Restores an item as NumPy arrays, in the structure of `template` or else in the one that it was saved with."""
    handler = ocp.PyTreeCheckpointHandler()
    with _reading(folder, step, item) as path:
        structure = handler.metadata(path).tree if template is None else template
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), structure)
        # An older training state also holds scratch space for each table, which is left unread.
        arguments = ocp.args.PyTreeRestore(template, restore_args=as_numpy, partial_restore=item == "state")
        return handler.restore(path, args=arguments)


@contextlib.contextmanager
def _reading(folder: Path, step: int, item: str) -> Iterator[epath.Path]:
    """Yields an item's path. It is read without a CheckpointManager, which would fail on any damaged checkpoint."""
    try:
        yield epath.Path(folder.resolve(), str(step), item)
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(f"The checkpoint {folder / str(step)} cannot be read: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    """Returns the operating system's message, which TensorStore puts after several lines of detail."""
    system = re.search(r": ([^:]+) \[os_error_code", str(error))
    return (system[1] if system else " ".join(str(error).split())[:200]).rstrip(".") + "."

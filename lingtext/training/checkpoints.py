"""All that knows about Orbax. A checkpoint holds the weights, the rest of the training state, and the history."""

from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from lingtext.errors import UserError

# One record per finished epoch: "epoch", "step", "loss", "dev" scores, "best" (so far) and "seconds".
History = list[dict[str, Any]]


def best_epoch(history: History) -> dict[str, Any]:
    return [record for record in history if record["best"]][-1]


class Checkpoints:
    """Keeps the best checkpoint and the latest. Use it in a `with`: saves finish in the background."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.folder = folder.resolve()  # a relative path fails in Orbax's saving thread
        best = policies.BestN(get_metric_fn=lambda metrics: metrics["best_at"], n=1)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            best_fn=lambda metrics: metrics["best_at"],
            cleanup_tmp_directories=not read_only,
            read_only=read_only,
            create=not read_only,
        )
        # Trained floats do not compress, and trying takes a core from the next epoch.
        handlers = {name: ocp.PyTreeCheckpointHandler(use_compression=False) for name in ("weights", "state")}
        self._manager = ocp.CheckpointManager(
            self.folder, options=options, item_handlers=handlers | {"history": ocp.JsonCheckpointHandler()}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()  # waits, and raises what a background save raised

    @property
    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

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
        if not self._manager.save(step, args=items, metrics={"best_at": step if is_best else -1}):
            raise UserError(f"{self.folder} already holds a checkpoint past step {step}.")

    def wait(self) -> None:
        """Returns once the last save is whole, or raises what it raised."""
        self._manager.wait_until_finished()

    def progress(self) -> tuple[History, dict[str, Any] | None]:
        """As of the latest checkpoint."""
        saved = self._restore(self.steps[-1], history=ocp.args.JsonRestore())["history"] if self.steps else {}
        return saved.get("epochs", []), saved.get("unfinished")

    def weights(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        if step not in self.steps:
            raise UserError(f"There is no checkpoint at step {step}. Those kept are at {self.steps}.")
        return self._restore(step, weights=_shaped_like(like))["weights"]

    def latest_state(self, like: dict[str, Any]) -> dict[str, Any]:
        rest = {key: value for key, value in like.items() if key != "weights"}
        restored = self._restore(self.steps[-1], weights=_shaped_like(like["weights"]), state=_shaped_like(rest))
        return restored["state"] | {"weights": restored["weights"]}

    def _restore(self, step: int, **items: Any) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise UserError(f"The checkpoint {self.folder / str(step)} cannot be read: {str(error)[:200]}") from error


def _shaped_like(tree: Any) -> ocp.args.PyTreeRestore:
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
    return ocp.args.PyTreeRestore(tree, restore_args=as_numpy)

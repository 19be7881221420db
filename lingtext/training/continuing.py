"""Starts a head from a trained one. Columns and labels are matched by name, and new ones start afresh."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State
from lingtext.data.seen import seen_before
from lingtext.extraction.store import Store
from lingtext.features.pipeline import Pipeline
from lingtext.heads.linear import as_dense
from lingtext.inference.backend import Backend, Weights
from lingtext.inference.flax_model import FlaxModel
from lingtext.inference.matrix_model import BlockColumns, MatrixModel
from lingtext.inference.saved import open_head
from lingtext.inference.workdir import Workdir

# A temperature that is fitted on fewer rows is noisier than the old model's is out of date.
_FEWEST_ROWS_TO_CALIBRATE = 200
# The share of dev that the old model may have seen. Sets of short texts have a few in common by chance.
_SHARE_SEEN_BY_CHANCE = 0.02


def seen_rows(settings: Settings, store: Store, split: str) -> int | None:
    """Counts a held-out split's rows that the model in `start_from` has seen, or returns None if it keeps no record."""
    seen = seen_before(settings, store.cells(split, np.arange(len(store.splits[split].labels)))[:1])
    return None if seen is None else int(seen.sum())


def dev_can_calibrate(settings: Settings, store: Store) -> bool:
    """Returns whether dev is a fair sample for a model that goes on from another: large, new, and with every label."""
    gold, seen = store.splits["dev"].labels, seen_rows(settings, store, "dev")
    is_new = bool(settings.data.dev) if seen is None else seen <= _SHARE_SEEN_BY_CHANCE * len(gold)
    present = np.flatnonzero(gold.any(axis=0)) if settings.task == Task.MULTILABEL else gold
    has_every_label = bool(np.isin(np.arange(len(store.labels)), present).all())
    return is_new and has_every_label and len(gold) >= _FEWEST_ROWS_TO_CALIBRATE


@dataclasses.dataclass
class WarmStart:
    """A trained model, and how its columns and outputs map to those of the model that starts from it."""

    model: MatrixModel | FlaxModel
    columns: dict[str, np.ndarray]  # by block: where each old column is now
    labels: np.ndarray  # where each old output is now, or -1 where it is dropped
    keeps_units: bool = True  # in regression: whether to standardise labels as the old model did

    @classmethod
    def of(cls, settings: Settings, head: str, store: Store, backend: Backend) -> "WarmStart":
        workdir = Workdir(settings.start_from)
        run = workdir.read(settings.plugins)
        model = open_head(workdir, run, head, backend)
        assert isinstance(model, MatrixModel | FlaxModel)
        old, new = Pipeline.load(workdir.pipeline, list(settings.features)).extractors, store.pipeline().extractors
        columns = {}
        for block in model.blocks:
            columns[block.name] = np.arange(block.width)
            if new[block.name].width != block.width:
                positions = {name: i for i, name in enumerate(new[block.name].columns)}
                columns[block.name] = np.array([positions[name] for name in old[block.name].columns], int)
        if absent := [label for label in run.labels if not store.survey["classes"][label]]:
            notice(
                f"The new rows lack {len(absent):,} of the {len(run.labels):,} old labels: {some_of(absent)}. "
                "Add some rows of each, or the model may forget them."
            )
        return cls(model, columns, np.array([store.labels.index(label) for label in run.labels] or [0]))

    def network_weights(self, fresh: Weights, candidates: int) -> Weights:
        """Returns the `fresh` weights with the old network's copied over them."""
        import jax

        assert isinstance(self.model, FlaxModel)
        last = f"layer{len(fresh['params']['layers']) - 1}"
        width = len(fresh["params"]["layers"][last]["bias"])
        outputs = (np.arange(candidates)[:, None] * (width // candidates) + self.labels).ravel()
        kept = np.tile(self.labels >= 0, candidates)
        feeds_last = self.model.tables_of_last_layer

        def copy(path: tuple[jax.tree_util.DictKey, ...], new: np.ndarray, old: np.ndarray) -> np.ndarray:
            keys = [key.key for key in path]
            if keys[1] == "encoders" and keys[0] != "tables":
                return np.array(old)
            new = np.array(new)
            places = [np.arange(size) for size in old.shape]
            if keys[0] != "params":  # a table or a scaler, with a row for each of its block's columns
                places[0] = self.columns[keys[1] if keys[0] == "tables" else keys[2]]
            if keys[:3] == ["params", "layers", last] or (keys[0] == "tables" and keys[1] in feeds_last):
                places[-1], old = outputs[kept], old[..., kept]
            new[np.ix_(*places)] = old
            return new

        return jax.tree.map_with_path(copy, fresh, self.model.weights)

    def linear_state(self, columns: Mapping[str, BlockColumns], classes: int) -> State:
        """Returns the old head's linear state, widened to the new columns and labels.

        It also copies the old columns' scaling into `columns`, since the old weights depend on it.
        """
        assert isinstance(self.model, MatrixModel)
        old, calibration = self.model.head.state, self.model.calibration
        if "kernels" not in old or old.get("layers"):
            raise UserError("only Flax heads and linear ones can go on from a trained model.")
        kernels = {}
        for name, selection in columns.items():
            kernels[name] = np.zeros((len(selection["scaling"]["scale"]), max(classes, 1)), np.float32)
            if before := self.model.columns.get(name):
                for key, values in before["scaling"].items():
                    selection["scaling"][key][self.columns[name]] = values
                rows = self.columns[name] if before["kept"] is None else self.columns[name][before["kept"]]
                kernels[name][np.ix_(rows, self.labels)] = as_dense(old["kernels"][name]) * calibration.scale
        old_bias = calibration.margins(old["bias"][None])[0]
        bias = np.full(max(classes, 1), old_bias.min(), np.float32)  # a new label starts as the rarest
        bias[self.labels] = old_bias
        return {"kernels": kernels, "bias": bias}

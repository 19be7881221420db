"""Starts a head from a trained one. Columns and labels are matched by name, and new ones start afresh."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lingtext.core.blocks import Weights
from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State
from lingtext.extraction.store import Store
from lingtext.heads import Examples, heads_of
from lingtext.heads.prototypes import Prototypes, mean_length, nearest_prototype
from lingtext.inference.forward import BlockInput, ForwardPass
from lingtext.inference.loading import head_of
from lingtext.inference.networks import linear_network
from lingtext.models.linear import as_dense

# With a smaller dev set, the old model's temperature is kept, since a new fit would be too noisy.
_FEWEST_ROWS_TO_CALIBRATE = 200
# The share of dev that the old model may have seen. Sets of short texts have a few in common by chance.
_SHARE_SEEN_BY_CHANCE = 0.02
_CANNOT_GO_ON = "only Flax heads and linear ones can go on from a trained model."


def dev_can_calibrate(settings: Settings, store: Store) -> bool:
    """Returns whether dev can calibrate a continued model: it must be large, unseen, and have every label."""
    gold, seen = store.splits["dev"].labels, store.seen_before.get("dev")
    is_new = bool(settings.data.dev) if seen is None else seen <= _SHARE_SEEN_BY_CHANCE * len(gold)
    present = np.flatnonzero(gold.any(axis=0)) if settings.task == Task.MULTILABEL else gold
    has_every_label = bool(np.isin(np.arange(len(store.labels)), present).all())
    return is_new and has_every_label and len(gold) >= _FEWEST_ROWS_TO_CALIBRATE


@dataclasses.dataclass
class WarmStart:
    """A trained model, and how its columns and outputs map to those of the model that starts from it."""

    network: ForwardPass
    columns: dict[str, np.ndarray]  # by block: the new index of each old column
    labels: np.ndarray  # the new index of each old output, or -1 if it is dropped
    keeps_units: bool = True  # in regression: whether to standardise labels as the old model did
    offsets: Sequence[float] = (0.0,)  # what the old model's decision rule adds to each logit

    @classmethod
    def of(cls, settings: Settings, head: str, store: Store) -> "WarmStart":
        """Opens the head of this name in `start_from`, and matches its columns and labels to those of the store."""
        model = head_of(Path(settings.start_from), head)
        if not isinstance(network := model.networks.alone(head), ForwardPass):
            raise UserError(_CANNOT_GO_ON)
        old, new, columns = model.pipeline.extractors, store.pipeline().extractors, {}
        for block in network.blocks:
            columns[block.name] = np.arange(block.width)
            if new[block.name].width != block.width:
                positions = {name: i for i, name in enumerate(new[block.name].columns)}
                columns[block.name] = np.array([positions[name] for name in old[block.name].columns], int)
        labels = np.array([store.labels.index(label) for label in model.labels] or [0])
        if isinstance(heads_of(settings)[head], Prototypes) and not network.layers[0].bias.any():  # it has only names
            return cls(_moved_to_rows(network, labels, store), columns, np.arange(len(store.labels)))
        if absent := [
            label for label in model.labels if not store.survey["classes"][label] and label != settings.data.none_label
        ]:
            notice(
                f"The new rows lack {len(absent):,} of the {len(model.labels):,} old labels: {some_of(absent)}. "
                "Add some rows of each, or the model may forget them."
            )
        return cls(network, columns, labels, offsets=model.decision.offsets)

    @property
    def encoders(self) -> State:
        """The weights of the old network's fine-tuned encoders, by block."""
        return {name: encoder.weights for name, encoder in self.network.encoders.items()}

    def network_weights(self, fresh: Weights, candidates: int) -> Weights:
        """Returns the `fresh` weights, which hold the `encoders` already, with the old network's others copied in.

        All the `candidates` start alike.
        """
        import jax  # slow to import, and a linear head does not need it

        old, new = self.network, jax.tree.map(np.array, fresh)
        params, tables, scalers = new["params"], new["tables"], new["fixed"].get("scalers", {})

        def copy(target: np.ndarray, values: np.ndarray, is_last: bool, rows: np.ndarray | None = None) -> None:
            """Writes old `values` into `target`, at these `rows`. The last layer's columns follow their labels."""
            places = [np.arange(size) for size in values.shape]
            places[0] = places[0] if rows is None else rows
            if is_last:
                kept, firsts = np.flatnonzero(self.labels >= 0), np.arange(candidates) * target.shape[-1] // candidates
                places[-1] = (firsts[:, None] + self.labels[kept]).ravel()
                values = values[..., np.tile(kept, candidates)]
            target[np.ix_(*places)] = values

        scalings = {each.block.name: each.scaling for each in old.block_inputs}
        if convolution := old.convolution:
            scalings |= convolution.scalings
            params["convolution"]["bias"] = np.array(old.layers[0].bias)
            params["convolution"]["kernels"] = {f"width{len(each)}": np.array(each) for each in convolution.kernels}
            for name, table in convolution.tables.items():
                copy(tables[name], table, False, self.columns[name])
        for name, scaling in scalings.items():
            for key, values in scalers[name].items():
                values[self.columns[name]] = scaling[key]
        for number, layer in list(enumerate(old.layers))[bool(convolution) :]:
            own, is_last = params["layers"][f"layer{number - bool(convolution)}"], number == len(old.layers) - 1
            rows = [layer.kernel]  # the kernel's rows for the previous layer, and then those for each joining block
            for each in (each for each in old.block_inputs if each.layer == number):
                kernels, name = list(each.kernels), each.block.name
                if name in tables:
                    copy(tables[name], kernels.pop(0), is_last and len(each.kernels) == 1, self.columns[name])
                rows += kernels
            copy(own["bias"], layer.bias, is_last)
            if "kernel" in own:
                copy(own["kernel"], np.vstack(rows), is_last)
        return new

    def linear_state(self, block_inputs: Sequence[BlockInput], classes: int, favour: np.ndarray) -> State:
        """Returns the old network as a linear state, widened to the new columns and labels.

        It also copies the old columns' scaling into `block_inputs`, since the old weights depend on it. `favour`
        is what the new class weights add to each logit.
        """
        old, kernels = self.network, {}
        if len(old.layers) > 1:
            raise UserError(_CANNOT_GO_ON)
        befores = {each.block.name: each for each in old.block_inputs}
        for each in block_inputs:
            name = each.block.name
            kernels[name] = np.zeros((each.block.width, max(classes, 1)), np.float32)
            if before := befores.get(name):
                for key in each.scaling.keys() & before.scaling.keys():
                    own = each.scaling[key] = each.scaling[key].copy()
                    values = before.scaling[key]
                    widen = {"low": np.minimum, "high": np.maximum}.get(key)
                    own[self.columns[name]] = widen(own[self.columns[name]], values) if widen else values
                rows = self.columns[name] if before.kept is None else self.columns[name][before.kept]
                kernels[name][np.ix_(rows, self.labels)] = as_dense(before.kernels[0]) * old.calibration.scale
        old_bias = old.calibration(old.layers[0].bias)
        bias = np.full(max(classes, 1), old_bias.min(), np.float32)  # a new label starts with the lowest bias
        bias[self.labels] = old_bias
        return {"kernels": kernels, "bias": bias + favour.astype(np.float32)}

    def offsets_among(self, classes: int) -> list[float]:
        """Returns the old decision rule's offsets for the new labels. A new label gets their median."""
        offsets = np.full(max(classes, 1), np.median(self.offsets))
        offsets[self.labels] = self.offsets
        return offsets.tolist()


def _moved_to_rows(network: ForwardPass, labels: np.ndarray, store: Store) -> ForwardPass:
    """Returns the network of a model that knew only its classes' names, with its prototypes moved towards new rows.

    `labels` are the new index of each old class. A class that is new starts from the mean of the names.
    """
    train, inputs = store.splits["train"], network.block_inputs
    old = np.vstack([as_dense(each.kernels[0]) for each in inputs]).T
    old /= np.linalg.norm(old, axis=1).max()
    names = np.tile(old.mean(axis=0), (len(store.labels), 1))
    names[labels] = old
    blocks = {each.block.name: each.values(train) for each in inputs}
    rows = Examples(blocks, len(names), train.labels, train.weights)
    return linear_network(nearest_prototype(names, rows, mean_length(rows.matrix)), inputs)

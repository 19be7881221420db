"""From a Flax head and a data set to its network and its objective, and from a checkpoint to a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lingtext.blocks import Block
from lingtext.config import block_settings
from lingtext.data.dataset import Dataset, Features
from lingtext.errors import UserError
from lingtext.heads import NetworkHead
from lingtext.models.network import Entry, Network, Weights, split
from lingtext.report.wiring import Convolution, Inlet, Wiring
from lingtext.storage import State, load_state
from lingtext.training.devices import Devices, cache_compilations
from lingtext.training.inputs import Ranking, class_weights, fit_scaling
from lingtext.training.reading import Reading
from lingtext.training.steps import Predictor
from lingtext.training.workdir import HeadFolder, Run


def build_network(
    config: ConfigDict, head: NetworkHead, blocks: Sequence[Block], classes: int, start: dict[str, Any] | None = None
) -> Network:
    sizes = [*filter(None, head.hidden), len(head.candidates) * max(classes, 1)]
    return Network(config, head.blocks_among(blocks, config.model), sizes, head.dropout, start)


def starting_values(config: ConfigDict, head: NetworkHead, data: Dataset, ranking: Ranking | None) -> dict[str, Any]:
    """For `Network`. A column that the ranking drops gets a scale of 0."""
    train, start = data.splits["train"], dict[str, Any]()
    for block in head.blocks_among(data.blocks, config.model):
        start[block.name] = {"table": data.tables.get(block.name)}
        if block.kind != "ids":
            values = train.per_token[block.name] if block.kind == "token" else train.matrix(block)
            start[block.name] |= fit_scaling(values, block, config.model)
            start[block.name]["scale"] *= ranking.kept[block.name] if ranking else 1
    return start


def objective_of(config: ConfigDict, head: NetworkHead, network: Network, train: Features, labels: list[str]) -> dict:
    """What a step needs besides weights and a batch: penalties, each weight's rate, and how labels count."""
    l2, weights = np.float32(config.train.l2), split(network)[1]
    params_l2 = jax.tree.map(lambda _: l2, weights["params"])
    own = head.l2(len(train.labels))
    last_l2 = l2 if own is None else np.repeat(own, len(labels) or 1).astype(np.float32)

    def factor(name: str) -> np.float32:
        return np.float32(block_settings(config.model, name)["l2_factor"])

    for number in range(len(network.layers)):
        if (kernel := weights["params"]["layers"][f"layer{number}"].get("kernel")) is not None:
            # The kernel's last rows are those of the blocks that join here.
            rows = [factor(name) for name, layer, size in network.entries if layer == number for _ in range(size)]
            factors = np.array([1] * (len(kernel) - len(rows)) + rows, np.float32)
            params_l2["layers"][f"layer{number}"]["kernel"] = factors[:, None] * last_l2

    tables_l2: dict[str, Any] = {name: {"rows": factor(name), "columns": l2} for name in weights["tables"]}
    for name, _, size in network.entries:
        if own is not None and not size:
            # A row pays its penalty only in the steps that read it, so it pays for the others then too.
            shares = np.bincount(train.bags[name].ids, minlength=len(weights["tables"][name])) / len(train.labels)
            chance = 1 - (1 - shares.clip(1 / len(train.labels), 1)) ** head.training(config.train).batch_size
            tables_l2[name] = {"rows": (factor(name) / chance).astype(np.float32), "columns": last_l2}

    rates = jax.tree.map(lambda _: np.float32(1), weights["params"])
    objective = {"params_l2": params_l2, "tables_l2": tables_l2, "rates": rates}
    if train.labels.ndim == 2:
        return objective
    if labels:
        return objective | {"class_weights": class_weights(train.labels, labels, config.train.class_weights)}
    mean, spread = train.labels.mean(dtype=np.float64), train.labels.std(dtype=np.float64)
    return objective | {"mean": np.float32(mean), "spread": np.float32(spread or 1)}


@dataclasses.dataclass
class NetworkModel:
    """A trained Flax head."""

    blocks: Sequence[Block]
    entries: Sequence[Entry]
    predictor: Predictor
    weights: Weights
    reading: Reading
    step: int

    @classmethod
    def load(cls, place: HeadFolder, run: Run, head: NetworkHead, step: int | None) -> NetworkModel:
        """An exported head; or the checkpoint at `step`, or the one that did best on dev."""
        network = build_network(run.config, head, run.blocks, len(run.labels))
        structure, like = split(network)
        if place.model.exists():
            saved = load_state(place.model)
        else:
            from lingtext.training.checkpoints import Checkpoints, best_epoch

            with Checkpoints(place.checkpoints, read_only=True) as checkpoints:
                if not (history := checkpoints.history()):
                    raise UserError(f"{place.checkpoints} has no checkpoint yet: its first epoch has not ended.")
                step = best_epoch(history)["step"] if step is None else step
                saved = {"weights": checkpoints.weights(step, like)}
            saved |= next(record for record in history if record["step"] == step)
        cache_compilations()
        predictor, reading = Predictor(structure, Devices()), Reading(**saved["reading"])
        weights = predictor.devices.put(saved["weights"])
        return cls(network.blocks, network.entries, predictor, weights, reading, saved["step"])

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        return self.reading(self.predictor(self.weights, features.only(self.blocks)))

    @property
    def tables_of_last_layer(self) -> list[str]:
        """Those whose columns are the outputs."""
        last = len(self.weights["params"]["layers"]) - 1
        return [name for name, layer, size in self.entries if layer == last and not size]

    def wiring(self) -> Wiring:
        weights = jax.tree.map(np.asarray, self.weights)
        params, tables, scalings = weights["params"], weights["tables"], weights["fixed"].get("scalers", {})
        blocks, inlets, convolution = {block.name: block for block in self.blocks}, [], None
        layers: list[tuple[Any, np.ndarray]] = []
        if "convolution" in params:
            inputs = [block for kind in ("ids", "token") for block in self.blocks if block.kind == kind]
            convolution = Convolution(
                inputs, tables, scalings, sorted(params["convolution"]["kernels"].values(), key=len)
            )
            layers.append((None, params["convolution"]["bias"]))
        for number in range(len(params["layers"])):
            layer, joining = params["layers"][f"layer{number}"], [e for e in self.entries if e.layer == number]
            # The kernel's first rows are for the layer before, and then come those of each block.
            sizes = [len(layers[-1][1]) if layers else 0, *(entry.size for entry in joining)]
            own, *parts = np.split(layer.get("kernel", np.zeros((0, 1))), np.cumsum(sizes)[:-1])
            for (name, _, size), part in zip(joining, parts, strict=True):
                kernels = [tables[name]] if name in tables else []
                inlets.append(Inlet(blocks[name], len(layers), kernels + [part] * bool(size), scalings[name]))
            layers.append((own if layers else None, layer["bias"]))
        return Wiring(inlets, layers, self.reading, convolution)

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Follows a sparse block that has been cut down to these columns."""
        for group, key in ((self.weights["tables"], block), (self.weights["fixed"]["scalers"][block], "scale")):
            group[key] = np.asarray(group[key])[columns]

    def state(self) -> State:
        weights = jax.tree.map(np.asarray, self.weights)
        return {"weights": weights, "reading": dataclasses.asdict(self.reading), "step": self.step}

"""From a Flax head and a data set to its network and its objective, and from a checkpoint to a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lingtext.blocks import Block
from lingtext.config import block_settings
from lingtext.data.dataset import Dataset, Features
from lingtext.errors import UserError
from lingtext.heads import NetworkHead
from lingtext.models.network import Network, Weights, split
from lingtext.training.checkpoints import Checkpoints, best_epoch
from lingtext.training.devices import Devices, cache_compilations
from lingtext.training.inputs import Ranking, class_weights, fit_scaling
from lingtext.training.reading import Reading
from lingtext.training.steps import Predictor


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


def objective_of(config: ConfigDict, head: NetworkHead, network: Network, train: Features, classes: int) -> dict:
    """What a step needs besides weights and a batch: penalties, each weight's rate, and how labels count."""
    l2, weights = np.float32(config.train.l2), split(network)[1]
    params_l2 = jax.tree.map(lambda _: l2, weights["params"])
    own = head.l2(len(train.labels))
    last_l2 = l2 if own is None else np.repeat(own, max(classes, 1)).astype(np.float32)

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
    if classes:
        return objective | {"class_weights": class_weights(train.labels, config.train.class_weights)}
    mean, spread = train.labels.mean(dtype=np.float64), train.labels.std(dtype=np.float64)
    return objective | {"mean": np.float32(mean), "spread": np.float32(spread or 1)}


@dataclasses.dataclass
class NetworkModel:
    """A trained Flax head."""

    blocks: Sequence[Block]
    predictor: Predictor
    weights: Weights
    reading: Reading
    step: int

    @classmethod
    def load(
        cls,
        folder: Path,
        config: ConfigDict,
        head: NetworkHead,
        blocks: Sequence[Block],
        classes: int,
        step: int | None,
    ) -> NetworkModel:
        """The checkpoint at `step`, or the one that did best on dev."""
        network = build_network(config, head, blocks, classes)
        structure, like = split(network)
        with Checkpoints(folder, read_only=True) as checkpoints:
            if not (history := checkpoints.history()):
                raise UserError(f"{folder} has no checkpoint yet: its first epoch has not ended.")
            step = best_epoch(history)["step"] if step is None else step
            weights = checkpoints.weights(step, like)
        reading = Reading(**next(record["reading"] for record in history if record["step"] == step))
        cache_compilations()
        devices = Devices()
        return cls(network.blocks, Predictor(structure, devices), devices.put(weights), reading, step)

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        return self.reading(self.predictor(self.weights, features.only(self.blocks)))

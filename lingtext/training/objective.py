"""From a Flax head and a data set to its network and its objective."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.settings import Settings
from lingtext.evaluation.labels import class_weights
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.models.network import Network, split
from lingtext.training.rates import rates_of
from lingtext.training.scaling import fit_scaling, holders


def build_network(
    settings: Settings, head: NetworkHead, blocks: Sequence[Block], classes: int, start: dict[str, Any] | None = None
) -> Network:
    sizes = [*filter(None, head.hidden), len(head.candidates) * max(classes, 1)]
    return Network(settings, head.blocks_among(blocks, settings.model), sizes, head.dropout > 0, start)


def starting_values(
    settings: Settings, head: NetworkHead, data: Dataset, train: Features, ranking: Ranking | None
) -> dict[str, Any]:
    """For `Network`, with scales that are fitted on `train`. A column that the ranking drops gets a scale of 0."""
    start = dict[str, Any]()
    for block in head.blocks_among(data.blocks, settings.model):
        start[block.name] = {"table": data.tables.get(block.name)}
        if block.kind not in ("ids", "pieces"):
            values = train.per_token[block.name] if block.kind == "token" else train.matrix(block)
            start[block.name] |= fit_scaling(values, block, settings.model)
            start[block.name]["scale"] *= ranking.kept[block.name] if ranking else 1
    return start


def objective_of(settings: Settings, head: NetworkHead, network: Network, train: Features, labels: list[str]) -> dict:
    """What a step needs besides weights and a batch: penalties, each weight's rate, and how labels count."""
    l2, weights = np.float32(settings.train.l2), split(network)[1]
    # Pretrained weights have no reason to be near zero.
    params_l2 = jax.tree.map_with_path(lambda path, _: l2 * (path[0].key != "encoders"), weights["params"])
    own = head.l2(len(train.labels))
    last_l2 = l2 if own is None else np.repeat(own, len(labels) or 1).astype(np.float32)

    def factor(name: str) -> np.float32:
        return np.float32(settings.model.block(name).l2_factor)

    for layer, blocks in network.kernel_rows().items():
        params_l2["layers"][layer]["kernel"] = np.array(list(map(factor, blocks)))[:, None] * last_l2
    tables_l2: dict[str, Any] = {name: {"rows": factor(name), "columns": l2} for name in weights["tables"]}
    for name, _, size in network.entries:
        if own is not None and not size:
            # A row pays its penalty only in the steps that read it, so it pays for the others then too.
            shares = holders(train, name, len(weights["tables"][name])) / len(train.labels)
            chance = 1 - (1 - shares.clip(1 / len(train.labels), 1)) ** head.training(settings.train).batch_size
            tables_l2[name] = {"rows": (factor(name) / chance).astype(np.float32), "columns": last_l2}

    objective: dict[str, Any] = {
        "params_l2": params_l2,
        "tables_l2": tables_l2,
        "rates": rates_of(head.training(settings.train), network),
    }
    objective["epsilon"] = np.float32(settings.train.adagrad_epsilon)
    objective["dropout"] = np.array([settings.model.dropout, head.dropout], np.float32)
    if train.labels.ndim == 2:
        return objective
    if labels:
        return objective | {"class_weights": class_weights(train.labels, labels, settings.train.class_weights)}
    mean, spread = train.labels.mean(dtype=np.float64), train.labels.std(dtype=np.float64)
    return objective | {"mean": np.float32(mean), "spread": np.float32(spread or 1)}

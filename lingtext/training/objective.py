"""Builds the network and the training objective for a Flax head and a data set."""

from typing import NotRequired, TypedDict

import jax
import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State
from lingtext.evaluation.labels import class_weights
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.models.network import Network, split
from lingtext.training.epochs import Pace
from lingtext.training.optimizers import TableL2
from lingtext.training.rates import Rates, rates_of
from lingtext.training.scaling import document_frequency, fit_scaling


class Objective(TypedDict):
    """The hyperparameters that a training step takes as inputs, so that changing them compiles nothing."""

    params_l2: State  # the L2 penalty of each of the weights' "params", nested as they are
    tables_l2: dict[str, TableL2]
    rates: Rates
    epsilon: np.float32  # AdaGrad's
    dropout: np.ndarray  # [2]: the rate after pooling, and the rate after hidden layers
    class_weights: NotRequired[np.ndarray]  # in classification
    mean: NotRequired[np.float32]  # in regression: the labels' mean
    spread: NotRequired[np.float32]  # and their standard deviation


def build_network(
    settings: Settings, head: NetworkHead, data: Dataset, train: Features, ranking: Ranking | None, pretrained: State
) -> Network:
    """Returns the untrained network, with scaling fitted on `train`. Columns that the ranking drops get scale 0."""
    blocks, scalings = head.blocks_among(data.blocks, settings.model), {}
    for block in blocks:
        if block.kind not in ("ids", "pieces"):
            values = train.per_token[block.name] if block.kind == "token" else train.matrix(block)
            scalings[block.name] = fit_scaling(values, block, settings.model)
            if ranking:
                scalings[block.name]["scale"] = scalings[block.name]["scale"] * ranking.kept[block.name]
    sizes = [*filter(None, head.hidden), len(head.candidates) * max(len(data.labels), 1)]
    return Network(settings, blocks, sizes, head.dropout > 0, scalings, pretrained)


def objective_of(
    settings: Settings, head: NetworkHead, network: Network, train: Features, labels: list[str], pace: Pace
) -> Objective:
    """Returns the penalties, the learning rates and the other numbers that the steps of this network take."""
    l2, weights = np.float32(settings.train.l2), split(network)[1]
    # An encoder gets no L2 penalty, which would pull its pretrained weights towards zero.
    params_l2 = jax.tree.map_with_path(lambda path, _: l2 * (path[0].key != "encoders"), weights["params"])
    head_l2 = head.l2(len(train.labels))
    last_l2 = l2 if head_l2 is None else np.repeat(head_l2, len(labels) or 1).astype(np.float32)

    def factor(name: str) -> np.float32:
        return np.float32(settings.model.block(name).l2_factor)

    for layer, blocks in network.kernel_rows().items():
        params_l2["layers"][layer]["kernel"] = np.array(list(map(factor, blocks)))[:, None] * last_l2
    tables_l2: dict[str, TableL2] = {name: {"rows": factor(name), "columns": l2} for name in weights["tables"]}
    for name, _, size in network.entries:
        if head_l2 is not None and not size:
            # A row is decayed only in steps that read it, so its penalty is divided by the chance of being read.
            shares = document_frequency(train, name, len(weights["tables"][name])) / len(train.labels)
            chance = 1 - (1 - shares.clip(1 / len(train.labels), 1)) ** head.training(settings.train).batch_size
            tables_l2[name] = {"rows": (factor(name) / chance).astype(np.float32), "columns": last_l2}

    objective: Objective = {
        "params_l2": params_l2,
        "tables_l2": tables_l2,
        "rates": rates_of(head.training(settings.train), pace.rate, network),
        "epsilon": pace.epsilon,
        "dropout": np.array([settings.model.dropout, head.dropout], np.float32),
    }
    if settings.task == Task.CLASSIFICATION:
        objective["class_weights"] = class_weights(train.labels, labels, settings.train.class_weights)
    return objective

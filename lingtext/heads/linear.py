"""The arithmetic of fully connected ReLU layers in NumPy, which matrix heads and `inference.forward` share.

A matrix head has a *linear state* if it holds `kernels` (one for each block), a `bias`, and optionally more `layers`,
each with a `kernel` and a `bias`. Such a head can be explained and pruned.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lingtext.core.storage import State
from lingtext.heads.head import Examples


class Layer(NamedTuple):
    kernel: np.ndarray  # [units of the previous layer, units]; empty in the first layer
    bias: np.ndarray  # [units]

    @classmethod
    def first(cls, bias: np.ndarray) -> "Layer":
        return cls(np.zeros((0, len(bias)), np.float32), bias)


def pre_activations(layers: Sequence[Layer], terms: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
    """Returns each layer's values before its ReLU, [texts, units]. The last layer's are the model's raw outputs.

    `terms` holds, for each layer, the arrays [texts, units] that blocks of features add to it.
    """
    values: list[np.ndarray] = []
    for layer, added in zip(layers, terms, strict=True):
        total = sum(added, layer.bias)
        values.append(total + np.maximum(values[-1], 0) @ layer.kernel if values else total)
    return values


def layers_of(state: State) -> list[Layer]:
    """Returns the layers of a linear state."""
    return [Layer.first(state["bias"]), *(Layer(layer["kernel"], layer["bias"]) for layer in state.get("layers", []))]


def linear_scores(state: State, examples: Examples) -> np.ndarray:
    """Returns the raw outputs of a linear state, [rows, outputs]. Every block enters at the first layer."""
    layers = layers_of(state)
    products = (examples.blocks[name] @ kernel for name, kernel in state["kernels"].items())
    return pre_activations(layers, [products, *(() for _ in layers[1:])])[-1]

"""The transformer encoder of BERT and RoBERTa, which turns a text's pieces into the mean of their last states."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from lingtext.models.convolution import product
from lingtext.models.layers import Fixed, Training


class Architecture(NamedTuple):
    pieces: int  # in the vocabulary
    positions: int
    size: int
    inner: int  # of the feed-forward layers
    heads: int
    layers: int
    epsilon: float
    tuned_layers: int = 0  # from the top. The others and the embeddings stay as they are.
    dropout: float = 0.0
    dtype: str = "float32"  # of the factors in its linear layers

    @classmethod
    def of(cls, text: str) -> Architecture:
        return cls(**json.loads(text))

    def shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Of the weights. Each array of "layers" has all the layers, from the lowest."""
        size, norm = self.size, {"scale": (self.size,), "shift": (self.size,)}
        kernels = {"qkv": (size, 3 * size), "mix": (size, size), "up": (size, self.inner), "down": (self.inner, size)}
        layer = kernels | {f"{name}_bias": shape[1:] for name, shape in kernels.items()}
        layer |= {f"{after}_{name}": shape for after in ("mix", "down") for name, shape in norm.items()}
        return {
            "embeddings": {"pieces": (self.pieces, size), "positions": (self.positions, size), **norm},
            "layers": {name: (self.layers, *shape) for name, shape in layer.items()},
        }


class Encoder(nnx.Module):
    def __init__(self, architecture: Architecture, weights: Mapping[str, Any] | None = None) -> None:
        """Leave out `weights` where saved ones will replace them."""
        self.architecture, frozen = architecture, architecture.layers - architecture.tuned_layers
        if weights is None:
            shapes = architecture.shapes()
            weights = {key: {name: np.zeros(its[name], np.float32) for name in its} for key, its in shapes.items()}
        layers = weights["layers"].items()
        self.embeddings = nnx.Dict({name: Fixed(array) for name, array in weights["embeddings"].items()})
        self.frozen = nnx.Dict({name: Fixed(array[:frozen]) for name, array in layers if frozen})
        self.tuned = nnx.Dict({name: nnx.Param(array[frozen:]) for name, array in layers if frozen < len(array)})

    def __call__(self, ids: Array, training: Training | None = None) -> Array:
        """int32 [rows, length], padded with -1 -> [rows, size]"""
        present = (ids >= 0)[..., None]
        return (self.states(ids, training) * present).sum(axis=1) / present.sum(axis=1).clip(1)

    def states(self, ids: Array, training: Training | None = None) -> Array:
        """[rows, length, size], after the last layer."""
        own, embeddings = self.architecture, _arrays(self.embeddings)
        values = jnp.take(embeddings["pieces"], ids.clip(0), axis=0) + embeddings["positions"][: ids.shape[1]]
        values = _normalised(values, embeddings["scale"], embeddings["shift"], own.epsilon)
        # Flat, so that each product is one large matrix.
        values = values.reshape(-1, own.size)
        for layers, dropout in ((self.frozen, 0.0), (self.tuned, own.dropout)):
            if arrays := _arrays(layers):
                layer = functools.partial(_layer, own._replace(dropout=dropout), ids >= 0, training)
                values, _ = lax.scan(layer, values, (jnp.arange(len(arrays["mix"])), arrays))
        return values.reshape(*ids.shape, own.size)


def _arrays(variables: nnx.Dict) -> dict[str, Array]:
    return {name: variable[...] for name, variable in variables.items()}


def _normalised(values: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon) * scale + shift


def _layer(
    own: Architecture, present: Array, training: Training | None, values: Array, numbered: tuple[Array, dict]
) -> tuple[Array, None]:
    """`present` is [rows, length], and `values` [rows * length, size]."""
    (number, weights), (rows, length) = numbered, present.shape

    dtype = training.dtype if training and own.dtype == "float32" else jnp.dtype(own.dtype)

    def linear(name: str, inputs: Array) -> Array:
        return product(inputs, weights[name], dtype) + weights[f"{name}_bias"]

    def added(name: str, residual: Array, inputs: Array) -> Array:
        change = linear(name, inputs)
        if training and own.dropout:
            place = 1000 + 2 * number + (name == "down")  # apart from the numbers of the network's own layers
            change *= _kept(training.keys, place, length, own).reshape(change.shape)
        return _normalised(residual + change, weights[f"{name}_scale"], weights[f"{name}_shift"], own.epsilon)

    # [rows, heads, length, size / heads] each
    queries, keys, carried = linear("qkv", values).reshape(rows, length, 3, own.heads, -1).transpose(2, 0, 3, 1, 4)
    scores = queries @ keys.swapaxes(-1, -2) * queries.shape[-1] ** -0.5
    attended = jax.nn.softmax(jnp.where(present[:, None, None], scores, -1e9)) @ carried
    values = added("mix", values, attended.swapaxes(1, 2).reshape(values.shape))
    return added("down", values, jax.nn.gelu(linear("up", values), approximate=False)), None


def _kept(keys: Array, place: Array, length: int, own: Architecture) -> Array:
    """[rows, length, size]: dropout's factors. Each random word gives four of them, since drawing is slow."""

    def draw(key: Array) -> Array:
        words = jax.random.bits(jax.random.fold_in(key, place), (length, -(-own.size // 4)), jnp.uint32)
        return lax.bitcast_convert_type(words, jnp.uint8).reshape(length, -1)[:, : own.size]

    dropped = min(round(256 * own.dropout), 255)
    return (jax.vmap(draw)(keys) >= dropped) * np.float32(256 / (256 - dropped))

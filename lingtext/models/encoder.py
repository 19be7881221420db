"""The transformer encoder of BERT and RoBERTa, which turns subword pieces into the mean of their last hidden states."""

from __future__ import annotations

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from lingtext.core.storage import State
from lingtext.models.convolution import product
from lingtext.models.layers import Fixed, Training


class Architecture(NamedTuple):
    pieces: int  # the size of the vocabulary
    positions: int
    size: int
    inner: int  # the size of the feed-forward layers
    heads: int
    layers: int
    epsilon: float
    tuned_layers: int = 0  # how many of the top layers are fine-tuned; the others and the embeddings are frozen
    dropout: float = 0.0
    dtype: str = "float32"  # what the factors in the linear layers are rounded to

    @classmethod
    def of(cls, text: str) -> Architecture:
        return cls(**json.loads(text))

    def shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Returns the shapes of the weights. Each array under "layers" stacks all the layers, lowest first."""
        size, norm = self.size, {"scale": (self.size,), "shift": (self.size,)}
        kernels = {"qkv": (size, 3 * size), "mix": (size, size), "up": (size, self.inner), "down": (self.inner, size)}
        layer = kernels | {f"{name}_bias": shape[1:] for name, shape in kernels.items()}
        layer |= {f"{after}_{name}": shape for after in ("mix", "down") for name, shape in norm.items()}
        return {
            "embeddings": {"pieces": (self.pieces, size), "positions": (self.positions, size), **norm},
            "layers": {name: (self.layers, *shape) for name, shape in layer.items()},
        }


class Encoder(nnx.Module):
    def __init__(self, architecture: Architecture, weights: State | None = None) -> None:
        """Leave out `weights` where saved ones will replace them."""
        self.architecture, frozen = architecture, architecture.layers - architecture.tuned_layers
        if weights is None:
            shapes = architecture.shapes()
            weights = {
                key: {name: np.zeros(shape, np.float32) for name, shape in group.items()}
                for key, group in shapes.items()
            }
        layers = weights["layers"].items()
        self.embeddings = nnx.Dict({name: Fixed(array) for name, array in weights["embeddings"].items()})
        self.frozen = nnx.Dict({name: Fixed(array[:frozen]) for name, array in layers if frozen})
        self.tuned = nnx.Dict({name: nnx.Param(array[frozen:]) for name, array in layers if frozen < len(array)})

    def __call__(self, ids: Array, training: Training | None = None) -> Array:
        """Maps int32 ids [rows, length], padded with -1, to mean hidden states [rows, size]."""
        present = (ids >= 0)[..., None]
        return (self.states(ids, training) * present).sum(axis=1) / present.sum(axis=1).clip(1)

    def states(self, ids: Array, training: Training | None = None) -> Array:
        """Returns the hidden states after the last layer, [rows, length, size]."""
        architecture, embeddings = self.architecture, _arrays(self.embeddings)
        values = jnp.take(embeddings["pieces"], ids.clip(0), axis=0) + embeddings["positions"][: ids.shape[1]]
        values = _normalised(values, embeddings["scale"], embeddings["shift"], architecture.epsilon)
        # Flat, so that each product is one large matrix.
        values = values.reshape(-1, architecture.size)
        for layers, dropout in ((self.frozen, 0.0), (self.tuned, architecture.dropout)):
            if arrays := _arrays(layers):
                layer = functools.partial(_layer, architecture._replace(dropout=dropout), ids >= 0, training)
                values, _ = lax.scan(layer, values, (jnp.arange(len(arrays["mix"])), arrays))
        return values.reshape(*ids.shape, architecture.size)


def _arrays(variables: nnx.Dict) -> dict[str, Array]:
    return {name: variable[...] for name, variable in variables.items()}


def _normalised(values: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon) * scale + shift


def _layer(
    architecture: Architecture,
    present: Array,
    training: Training | None,
    values: Array,
    numbered: tuple[Array, dict[str, Array]],
) -> tuple[Array, None]:
    """Applies one transformer layer to `values` [rows * length, size]. `present` [rows, length] masks the padding."""
    (number, weights), (rows, length) = numbered, present.shape

    dtype = training.dtype if training and architecture.dtype == "float32" else jnp.dtype(architecture.dtype)

    def linear(name: str, inputs: Array) -> Array:
        return product(inputs, weights[name], dtype) + weights[f"{name}_bias"]

    def add_and_normalise(name: str, residual: Array, inputs: Array) -> Array:
        change = linear(name, inputs)
        if training and architecture.dropout:
            site = 1000 + 2 * number + (name == "down")  # clear of the numbers that `layers.dropout` uses
            change *= _dropout_factors(training.keys, site, length, architecture).reshape(change.shape)
        return _normalised(residual + change, weights[f"{name}_scale"], weights[f"{name}_shift"], architecture.epsilon)

    # [rows, heads, length, size / heads] each
    queries, keys, carried = (
        linear("qkv", values).reshape(rows, length, 3, architecture.heads, -1).transpose(2, 0, 3, 1, 4)
    )
    scores = queries @ keys.swapaxes(-1, -2) * queries.shape[-1] ** -0.5
    attended = jax.nn.softmax(jnp.where(present[:, None, None], scores, -1e9)) @ carried
    values = add_and_normalise("mix", values, attended.swapaxes(1, 2).reshape(values.shape))
    return add_and_normalise("down", values, jax.nn.gelu(linear("up", values), approximate=False)), None


def _dropout_factors(keys: Array, site: Array, length: int, architecture: Architecture) -> Array:
    """Returns dropout's factors, [rows, length, size]. Random bits are slow to draw, so each factor uses one byte."""

    def draw(key: Array) -> Array:
        words = jax.random.bits(jax.random.fold_in(key, site), (length, -(-architecture.size // 4)), jnp.uint32)
        return lax.bitcast_convert_type(words, jnp.uint8).reshape(length, -1)[:, : architecture.size]

    dropped = min(round(256 * architecture.dropout), 255)
    return (jax.vmap(draw)(keys) >= dropped) * np.float32(256 / (256 - dropped))

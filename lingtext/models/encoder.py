"""A transformer encoder, which turns a text's subword pieces into one vector.

This form is fine-tuned, and runs on accelerators. It is also the reference for the CPU's form, `models.transformer`.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from lingtext.core.storage import State
from lingtext.models.forms import product
from lingtext.models.layers import Fixed, Training
from lingtext.models.transformer import Architecture


class Encoder(nnx.Module):
    def __init__(self, architecture: Architecture, weights: State) -> None:
        self.architecture, frozen = architecture, architecture.layers - architecture.tuned_layers
        layers = weights["layers"].items()
        self.embeddings = nnx.Dict({name: Fixed(array) for name, array in weights["embeddings"].items()})
        self.frozen = nnx.Dict({name: Fixed(array[:frozen]) for name, array in layers if frozen})
        self.tuned = nnx.Dict({name: nnx.Param(array[frozen:]) for name, array in layers if frozen < len(array)})

    def __call__(self, ids: Array, training: Training | None = None) -> Array:
        """Maps int32 ids [rows, length], padded with -1, to pooled hidden states [rows, size]."""
        architecture = self.architecture
        pooled = slice(architecture.unpooled, architecture.unpooled + 1 if architecture.pooling == "cls" else None)
        states, present = self.states(ids, training)[:, pooled], (ids >= 0)[:, pooled, None]
        if architecture.pooling == "max":
            vectors = states.max(axis=1, where=present, initial=-1e9) * present.any(axis=1)
        else:
            vectors = (states * present).sum(axis=1) / present.sum(axis=1).clip(1)
        if architecture.unit_length:
            vectors *= lax.rsqrt((vectors**2).sum(axis=1, keepdims=True).clip(1e-24))
        return vectors

    def states(self, ids: Array, training: Training | None = None) -> Array:
        """Returns the hidden states after the last layer, [rows, length, size]."""
        architecture, embeddings, length = self.architecture, _arrays(self.embeddings), ids.shape[1]
        values = jnp.take(embeddings["pieces"], ids.clip(0), axis=0)
        if not architecture.modern:
            values += embeddings["positions"][:length]
        values = _normalised(values, embeddings["scale"], embeddings["shift"], architecture.epsilon)
        # Flat, so that each product is one large matrix.
        values = residual = values.reshape(-1, architecture.size)
        biases = None
        if architecture.distances:
            biases = jnp.take(embeddings["distances"], _distances(length) + architecture.positions - 1, axis=1)
        is_local, first = np.arange(architecture.layers) % architecture.global_every > 0, 0
        for layers, dropout in ((self.frozen, 0.0), (self.tuned, architecture.dropout)):
            if arrays := _arrays(layers):
                layer = functools.partial(_layer, architecture._replace(dropout=dropout), ids >= 0, biases, training)
                numbers = np.arange(len(arrays["mix"]))
                by_layer = numbers, is_local[first + numbers], arrays
                (values, residual), _ = lax.scan(layer, (values, residual), by_layer)
                first += len(numbers)
        return values.reshape(*ids.shape, architecture.size)


def _arrays(variables: nnx.Dict) -> dict[str, Array]:
    return {name: variable[...] for name, variable in variables.items()}


def _normalised(values: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon) * scale + shift


def _distances(length: int) -> Array:
    """Returns each key's position less each query's, [queries, keys]."""
    return jnp.arange(length) - jnp.arange(length)[:, None]


def _rotated(values: Array, cosines: Array, sines: Array) -> Array:
    low, high = jnp.split(values, 2, axis=-1)
    return jnp.concatenate([low * cosines - high * sines, high * cosines + low * sines], axis=-1)


def _layer(
    architecture: Architecture,
    present: Array,
    biases: Array | None,
    training: Training | None,
    state: tuple[Array, Array],
    layer: tuple[Array, Array, dict[str, Array]],
) -> tuple[tuple[Array, Array], None]:
    """Applies one transformer layer.

    Args:
        architecture: The encoder's.
        present: [rows, length], false for padding.
        biases: [heads, length, length], added to the attention scores.
        training: None at prediction.
        state: The normalised values and the residual, each [rows * length, size]. In BERT they are equal.
        layer: Its number, whether its attention is local, and its weights.
    """
    (values, residual), (number, is_local, weights), (rows, length) = state, layer, present.shape
    dtype = jnp.bfloat16 if architecture.dtype == "bfloat16" else training.dtype if training else jnp.float32

    def linear(name: str, inputs: Array) -> Array:
        return product(inputs, weights[name], dtype) + weights[f"{name}_bias"]

    def add_and_normalise(name: str, residual: Array, inputs: Array) -> tuple[Array, Array]:
        change = linear(name, inputs)
        if training and architecture.dropout:
            site = 1000 + 2 * number + (name == "down")  # clear of the numbers that `layers.dropout` uses
            change *= _dropout_factors(training.keys, site, length, architecture).reshape(change.shape)
        total = residual + change
        normalised = _normalised(total, weights[f"{name}_scale"], weights[f"{name}_shift"], architecture.epsilon)
        return normalised, total if architecture.modern else normalised

    # [rows, heads, length, size / heads] each
    queries, keys, carried = (
        linear("qkv", values).reshape(rows, length, 3, architecture.heads, -1).transpose(2, 0, 3, 1, 4)
    )
    visible = present[:, None, None]
    if architecture.modern:
        rotation = jnp.asarray(architecture.rotations(length))[is_local.astype(int)]
        queries, keys = _rotated(queries, *rotation), _rotated(keys, *rotation)
        visible &= ~is_local | (jnp.abs(_distances(length)) <= architecture.reach)
    scores = queries @ keys.swapaxes(-1, -2) * queries.shape[-1] ** -0.5
    attended = jax.nn.softmax(jnp.where(visible, scores if biases is None else scores + biases, -1e9)) @ carried
    values, residual = add_and_normalise("mix", residual, attended.swapaxes(1, 2).reshape(values.shape))
    inner = jax.nn.gelu(linear("up", values), approximate=False)
    return add_and_normalise("down", residual, inner * linear("gate", values) if architecture.modern else inner), None


def _dropout_factors(keys: Array, site: Array, length: int, architecture: Architecture) -> Array:
    """Returns dropout's factors, [rows, length, size]. Random bits are slow to draw, so each factor uses one byte."""

    def draw(key: Array) -> Array:
        words = jax.random.bits(jax.random.fold_in(key, site), (length, -(-architecture.size // 4)), jnp.uint32)
        return lax.bitcast_convert_type(words, jnp.uint8).reshape(length, -1)[:, : architecture.size]

    dropped = min(round(256 * architecture.dropout), 255)
    return (jax.vmap(draw)(keys) >= dropped) * np.float32(256 / (256 - dropped))

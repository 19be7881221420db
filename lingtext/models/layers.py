"""The parts that networks are made of. Weights start from NumPy, which has nothing to compile."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from lingtext.models.convolution import convolve_and_pool


class Table(nnx.Variable):
    """[ids, size]. Trained, but only in the rows that a step reads."""


class Fixed(nnx.Variable):
    """Set from the training data before the first step, and not trained."""


def _glorot(random: np.random.Generator, *shape: int) -> np.ndarray:
    limit = np.sqrt(6 / (np.prod(shape[:-1]) + shape[-1]))
    return random.uniform(-limit, limit, shape).astype(np.float32)


def embedding_table(random: np.random.Generator, ids: int, size: int, start: np.ndarray | None) -> Table:
    """Rows that `start` lacks are random, and small beside those that it has."""
    table = (random.random((ids, size), np.float32) - 0.5) * 0.2
    return Table(table if start is None else np.where(np.isnan(start), table, start))


class Scaler(nnx.Module):
    """Scales columns by their statistics on train. The store keeps raw values, which people can read."""

    def __init__(self, width: int, method: str, statistics: Mapping[str, np.ndarray] | None) -> None:
        shift, spread = np.zeros(width), np.ones(width)
        if statistics is not None and method == "maxabs":
            spread = statistics["largest"]
        elif statistics is not None and method == "rms":
            spread = np.sqrt(statistics["mean_square"])
        elif statistics is not None and method == "standard":
            shift = statistics["mean"]
            spread = np.sqrt(np.maximum(statistics["mean_square"] - shift**2, 0))
        self.shift = Fixed(shift.astype(np.float32))
        # A column that never varies in train has no trained weights, so it is switched off.
        self.scale = Fixed(np.divide(1, spread, out=np.zeros(width), where=spread > 1e-6).astype(np.float32))

    def __call__(self, values: Array) -> Array:
        return (values - self.shift[...]) * self.scale[...]


class Linear(nnx.Module):
    def __init__(self, random: np.random.Generator, inputs: int, outputs: int) -> None:
        self.kernel = nnx.Param(_glorot(random, inputs, outputs))
        self.bias = nnx.Param(np.zeros(outputs, np.float32))

    def __call__(self, values: Array) -> Array:
        return values @ self.kernel[...] + self.bias[...]


class PooledConvolution(nnx.Module):
    """lingCNN's convolutions, max-pooling, bias and ReLU."""

    def __init__(self, random: np.random.Generator, size: int, widths: Sequence[int], filters: int) -> None:
        self.kernels = nnx.Dict({f"width{w}": nnx.Param(_glorot(random, w, size, filters)) for w in widths})
        self.bias = nnx.Param(np.zeros(len(widths) * filters, np.float32))

    def __call__(self, learned: Array, fixed: Array, lengths: Array) -> Array:
        """[rows, length, P] and [rows, length, Q] -> [rows, widths * filters], narrowest first."""
        kernels = sorted((kernel[...] for kernel in self.kernels.values()), key=len)
        pooled = convolve_and_pool(learned, fixed, lengths, kernels)
        return jax.nn.relu(jnp.concatenate(pooled, axis=-1) + self.bias[...])


def dropout(values: Array, rate: float, keys: Array | None) -> Array:
    """`keys` has one key per row, so a row's mask is the same on any number of devices. None turns it off."""
    if keys is None or rate == 0:
        return values
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, values.shape[1:]))(keys)
    return jnp.where(kept, values / (1 - rate), 0)

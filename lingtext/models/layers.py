"""The parts that networks are made of. Weights are initialised in NumPy, which needs no compilation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from lingtext.core.blocks import Bag, Block
from lingtext.models.forms import convolve_and_pool, product


class Training(NamedTuple):
    """The inputs that a forward pass has only in training."""

    keys: Array  # a random key for each row, so that a row's dropout is the same on any number of devices
    dropout: Array  # [2]: the rate after pooling, and the rate after hidden layers
    dtype: DTypeLike  # what the factors of matrix products are rounded to


class Embedding(nnx.Variable):
    """A table [ids, size]. A training step updates only the rows that it reads."""


class Fixed(nnx.Variable):
    """Set from the training data before the first step, and not trained."""


def _glorot(random: np.random.Generator, *shape: int) -> np.ndarray:
    limit = np.sqrt(6 / (np.prod(shape[:-1]) + shape[-1]))
    return random.uniform(-limit, limit, shape).astype(np.float32)


def random_table(random: np.random.Generator, ids: int, size: int, limit: float, start: np.ndarray | None) -> Embedding:
    """Returns a table with the values of `start`, and uniform values within `limit` where `start` is NaN or absent."""
    table = np.zeros((ids, size), np.float32)
    if limit:
        random.random(dtype=np.float32, out=table)
        table -= 0.5
        table *= 2 * limit
    return Embedding(table if start is None else np.where(np.isnan(start), table, start))


class Scaler(nnx.Module):
    """Shifts and scales a block's columns by their statistics on train. A sparse block is only scaled."""

    def __init__(self, block: Block, fitted: Mapping[str, np.ndarray], may_be_uniform: bool = False) -> None:
        """With `may_be_uniform`, equal scales are applied as one number, which saves a look-up for each non-zero."""
        scale = fitted.get("scale", ())
        self.is_uniform = bool(may_be_uniform and block.kind == "sparse" and len(scale) and not np.ptp(scale))
        self.scale = Fixed(fitted.get("scale", np.ones(block.width, np.float32)))
        if block.kind != "sparse":
            self.shift = Fixed(fitted.get("shift", np.zeros(block.width, np.float32)))

    def __call__(self, values: Array | Bag) -> Array:
        if isinstance(values, Bag):
            return values.values * self.scale[...][0 if self.is_uniform else values.ids]
        return (values - self.shift[...]) * self.scale[...]


class Linear(nnx.Module):
    def __init__(self, random: np.random.Generator, inputs: int, outputs: int) -> None:
        # A layer that reads only sparse blocks has no kernel: their tables do its work.
        self.kernel = nnx.Param(_glorot(random, inputs, outputs)) if inputs else None
        self.bias = nnx.Param(np.zeros(outputs, np.float32))

    def __call__(self, values: Array, dtype: DTypeLike) -> Array:
        return self.bias[...] if self.kernel is None else product(values, self.kernel[...], dtype) + self.bias[...]


class PooledConvolution(nnx.Module):
    """lingCNN's convolutions, max-pooling, bias and ReLU."""

    def __init__(
        self, random: np.random.Generator, size: int, widths: Sequence[int], filters: int, scale: float
    ) -> None:
        """The kernels start at `scale` times Glorot's range."""
        self.kernels = nnx.Dict({f"width{w}": nnx.Param(scale * _glorot(random, w, size, filters)) for w in widths})
        self.bias = nnx.Param(np.zeros(len(widths) * filters, np.float32))

    def __call__(self, learned: Array, fixed: Array, lengths: Array, dtype: DTypeLike) -> Array:
        """Maps [rows, length, P] and [rows, length, Q] to [rows, widths * filters], with the narrowest width first."""
        kernels = sorted((kernel[...] for kernel in self.kernels.values()), key=len)
        return jax.nn.relu(convolve_and_pool(learned, fixed, lengths, kernels, dtype) + self.bias[...])


def dropout(values: Array, training: Training, layer: int) -> Array:
    """Applies dropout to the inputs of the layer with this number."""
    rate = training.dropout[min(layer, 1)]
    keys = jax.vmap(jax.random.fold_in, (0, None))(training.keys, layer) if layer else training.keys
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, values.shape[1:]))(keys)
    return jnp.where(kept, values / (1 - rate), 0)

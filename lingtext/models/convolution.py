"""Wide convolution with max-pooling over time, and its gradient.

`lax.conv` is many times slower on the CPU than the matrix products below. The gradient is written by
hand because pooling leaves one window per text and filter, so most of what autodiff multiplies is zero.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_vjp
def convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: Sequence[Array]) -> list[Array]:
    """For each kernel, each filter's largest response over the windows that hold part of the text.

    learned  [rows, length, P] and
    fixed    [rows, length, Q], which gets no gradient. Both are zero past a text's end.
    lengths  [rows]
    kernels  each [width, P + Q, filters]

    Returns one [rows, filters] per kernel. An empty text responds with zero.
    """
    tokens = jnp.concatenate([learned, fixed], axis=-1)
    return [_responses(tokens, lengths, kernel).max(axis=1) for kernel in kernels]


def _responses(tokens: Array, lengths: Array, kernel: Array) -> Array:
    """[rows, windows, filters]. Window `i` ends on token `i`; those in the padding get minus infinity."""
    rows, length, size = tokens.shape
    width, _, filters = kernel.shape
    # One product for all taps. Shifting and adding them then makes the windows, and the zero border.
    taps = tokens.reshape(-1, size) @ kernel.transpose(1, 0, 2).reshape(size, -1)
    taps = taps.reshape(rows, length, width, filters)
    summed = sum(jnp.pad(taps[:, :, tap], [(0, 0), (width - 1 - tap, tap), (0, 0)]) for tap in range(width))
    in_text = jnp.arange(length + width - 1) < jnp.maximum(lengths + width - 1, 1)[:, None]
    return jnp.where(in_text[..., None], summed, -jnp.inf)


def _forward(learned: Array, fixed: Array, lengths: Array, kernels: Sequence[Array]) -> tuple[list[Array], Any]:
    tokens = jnp.concatenate([learned, fixed], axis=-1)
    pooled, winners = [], []
    for kernel in kernels:
        responses = _responses(tokens, lengths, kernel)
        best = responses.max(axis=1)
        # A second maximum, over positions, vectorises where `argmax` does not.
        positions = jnp.arange(responses.shape[1], dtype=jnp.float32)[:, None]
        winners.append(jnp.where(responses == best[:, None], positions, 0).max(axis=1).astype(jnp.int32))
        pooled.append(best)
    return pooled, (learned, tokens, kernels, winners)


def _backward(saved: Any, gradients: list[Array]) -> tuple[Array, None, None, Sequence[Array]]:
    learned, tokens, kernels, winners = saved
    for_learned, for_kernels = jnp.zeros_like(learned), []
    for kernel, winner, gradient in zip(kernels, winners, gradients, strict=True):
        if learned.size:
            for_learned += _token_gradient(learned.shape, kernel, winner, gradient)
        for_kernels.append(_kernel_gradient(tokens, len(kernel), winner, gradient))
    return for_learned, None, None, type(kernels)(for_kernels)


def _token_gradient(shape: tuple[int, ...], kernel: Array, winner: Array, gradient: Array) -> Array:
    """[rows, length, P]: each filter's weights, added where it won."""
    rows, length, size = shape
    width, _, filters = kernel.shape
    won = jnp.where(jnp.arange(length + width - 1)[:, None] == winner[:, None], gradient[:, None], 0)
    windows = won.reshape(-1, filters) @ kernel[:, :size].transpose(2, 0, 1).reshape(filters, -1)
    windows = windows.reshape(rows, -1, width, size)
    return sum(windows[:, width - 1 - tap :, tap][:, :length] for tap in range(width))  # type: ignore[return-value]


def _kernel_gradient(tokens: Array, width: int, winner: Array, gradient: Array) -> Array:
    """[width, P + Q, filters]: the sum of each filter's winning windows."""
    size = tokens.shape[-1]
    bordered = jnp.pad(tokens, [(0, 0), (width - 1, width - 1), (0, 0)])
    # Flattened, a window is one contiguous slice, which the CPU reads in whole vectors.
    starts = (jnp.arange(len(tokens))[:, None] * bordered.shape[1] + winner) * size
    flat, slices = bordered.ravel(), lax.GatherDimensionNumbers((1,), (), (0,))

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        windows = lax.gather(flat, row[0][:, None], slices, (width * size,), mode="promise_in_bounds")
        return total + row[1][:, None] * windows, None

    # Row by row, the sum stays in cache. One gather for the whole batch is many times slower.
    total, _ = lax.scan(add_row, jnp.zeros((winner.shape[1], width * size), tokens.dtype), (starts, gradient), unroll=4)
    return total.reshape(-1, width, size).transpose(1, 2, 0)


convolve_and_pool.defvjp(_forward, _backward)

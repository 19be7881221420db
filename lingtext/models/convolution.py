"""A fast form, for the CPU, of `forms.reference_convolution` and its gradient.

`lax.conv` is many times slower on the CPU than one matrix product over gathered windows. The gradient
is written by hand because pooling leaves one window per text and filter: autodiff would spend twice
the forward pass on products with zero.

Tokens are kept flat, between borders of zeros, so that a window is one contiguous slice.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

# What the forward pass keeps for the backward pass.
_Residuals = tuple[Array, Array, Array, list[Array], list[Array]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def convolve_and_pool(
    learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike
) -> list[Array]:
    """Takes the arguments of `forms.reference_convolution`, and returns the same."""
    return _forward(learned, fixed, lengths, kernels, dtype)[0]


def product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """Multiplies two matrices after rounding them to `dtype`. The sums stay float32."""
    return jnp.dot(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def _slices(flat: Array, starts: Array, size: int) -> Array:
    """Returns the slice of `size` values at each of `starts`, [starts, size]."""
    dimensions = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
    return lax.gather(flat, starts.reshape(-1, 1), dimensions, (size,), mode="promise_in_bounds")


def _forward(
    learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike
) -> tuple[list[Array], _Residuals]:
    rows, length, _ = learned.shape
    border = max(map(len, kernels)) - 1
    flat = jnp.pad(jnp.concatenate([learned, fixed], axis=-1), [(0, 0), (border, border), (0, 0)]).ravel()
    row_starts = jnp.arange(rows) * (length + 2 * border)
    pooled, winners = [], []
    for kernel in kernels:
        width, size, filters = kernel.shape
        # [windows, rows]: where each window starts. Those past the end of a text repeat its last
        # window, so that padding cannot win and nothing has to be masked.
        ends = jnp.minimum(jnp.arange(length + width - 1)[:, None], jnp.maximum(lengths + width - 2, 0))
        starts = ends + border - (width - 1)
        windows = _slices(flat, (row_starts + starts) * size, width * size)
        responses = product(windows, kernel.reshape(-1, filters), dtype).reshape(-1, rows, filters)
        best = responses.max(axis=0)
        # A second maximum, over positions, vectorises where `argmax` does not.
        winner = jnp.where(responses == best, starts.astype(jnp.float32)[..., None], 0).max(axis=0)
        pooled.append(best)
        winners.append(winner.astype(jnp.int32))
    return pooled, (learned, flat, row_starts, kernels, winners)


def _backward(_dtype: DTypeLike, saved: _Residuals, gradients: list[Array]) -> tuple[Array, None, None, list[Array]]:
    learned, flat, row_starts, kernels, winners = saved
    _, length, size = learned.shape
    border = max(map(len, kernels)) - 1
    for_learned, for_kernels = jnp.zeros_like(learned), []
    for kernel, winner, gradient in zip(kernels, winners, gradients, strict=True):
        for_kernels.append(_kernel_gradient(flat, kernel.shape, row_starts[:, None] + winner, gradient))
        if size:
            bordered = _token_gradient(kernel[:, :size], length + 2 * border, winner, gradient)
            for_learned += bordered[:, border : border + length]
    return for_learned, None, None, for_kernels


# Both gradients go a row at a time, which keeps their sums in cache. All rows at once is ten times slower.


def _kernel_gradient(flat: Array, shape: tuple[int, ...], winner: Array, gradient: Array) -> Array:
    """Sums each filter's winning windows, times their gradients, into [width, inputs, filters]."""
    width, size, filters = shape

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return total + row[1][:, None] * _slices(flat, row[0] * size, width * size), None

    total, _ = lax.scan(add_row, jnp.zeros((filters, width * size), flat.dtype), (winner, gradient), unroll=4)
    return total.T.reshape(shape)


def _token_gradient(kernel: Array, length: int, winner: Array, gradient: Array) -> Array:
    """Adds each filter's weights, times its gradient, at its winning window. Returns [rows, length, learned size]."""
    _, size, filters = kernel.shape
    weights = kernel.reshape(-1, filters).T
    dimensions = lax.ScatterDimensionNumbers((1,), inserted_window_dims=(), scatter_dims_to_operand_dims=(0,))

    def one_row(row: tuple[Array, Array]) -> Array:
        zeros, updates = jnp.zeros(length * size, kernel.dtype), row[1][:, None] * weights
        return lax.scatter_add(zeros, row[0][:, None] * size, updates, dimensions, mode="promise_in_bounds")

    return lax.map(one_row, (winner, gradient)).reshape(-1, length, size)


convolve_and_pool.defvjp(_forward, _backward)

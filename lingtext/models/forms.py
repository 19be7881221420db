"""Operations with two forms: plain JAX, which accelerators run and tests take as the reference, and a CPU kernel."""

import os

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax
from jax.typing import DTypeLike

from lingtext.core.blocks import Bag
from lingtext.kernels import bags
from lingtext.kernels.lanes import LANES
from lingtext.models import convolution
from lingtext.models.foreign import call_kernel, can_call_kernels, start_xla

# A bag's product is split into parallel tasks of about this many multiplications.
_PRODUCTS_IN_TASK = 100_000


def uses_kernels() -> bool:
    """Returns whether steps call the CPU's kernels. With LINGTEXT_KERNELS=0, a CPU runs the accelerators' forms."""
    start_xla()
    return jax.default_backend() == "cpu" and os.environ.get("LINGTEXT_KERNELS") != "0" and can_call_kernels()


def product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """Multiplies two matrices after rounding them to `dtype`. The sums stay float32."""
    if right.shape[1] < LANES and uses_kernels():
        # With so few columns, XLA's products and their gradients are twice as fast on the CPU if each column is
        # contiguous. The barrier keeps it from undoing that.
        right = lax.optimization_barrier(right.T)
        return jnp.inner(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)
    return jnp.dot(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def reference_convolution(
    learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike
) -> Array:
    """Computes a wide convolution with max-pooling over time.

    Args:
        learned: Word vectors [rows, length, P], which are zero past the end of a text.
        fixed: Word features [rows, length, Q], padded likewise. They get no gradient.
        lengths: The number of tokens in each row, [rows].
        kernels: Each [width, P + Q, filters], from the narrowest to the widest.
        dtype: What the factors of the products are rounded to.

    Returns:
        [rows, kernels * filters]: each filter's largest response over the windows that overlap the text.
        An empty text gives zeros.
    """
    tokens, pooled = jnp.concatenate([learned, lax.stop_gradient(fixed)], axis=-1), []
    for kernel in kernels:
        # A product and not `lax.conv`, which `vmap` over a bundle's kernels would turn into a grouped convolution.
        border, count = len(kernel) - 1, tokens.shape[1] + len(kernel) - 1
        wide = jnp.pad(tokens, [(0, 0), (border, border), (0, 0)])
        windows = jnp.concatenate([wide[:, tap : tap + count] for tap in range(len(kernel))], axis=-1)
        responses = product(windows, kernel.reshape(-1, kernel.shape[2]), dtype)  # [rows, windows, filters]
        in_text = jnp.arange(count) < jnp.maximum(lengths + border, 1)[:, None]
        pooled.append(jnp.where(in_text[..., None], responses, -jnp.inf).max(axis=1))
    return jnp.concatenate(pooled, axis=-1)


def convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike) -> Array:
    """Runs the kernel on the CPU, and the reference on accelerators."""
    form = convolution.convolve_and_pool if uses_kernels() else reference_convolution
    return form(learned, fixed, lengths, kernels, dtype)


def look_up(bag: Bag, table: Array) -> Array:
    """Returns the rows of `table`, [ids, size], for a bag in which each id has the value 1 and an owner to itself."""
    if uses_kernels():  # XLA's own is several times as slow on the CPU, and uses one core
        return multiply_bag(bag, table, len(bag.ids))
    return jnp.take(table, bag.ids, axis=0, mode="fill", fill_value=0)


def multiply_bag(bag: Bag, table: Array, rows: int) -> Array:
    """Returns the sparse matrix in `bag` times `table`, [rows, size]. The CPU's form has no gradient."""
    if not uses_kernels():
        vectors = jnp.take(table, bag.ids, axis=0, mode="fill", fill_value=0)
        return jax.ops.segment_sum(vectors * bag.values[:, None], bag.owners, rows, indices_are_sorted=True)
    tasks = min(rows, 1 + bag.ids.size * table.shape[1] // _PRODUCTS_IN_TASK)
    return call_kernel(bags.multiply, [*bag, table], [ShapeDtypeStruct((rows, table.shape[1]), jnp.float32)], tasks)[0]

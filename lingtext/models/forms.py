"""The reference convolution, which accelerators run, and the choice between it and the CPU's kernel."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from lingtext.models import convolution


def platform() -> str:
    return jax.default_backend()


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
    tokens, pooled = jnp.concatenate([learned, lax.stop_gradient(fixed)], axis=-1).astype(dtype), []
    for kernel in kernels:
        border = len(kernel) - 1
        responses = lax.conv_general_dilated(
            tokens, kernel.astype(dtype), (1,), [(border, border)], dimension_numbers=("NWC", "WIO", "NWC")
        )
        in_text = jnp.arange(responses.shape[1]) < jnp.maximum(lengths + border, 1)[:, None]
        pooled.append(jnp.where(in_text[..., None], responses.astype(jnp.float32), -jnp.inf).max(axis=1))
    return jnp.concatenate(pooled, axis=-1)


def convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike) -> Array:
    """Runs the kernel on the CPU, and the reference on accelerators."""
    form = convolution.convolve_and_pool if platform() == "cpu" else reference_convolution
    return form(learned, fixed, lengths, kernels, dtype)

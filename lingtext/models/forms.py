"""The one place where the CPU and accelerators take different ways to the same result.

The convolution has two forms. The row-sparse update has one, made of gathers and scatters that every backend has.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lingtext.models import convolution


def platform() -> str:
    return jax.default_backend()


def convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: Any) -> list[Array]:
    """See `convolution.convolve_and_pool`, whose gradient loops over rows and would leave an accelerator idle."""
    if platform() == "cpu":
        return convolution.convolve_and_pool(learned, fixed, lengths, kernels, dtype)
    tokens, pooled = jnp.concatenate([learned, lax.stop_gradient(fixed)], axis=-1).astype(dtype), []
    for kernel in kernels:
        border = len(kernel) - 1
        responses = lax.conv_general_dilated(
            tokens, kernel.astype(dtype), (1,), [(border, border)], dimension_numbers=("NWC", "WIO", "NWC")
        )
        in_text = jnp.arange(responses.shape[1]) < jnp.maximum(lengths + border, 1)[:, None]
        pooled.append(jnp.where(in_text[..., None], responses.astype(jnp.float32), -jnp.inf).max(axis=1))
    return pooled

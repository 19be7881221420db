"""The CPU's form of `forms.reference_convolution`, whose loops are in `lingtext.kernels.convolution_jobs`.

`lax.conv` is many times slower on the CPU, and autodiff would spend most of the backward pass on products with zero.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike, DTypeLike

from lingtext.kernels import convolution_jobs as jobs
from lingtext.kernels.convolution import gap_and_positions
from lingtext.kernels.lanes import LANES, whole_vectors
from lingtext.kernels.tiles import TILE_ROWS
from lingtext.models.foreign import call_kernel

_TEXTS_IN_TASK = 8

# What the backward pass needs: the learned input for its shape, the fields of `Packed`, the kernels, and the winners.
_Residuals = tuple[Array, list[Array], list[Array], Array]


def convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: list[Array], dtype: DTypeLike) -> Array:
    """Takes the arguments of `forms.reference_convolution`, and returns the same."""
    learned, fixed, *kernels = (array.astype(dtype).astype(jnp.float32) for array in (learned, fixed, *kernels))
    return _convolve_and_pool(learned, fixed, lengths.astype(jnp.int32), kernels)


@jax.custom_vjp
def _convolve_and_pool(learned: Array, fixed: Array, lengths: Array, kernels: list[Array]) -> Array:
    return _forward(learned, fixed, lengths, kernels)[0]


def _forward(learned: Array, fixed: Array, lengths: Array, kernels: list[Array]) -> tuple[Array, _Residuals]:
    rows, length, size = learned.shape
    gap, positions = gap_and_positions(max(map(len, kernels)), rows, rows * length)
    *packed, word_count = call_kernel(
        jobs.pack_batch,
        [learned, fixed, lengths, np.int32(gap)],
        [
            ShapeDtypeStruct((1 + rows * length + TILE_ROWS, whole_vectors(size)), jnp.float32),
            ShapeDtypeStruct((positions,), jnp.int32),
            ShapeDtypeStruct((positions, fixed.shape[2]), jnp.float32),
            lengths,
            ShapeDtypeStruct((), jnp.int32),
        ],
    )
    packed.append(lengths)
    shape = rows, len(kernels) * kernels[0].shape[2]
    responses, starts = call_kernel(
        jobs.pool_batch,
        [*packed, word_count, _integers(size, len(kernels)), *kernels],
        [ShapeDtypeStruct(shape, jnp.float32), ShapeDtypeStruct(shape, jnp.int32)],
        _filter_tasks(kernels),
    )
    return responses, (learned, packed, kernels, starts)


def _backward(saved: _Residuals, gradients: Array) -> tuple[Array, None, None, list[Array]]:
    learned, packed, kernels, starts = saved
    (rows, _, size), for_learned = learned.shape, learned
    arguments: list[ArrayLike] = [*packed, starts, gradients, _integers(size, len(kernels))]
    for_kernels = call_kernel(jobs.kernel_gradients, arguments, kernels, _filter_tasks(kernels))
    if size:
        padded = (jnp.pad(kernel[:, :size], [(0, 0), (0, -size % LANES), (0, 0)]) for kernel in kernels)
        by_filter = [kernel.reshape(-1, kernel.shape[2]).T for kernel in padded]
        arguments = [packed[-1], starts, gradients, _integers(*map(len, kernels)), *by_filter]
        (for_learned,) = call_kernel(jobs.vector_gradients, arguments, [learned], -(-rows // _TEXTS_IN_TASK))
    return for_learned, None, None, list(for_kernels)


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


def _filter_tasks(kernels: list[Array]) -> int:
    return len(kernels) * whole_vectors(kernels[0].shape[2]) // LANES


_convolve_and_pool.defvjp(_forward, _backward)

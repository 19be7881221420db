"""Calls a Numba kernel from a jitted function on the CPU, through XLA's foreign function interface.

Unlike a Python callback, such a call never waits for the GIL, and JAX's persistent cache can keep the compiled step.
That step holds only the kernel's name, so it calls whatever code the running process has registered under that name.
"""

import contextlib
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike

from lingtext.core.errors import notice
from lingtext.core.once import called_once
from lingtext.core.parallel import cores, thread_limits
from lingtext.core.variables import environment_defaults
from lingtext.kernels.jobs import Kernel, LayoutCheck, handler

_checks: list[LayoutCheck] = []  # XLA keeps their addresses


@called_once
def start_xla() -> None:
    """Starts JAX's backend with no more threads than lingtext may use, unless the program has started it already."""
    with environment_defaults(thread_limits()):
        jax.local_devices()


@called_once
def can_call_kernels() -> bool:
    """Returns whether XLA describes a call as `lingtext.kernels.jobs` expects, and gives a notice if it does not."""
    _checks.append(check := LayoutCheck())
    name, shape = f"lingtext.layout_check_{len(_checks)}", ShapeDtypeStruct((1,), np.int32)
    start_xla()  # or a refused registration would be raised later, when it starts
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(check.function), platform="cpu")
        # Compiled ahead of time, the call runs at once even while a step is being traced.
        jax.jit(jax.ffi.ffi_call(name, shape)).lower(shape).compile()(np.zeros(1, np.int32)).block_until_ready()
    if not check.has_passed:
        notice(f"JAX {jax.__version__} cannot call lingtext's CPU kernels, so training is slower. Upgrade lingtext.")
    return check.has_passed


def call_kernel(
    kernel: Kernel,
    arguments: Sequence[ArrayLike],
    results: Sequence[ShapeDtypeStruct | Array],
    tasks: int = 1,
    in_place: Mapping[int, int] | None = None,
) -> Sequence[Array]:
    """Runs `kernel(job, task)` for each task, on all cores, and returns the arrays that it has written.

    Args:
        kernel: A plain function that Numba can compile. It gets its arrays with `lingtext.kernels.jobs.floats` and
            `integers`, and returns True.
        arguments: Arrays of float32 or int32.
        results: The shape and type of each result. Their memory is not cleared.
        tasks: How many parts the work has.
        in_place: Maps the position of an argument to that of the result which starts as that argument.
    """
    shapes = [ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    aliases = {argument + 1: result for argument, result in (in_place or {}).items()}
    call = jax.ffi.ffi_call(_registered(kernel), shapes, vmap_method="sequential", input_output_aliases=aliases)
    return call(np.array([tasks, min(tasks, cores())], np.int32), *arguments)


@called_once
def _registered(kernel: Kernel) -> str:
    name = f"{kernel.__module__}.{kernel.__name__}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler(kernel).ctypes), platform="cpu")
    return name

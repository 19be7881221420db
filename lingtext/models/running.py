"""Chooses how to run an encoder that is not being trained: in the CPU's kernels, or through JAX."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable

import numpy as np

from lingtext.core import forks
from lingtext.core.installation import require_jax
from lingtext.core.storage import State
from lingtext.models.transformer import Architecture, CpuEncoder

# Runs an encoder: from piece ids, int32 [texts, length] padded with -1, to float32 [texts, size].
Embed = Callable[[np.ndarray], np.ndarray]


def embedder(architecture: State, weights: State) -> Embed:
    """Returns a function that runs an encoder. One that runs on JAX gives way to the CPU's kernels after a fork."""
    require_jax("A model with an encoder")
    encoder = Architecture(**architecture)
    in_kernels = functools.cache(lambda: CpuEncoder(encoder, weights))
    if "jax" in forks.without_threads or (encoder.dtype != "bfloat16" and runs_in_kernels()):
        return in_kernels()
    from lingtext.models.embedder import Embedder

    on_devices = Embedder(encoder, weights)
    return lambda ids: (in_kernels() if "jax" in forks.without_threads else on_devices)(ids)


def runs_in_kernels() -> bool:
    """Returns whether JAX would run on the CPU's kernels. Without a plug-in for an accelerator, it is not imported."""
    if "jax" not in sys.modules and not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return os.environ.get("LINGTEXT_KERNELS") != "0"
    from lingtext.models.forms import uses_kernels

    return uses_kernels()

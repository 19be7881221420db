"""What a saved model needs from the layers above it, which it cannot import.

Only encoders and Orbax checkpoints need any of this. `lingtext.training.backend` has the one implementation.
"""

from collections.abc import Callable
from typing import Protocol, TypedDict

import numpy as np

from lingtext.core.storage import State
from lingtext.features.backend import BlockBackend
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.inference.workdir import HeadFolder, Run

# From the features of some texts to a network's raw outputs, float32 [texts, outputs].
CompiledForward = Callable[[Features], np.ndarray]


class Weights(TypedDict):
    """A Flax network's arrays, as nested dicts, which jit, Optax and Orbax all take as they are."""

    tables: State  # by block: [ids, size]. A step updates only the rows that its batch reads.
    params: State  # the "convolution", the "layers" and the tuned part of any "encoders"
    fixed: State  # not trained: the "scalers" and the frozen part of any "encoders"


class Backend(BlockBackend, Protocol):
    def compiled(self, run: Run, head: NetworkHead, weights: Weights) -> CompiledForward | None:
        """Returns the head's forward pass on JAX's devices, or None where JAX is not installed."""

    def read_checkpoint(self, folder: HeadFolder, run: Run, head: NetworkHead, step: int | None) -> State:
        """Returns the checkpoint at `step`, or else the best on dev, in the form of a finished head's state."""

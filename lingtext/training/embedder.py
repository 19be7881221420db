"""Runs an encoder that is not being trained through XLA, as an accelerator or bfloat16 needs."""

import functools

import jax
import numpy as np
from flax import nnx

from lingtext.core.storage import State
from lingtext.extraction.batches import padded_length
from lingtext.models.encoder import Architecture, Encoder
from lingtext.training.compilation_cache import compilation_cache

# Each length has three batch sizes (0 means one text), so that a few texts are not padded to a full batch.
_PIECES_PER_BATCH = (2048, 256, 0)


class Embedder:
    def __init__(self, architecture: Architecture, weights: State) -> None:
        self._size = architecture.size
        self._structure, state = nnx.split(Encoder(architecture._replace(tuned_layers=0, dropout=0.0), weights))
        self._state = jax.device_put(state)

    @compilation_cache()
    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """Maps int32 piece ids [texts, length], padded with -1, to float32 vectors [texts, size]."""
        vectors = np.empty((len(ids), self._size), np.float32)
        lengths = padded_length((ids >= 0).sum(axis=1), 4).clip(max=ids.shape[1])
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            while len(rows):
                sizes = [max(1, pieces // length) for pieces in _PIECES_PER_BATCH]
                size = next(size for size in sizes if size <= 2 * len(rows) - 1 or size == 1)
                chosen, rows = rows[:size], rows[size:]
                batch = np.pad(ids[chosen, :length], [(0, size - len(chosen)), (0, 0)], constant_values=-1)
                vectors[chosen] = np.asarray(_encode(self._structure, self._state, batch))[: len(chosen)]
        return vectors


@functools.partial(jax.jit, static_argnums=0)
def _encode(structure: nnx.GraphDef, state: nnx.State, ids: jax.Array) -> jax.Array:
    return nnx.merge(structure, state)(ids)

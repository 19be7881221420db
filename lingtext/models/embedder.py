"""Runs an encoder that is not being trained through XLA, on all local devices, as an accelerator or bfloat16 needs."""

from collections.abc import Iterator

import jax
import numpy as np
from flax import nnx

from lingtext.core.blocks import padded_length
from lingtext.core.storage import State
from lingtext.models import forms
from lingtext.models.compilation_cache import compilation_cache
from lingtext.models.devices import Devices, explaining_exhaustion
from lingtext.models.encoder import Architecture, Encoder

# The batch sizes on one device, in pieces, where 0 means one text. The smaller ones spare a few texts a full batch.
_PIECES_ON_A_CPU, _PIECES_ON_AN_ACCELERATOR = (2048, 256, 0), (32768, 4096, 512)


class Embedder:
    def __init__(self, architecture: Architecture, weights: State) -> None:
        self._size, self._devices = architecture.size, Devices()
        structure, state = nnx.split(Encoder(architecture._replace(tuned_layers=0, dropout=0.0), weights))
        self._state, concatenate = self._devices.put(state), self._devices.concatenate

        def encode(state: nnx.State, ids: jax.Array) -> jax.Array:
            return concatenate(nnx.merge(structure, state)(ids))

        self._encode = self._devices.compile(encode, structure, rows_axis=0)

    @compilation_cache()
    @explaining_exhaustion("Lower the encoder's max_pieces, or choose a smaller encoder.")
    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """Maps int32 piece ids [texts, length], padded with -1, to float32 vectors [texts, size]."""
        # Results are read only at the end, so the next batch is sent while the devices work.
        pending = [(rows, self._encode(self._state, batch)) for rows, batch in self._batches(ids)]
        vectors = np.empty((len(ids), self._size), np.float32)
        for rows, encoded in pending:
            vectors[rows] = np.asarray(encoded)[: len(rows)]
        return vectors

    def _batches(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the positions of texts of about one length, and their ids, padded to one of a few shapes."""
        # On an accelerator, compiling another shape costs more than padding does.
        budgets, steps = (_PIECES_ON_A_CPU, 4) if forms.uses_kernels() else (_PIECES_ON_AN_ACCELERATOR, 1)
        lengths = padded_length((ids >= 0).sum(axis=1), steps).clip(max=ids.shape[1])
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            sizes = [max(1, pieces // length) * self._devices.count for pieces in budgets]
            while len(rows):
                size = next((size for size in sizes if size < 2 * len(rows)), sizes[-1])
                chosen, rows = rows[:size], rows[size:]
                yield chosen, np.pad(ids[chosen, :length], [(0, size - len(chosen)), (0, 0)], constant_values=-1)

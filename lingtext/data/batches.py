"""Which rows make each batch, and how they are gathered. Nothing here needs TensorFlow or JAX."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingtext.blocks import Batch, Block


class Features(NamedTuple):
    """The blocks of many texts, unpadded."""

    starts: Any  # [texts]: where each text begins in the token blocks
    lengths: Any  # int32 [texts]
    labels: Any  # int32 [texts]
    per_token: dict[str, Any]  # [tokens, ...]
    per_text: dict[str, Any]  # [texts, ...]

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        values: dict[str, np.ndarray],
        lengths: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> Features:
        per_token = {block.name: values[block.name] for block in blocks if block.kind != "dense"}
        per_text = {block.name: values[block.name] for block in blocks if block.kind == "dense"}
        labels = np.zeros(len(lengths), np.int32) if labels is None else labels
        return cls(np.cumsum(lengths, dtype=np.int64) - lengths, lengths.astype(np.int32), labels, per_token, per_text)

    def only(self, blocks: Sequence[Block]) -> Features:
        """Without the blocks that a model does not read. With no token block left, lengths stop mattering."""
        names = {block.name for block in blocks}
        per_token, per_text = (
            {k: v for k, v in group.items() if k in names} for group in (self.per_token, self.per_text)
        )
        lengths = self.lengths if per_token else np.zeros_like(self.lengths)
        return self._replace(lengths=lengths, per_token=per_token, per_text=per_text)


def gather(features: Features, rows: Any, length: int, xp: Any = np) -> Batch:
    """The batch for `rows`, which may have any shape. `xp` is NumPy, or jax.numpy for data on a device."""

    def take(array: Any, index: Any, wanted: Any) -> Any:
        if len(array) == 0:  # every text is empty
            return xp.zeros(index.shape + array.shape[1:], array.dtype)
        taken = xp.take(array, xp.where(wanted, index, 0), axis=0)
        return xp.where(wanted.reshape(wanted.shape + (1,) * (array.ndim - 1)), taken, 0)

    real = rows >= 0
    lengths = take(features.lengths, rows, real)
    positions = take(features.starts, rows, real)[..., None] + xp.arange(length)
    in_text = xp.arange(length) < lengths[..., None]
    blocks = {name: take(array, positions, in_text) for name, array in features.per_token.items()}
    blocks |= {name: take(array, rows, real) for name, array in features.per_text.items()}
    return Batch(rows, lengths, take(features.labels, rows, real), blocks)


def padded_length(lengths: np.ndarray, steps_per_doubling: int) -> np.ndarray:
    """Rounds up to one of a few lengths, since each is compiled apart. For 4: 16, 20, 24, 28, 32, 40, ..."""
    lengths = np.maximum(lengths, 16)
    step = 2 ** np.floor(np.log2(lengths)).astype(np.int64) // steps_per_doubling
    return -(-lengths // step) * step


class Schedule:
    """The training batches, as a pure function of the seed, the epoch and the position in it.

    An epoch is a list of *calls*. A call holds `steps_per_call` batches of texts with one padded length.
    """

    def __init__(self, features: Features, batch_size: int, steps_per_call: int, devices: int, seed: int) -> None:
        self.features = features
        self.batch_size, self.devices, self.seed = batch_size, devices, seed
        self.examples = len(features.lengths)
        self.steps_per_epoch = -(-self.examples // batch_size)
        self.steps_per_call = min(steps_per_call, self.steps_per_epoch)
        self.calls_per_epoch = -(-self.steps_per_epoch // self.steps_per_call)
        self._padded = padded_length(features.lengths, 4)
        self.plan = functools.lru_cache(maxsize=2)(self._plan)

    def batches(self, epoch: int, call: int) -> Batch:
        """Arrays are [steps_per_call, rows, ...]. One call an epoch may end in batches of padding alone."""
        rows, lengths = self.plan(epoch)
        return gather(self.features, rows[call], int(lengths[call]))

    def _plan(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows [calls, steps_per_call, rows] and padded lengths [calls]."""
        random = np.random.default_rng([self.seed, epoch])
        per_call = self.steps_per_call * self.batch_size
        order = random.permutation(self.examples)
        order = order[np.argsort(self._padded[order], kind="stable")]
        lengths = np.maximum.reduceat(self._padded[order], np.arange(0, self.examples, per_call))

        rows: np.ndarray = np.full((self.calls_per_epoch, per_call), -1, np.int32)
        for call in range(self.calls_per_epoch):  # mixes the lengths within a call that spans several
            members = random.permutation(order[call * per_call : (call + 1) * per_call])
            rows[call, : len(members)] = members
        rows = rows.reshape(-1, self.steps_per_call, self.batch_size)
        # Padding lets any number of devices share a batch, which so stays the same batch.
        rows = np.pad(rows, [(0, 0), (0, 0), (0, -self.batch_size % self.devices)], constant_values=-1)
        shuffled = random.permutation(self.calls_per_epoch)
        return rows[shuffled], lengths[shuffled]


# Tokens per device in a batch for prediction: a long text gets a short batch, and pads no others.
_TOKENS_PER_BATCH = 3072


def prediction_batches(features: Features, devices: int) -> Iterator[Batch]:
    """Every row once, grouped by length."""
    padded = padded_length(features.lengths, 2)
    for length in np.unique(padded).tolist():
        size = max(1, _TOKENS_PER_BATCH // length) * devices
        rows = np.flatnonzero(padded == length).astype(np.int32)
        for chunk in np.pad(rows, (0, -len(rows) % size), constant_values=-1).reshape(-1, size):
            yield gather(features, chunk, length)

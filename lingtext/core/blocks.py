"""The types that pass between data and models: what a block is, and what a batch holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np

from lingtext.core.settings import ModelSettings

if TYPE_CHECKING:
    from jax import Array


@dataclasses.dataclass(frozen=True)
class Block:
    """Describes one named block of features. Its `kind` says what a batch holds for it.

    "ids"     int32 [rows, length], each below `width`
    "token"   float32 [rows, length, width]
    "dense"   float32 [rows, width]
    "sparse"  a Bag
    "pieces"  int32 [rows, length] of subword ids, padded with -1, which an encoder turns into `width` values
    """

    name: str
    kind: Literal["ids", "token", "dense", "sparse", "pieces"]
    width: int
    architecture: str = ""  # of the encoder of a "pieces" block, as JSON

    def is_read_by(self, model: ModelSettings) -> bool:
        """Whether a config's `model` group has this kind of block switched on."""
        if self.kind in ("ids", "pieces"):
            return model.embeddings
        return model.word_features if self.kind == "token" else model.sentence_features


class Entry(NamedTuple):
    """Where a block with one value per text (dense, sparse or encoded) joins the layers of a Flax head."""

    name: str
    layer: int
    # How many of the layer's inputs it provides. With 0, a sparse block's table is added straight to the layer's sums.
    size: int


def entries_of(blocks: Sequence[Block], model: ModelSettings, layers: int) -> list[Entry]:
    """Returns where each of the blocks with one value per text joins a network with so many layers."""
    entries = []
    for block in (block for block in blocks if block.kind in ("dense", "sparse", "pieces")):
        options = model.block(block.name)
        layer = min(options.layer, layers - 1) if options.layer >= 0 else layers - 1
        entries.append(Entry(block.name, layer, options.embedding if block.kind == "sparse" else block.width))
    return entries


class Weights(TypedDict):
    """A Flax network's arrays, as nested dicts, which jit, Optax and Orbax all take as they are."""

    tables: dict[str, Any]  # by block: [ids, size]. A step updates only the rows that its batch reads.
    params: dict[str, Any]  # the "convolution", the "layers" and the tuned part of any "encoders"
    fixed: dict[str, Any]  # not trained: the "scalers" and the frozen part of any "encoders"


class Bag(NamedTuple):
    """The non-zeros of a batch's sparse block, end to end. Each device has an equal part, padded at its end."""

    ids: Array  # int32 [capacity]: columns
    values: Array  # float32 [capacity]
    owners: Array  # int32 [capacity]: each entry's row on its device, ascending; padding is one past the last row


class Batch(NamedTuple):
    """The rows of one step. Zeros pad each text to the batch's length, and the batch to its number of rows.

    The types are those that a model sees. A feed on the host fills the fields with NumPy arrays, which JAX converts.
    """

    rows: Array  # int32 [rows]: positions in the split, -1 for padding
    lengths: Array  # int32 [rows]: the number of tokens in each text
    labels: Array  # int32 [rows], or float32 in regression, or int8 [rows, classes] for several labels
    weights: Array  # float32 [rows]
    blocks: dict[str, Any]  # by name: an Array or a Bag, as the Block's kind says


def padded_length(lengths: np.ndarray, steps_per_doubling: int) -> np.ndarray:
    """Rounds lengths up to a geometric grid. With 4 steps per doubling, it is 16, 20, 24, 28, 32, 40, ..."""
    lengths = np.maximum(lengths, 16)
    step = 2 ** np.floor(np.log2(lengths)).astype(np.int64) // steps_per_doubling
    return -(-lengths // step) * step

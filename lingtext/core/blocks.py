"""The types that pass between data and models: what a block is, and what a batch holds."""

import dataclasses
from typing import Any, Literal, NamedTuple

from lingtext.core.settings import ModelSettings

_SWITCHES = {"ids": "embeddings", "token": "word_features", "dense": "sentence_features", "sparse": "sentence_features"}
_SWITCHES["pieces"] = "embeddings"


@dataclasses.dataclass(frozen=True)
class Block:
    """One named block of features. In a batch it is

    "ids"     int32 [rows, length], each below `width`
    "token"   float32 [rows, length, width]
    "dense"   float32 [rows, width]
    "sparse"  a Bag
    "pieces"  int32 [rows, length], padded with -1, of which an encoder in the network makes `width` values
    """

    name: str
    kind: Literal["ids", "token", "dense", "sparse", "pieces"]
    width: int
    architecture: str = ""  # that encoder's, as JSON

    def is_read_by(self, model: ModelSettings) -> bool:
        """Whether a config's `model` group has this kind of block switched on."""
        return getattr(model, _SWITCHES[self.kind])


class Bag(NamedTuple):
    """The non-zeros of a batch, end to end. Each device has its own stretch, padded at the end."""

    ids: Any  # int32 [capacity]: columns
    values: Any  # float32 [capacity]
    owners: Any  # int32 [capacity]: ascending positions among the device's rows; one past the last for padding


class Batch(NamedTuple):
    """Padded with zeros, both past the end of a text and in rows that only fill the batch up."""

    rows: Any  # int32 [rows]: positions in the split, -1 for padding
    lengths: Any  # int32 [rows]: tokens
    labels: Any  # int32 [rows], or float32 in regression, or int8 [rows, classes] for several labels
    weights: Any  # float32 [rows]
    blocks: dict[str, Any]

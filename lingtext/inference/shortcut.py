"""Finds a model's shortcut: a fused path from raw texts to logits, which some kinds of model have.

A shortcut gives what the pipeline and the forward pass would, and a test holds the two equal. It skips the tables and
matrices between their stages, which take most of the time for a single text.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from lingtext.features.pipeline import Pipeline
from lingtext.inference.forward import ForwardPass
from lingtext.inference.hashed_linear import HashedLinear
from lingtext.inference.lexicon_cnn import LexiconCnn
from lingtext.inference.tfidf_linear import TfidfLinear

# Each has a class method `of(pipeline, forward)`, which returns a Shortcut, or None for a model of another kind.
_KINDS = (HashedLinear, TfidfLinear, LexiconCnn)


class Shortcut(Protocol):
    """Scores texts that are valid Unicode. Several threads may call it at once."""

    def __call__(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns calibrated logits or values, float32 [texts, outputs], for one or more texts."""

    def one(self, text: str) -> np.ndarray:
        """Returns calibrated logits or values, float32 [outputs], with as little Python on the way as can be."""


def find_shortcut(pipeline: Pipeline, forward_passes: Sequence[ForwardPass]) -> Shortcut | None:
    """Returns the shortcut of the first kind that suits a model. An ensemble has none, nor has a reader of columns."""
    if len(forward_passes) != 1 or pipeline.data_columns:
        return None
    return next(filter(None, (kind.of(pipeline, forward_passes[0]) for kind in _KINDS)), None)

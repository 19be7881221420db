"""What extractors need from the layers above them, which they cannot import.

Running a transformer and training a network both need JAX. Whoever builds a pipeline passes in an object that can do
them. `lingtext.training.backend` has the one implementation.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State
from lingtext.features.extractor import Embed, Extractor
from lingtext.text.corpus import Corpus


class Recipe(NamedTuple):
    """A small network that an extractor wants trained."""

    inputs: Mapping[str, Extractor]  # the fitted extractors whose blocks it reads
    tables: Mapping[str, np.ndarray | None]  # the initial values of each block's embedding table
    overrides: Mapping[str, object]  # the network's config, by dotted key
    epochs: int
    folds: int


class Trained(NamedTuple):
    """The networks that a recipe gave."""

    blocks: list[Block]  # the blocks that the networks read
    classes: int  # 0 in regression
    weights: State  # from all the training rows
    fold_weights: list[State]  # each from the rows outside one fold


class BlockBackend(Protocol):
    """The operations that need JAX."""

    def embedder(self, architecture: State, weights: State) -> Embed:
        """Returns a function that runs a pretrained encoder."""

    def train_block(self, recipe: Recipe, shards: Iterable[Corpus]) -> Trained:
        """Trains a recipe's network on the labelled shards, and again without each fold."""


@dataclasses.dataclass
class BackedExtractor(Extractor):
    """An extractor whose pipeline gives it a backend."""

    def use(self, backend: BlockBackend) -> None:
        self._backend = backend

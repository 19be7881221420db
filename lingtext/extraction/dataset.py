"""The extracted features and the labels of every split."""

import dataclasses

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State
from lingtext.evaluation.scored import Kinship
from lingtext.features.values import Features


@dataclasses.dataclass
class Dataset:
    """What heads learn from and are scored on."""

    blocks: list[Block]
    labels: list[str]  # the classes of train, sorted; empty in regression
    splits: dict[str, Features]
    tables: State = dataclasses.field(default_factory=dict)  # by block: initial weights, such as word vectors
    unseen: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by split: labels that train lacks
    # Target probabilities, float32 [training rows, classes], if a teacher has labelled some of the rows.
    targets: np.ndarray | None = None
    units: np.ndarray | None = None  # uint64 [training rows], equal for the rows that must share an inner fold
    kinship: dict[str, Kinship] = dataclasses.field(default_factory=dict)  # by held-out split

    def labels_of(self, split: str) -> list[str]:
        """Returns the names of a split's label ids: the classes of train, and then those that train lacks."""
        return self.labels + self.unseen.get(split, [])

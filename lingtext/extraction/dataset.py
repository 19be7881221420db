"""The extracted features and the labels of every split."""

import dataclasses
from typing import Any

import numpy as np

from lingtext.core.blocks import Block
from lingtext.features.values import Features


@dataclasses.dataclass
class Dataset:
    """What heads learn from and are scored on."""

    blocks: list[Block]
    labels: list[str]  # those of train, sorted; none in regression
    splits: dict[str, Features]
    tables: dict[str, Any] = dataclasses.field(default_factory=dict)  # starting values, by block
    unseen: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by split: labels that train lacks
    # float32 [train's rows, classes] of probabilities, where a teacher has labelled some.
    targets: np.ndarray | None = None

    def labels_of(self, split: str) -> list[str]:
        """The names of a split's label ids."""
        return self.labels + self.unseen.get(split, [])

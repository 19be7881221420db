"""The extracted features and the labels of every split."""

import dataclasses

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State
from lingtext.evaluation.scored import Kinship
from lingtext.features.values import Features
from lingtext.text import chunks


@dataclasses.dataclass
class Dataset:
    """What heads learn from and are scored on."""

    blocks: list[Block]
    labels: list[str]  # the classes of train, sorted; empty in regression
    splits: dict[str, Features]
    tables: State = dataclasses.field(default_factory=dict)  # by block: initial weights, such as word vectors
    unseen: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by split: labels that train lacks
    # For train and dev, float32 [rows, classes], if some labels were given as probabilities or came from a teacher.
    probabilities: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    units: np.ndarray | None = None  # uint64 [training rows], equal for the rows that must share an inner fold
    kinship: dict[str, Kinship] = dataclasses.field(default_factory=dict)  # of the whole rows, by held-out split
    # With data.chunk, `splits` hold pieces of documents. This has where each document starts, [documents + 1] by split.
    pieces: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    whole: Features | None = None  # if it is at hand: features that start with train's rows, and then have dev's

    def firsts(self, split: str) -> np.ndarray:
        """Returns the position of each whole row's first piece, [rows]."""
        return self.pieces[split][:-1] if self.pieces else np.arange(len(self.splits[split].labels))

    def gold(self, split: str) -> np.ndarray:
        """Returns the labels of a split's whole rows."""
        return self.splits[split].labels[self.firsts(split)] if self.pieces else self.splits[split].labels

    def of_whole_rows(self, split: str, outputs: np.ndarray) -> np.ndarray:
        """Returns the outputs of a split's whole rows, given those of its features."""
        return chunks.mean_by_document(outputs, self.pieces[split]) if self.pieces else outputs

    def units_of(self, split: str) -> np.ndarray | None:
        """Returns the `units` of a split's features."""
        if split == "train":
            return self.units
        return self.kinship[split].units[chunks.documents_of(self.pieces[split]) if self.pieces else slice(None)]

    def labels_of(self, split: str) -> list[str]:
        """Returns the names of a split's label ids: the classes of train, and then those that train lacks."""
        return self.labels + self.unseen.get(split, [])

"""The matrices that a head reads, and the registry of heads. A saved plug-in head needs both in order to predict."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from lingtext.core.dealing import inner_turns, sparse_labels
from lingtext.core.registry import Registry
from lingtext.core.settings import Task
from lingtext.features.extractor import Matrix
from lingtext.features.values import side_by_side

HEADS: Registry[Any] = Registry("head")  # of the subclasses of `lingtext.heads.Head`


@dataclasses.dataclass
class Examples:
    """The rows that a matrix head learns from or scores.

    Attributes:
        blocks: A scaled float32 matrix [rows, width] for each block, dense or sparse.
        classes: The number of classes, which is 0 in regression.
        labels: int32 class ids [rows], int8 0 or 1 [rows, classes] in the multilabel task, or float32 values [rows]
            in regression. None when predicting.
        weights: Each row's weight in the loss, float32 [rows]. None when predicting.
        task: What is predicted. If it is left out, `classes` and the shape of `labels` decide it.
        units: Integers [rows], equal for the rows of one group and for copies of a row. None if all are unrelated.
        probabilities: float32 [rows, classes], if the labels were given as probabilities. `labels` has the likeliest.
        documents: Integers [rows], equal for the pieces of one text, whose logits are averaged. None without pieces.
    """

    blocks: dict[str, Matrix]
    classes: int
    labels: Any = None
    weights: Any = None
    task: Task = Task.CLASSIFICATION
    units: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    documents: np.ndarray | None = None

    def __post_init__(self) -> None:
        # lingtext always passes the task, but a plug-in that builds its own Examples need not.
        if not self.classes:
            self.task = Task.REGRESSION
        elif np.ndim(self.labels) == 2:
            self.task = Task.MULTILABEL

    @cached_property
    def matrix(self) -> Matrix:
        """All the blocks side by side, [rows, total width]. It is sparse if any block is."""
        return side_by_side(list(self.blocks.values()))

    @cached_property
    def by_label(self) -> Any:
        """In the multilabel task, `labels` as a CSC array, from which some labels' columns are quickly cut."""
        return sparse_labels(self.labels).tocsc()

    def take(self, rows: np.ndarray) -> "Examples":
        """Picks some of the labelled rows.

        Args:
            rows: Their positions.

        Returns:
            The examples of those rows.
        """
        rest = (None if each is None else each[rows] for each in (self.units, self.probabilities, self.documents))
        blocks = {name: block[rows] for name, block in self.blocks.items()}
        return Examples(blocks, self.classes, self.labels[rows], self.weights[rows], self.task, *rest)

    def folds(self, count: int, seed: int = 0) -> np.ndarray:
        """Assigns labelled rows to folds, which keep related rows together and spread each label evenly.

        Args:
            count: The number of folds. Where each class has fewer units than that, the last folds are empty.
            seed: The seed of the random assignment.

        Returns:
            int64 [rows], each from 0 to `count` - 1.
        """
        units = np.arange(len(self.labels)) if self.units is None else self.units
        return inner_turns(units, self.labels, seed) % count

    def by_block(self, kernel: np.ndarray) -> dict[str, np.ndarray]:
        """Splits a weight matrix by block.

        Args:
            kernel: Weights with one row for each column of `matrix`.

        Returns:
            Each block's rows of `kernel`, by the block's name.
        """
        ends = np.cumsum([block.shape[1] for block in self.blocks.values()])
        return dict(zip(self.blocks, np.split(kernel, ends[:-1]), strict=True))

"""Lowers a classifier's confidence in a text of which it knows almost nothing.

Such a text has a short vector, which leaves only the bias. That is the answer for a text which lacks every telling
word, and it may be a very sure one: a post with no word of thanks is surely not thanks, unless it is in Greek.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from lingtext.core.blocks import Block
from lingtext.core.settings import Task
from lingtext.core.storage import State
from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.models.linear import squared_lengths

# Margins shrink where a text's known share is under this part of the usual one. Another language in the same script
# has about half. They keep a little of their size, so that none tie.
_BAR, _POWER, _LEAST = 0.7, 3, 0.02


class Doubt(NamedTuple):
    """Shrinks a text's margins towards 0, the more the less of it is known. That never changes its label."""

    bars: dict[Block, float]  # a text's known share in a block is the squared length of its vector
    offsets: np.ndarray  # of the decision rule
    none: (
        int | None
    )  # the label for texts of no class. That is the right answer to an unknown text, so it stays as sure

    @classmethod
    def of(
        cls, task: Task, pipeline: Pipeline, blocks: Sequence[Block], offsets: Sequence[float], none: int | None
    ) -> Self | None:
        """Returns None unless n-grams are all that the model reads, since any other block may still know the text."""
        bags = {block: pipeline.extractors[block.name] for block in blocks}
        if task != Task.CLASSIFICATION or not all(isinstance(bag, NgramBag) for bag in bags.values()):
            return None
        bars = {block: _BAR * share for block, bag in bags.items() if (share := bag.state.get("usual_share"))}
        return cls(bars, np.array(offsets, np.float32), none) if bars else None

    def known(self, features: Features) -> np.ndarray:
        """Returns each text's known share over its bar, in the block where that is highest, [texts]."""
        shares = [
            squared_lengths(scipy.sparse.csr_array(features.matrix(block))) / bar for block, bar in self.bars.items()
        ]
        return np.max(shares, axis=0)

    def __call__(self, logits: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Changes logits [texts, classes] in place, and returns them."""
        if known.min() < 1:
            rows = np.flatnonzero((known < 1) & ((logits + self.offsets).argmax(axis=1) != self.none))
            logits[rows] = (logits[rows] + self.offsets) * (known[rows, None] ** _POWER).clip(_LEAST) - self.offsets
        return logits

    def state(self) -> State:
        return {"bars": {block.name: bar for block, bar in self.bars.items()}, "power": _POWER, "least": _LEAST}

"""The feature protocol."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from lingtext.registry import Registry
from lingtext.storage import State
from lingtext.text.corpus import Corpus


@dataclasses.dataclass
class Extractor:
    """Makes one block of features. Subclasses are dataclasses, whose fields are their config options.

    `kind` says what `transform` returns:

        "token"   float32 [tokens, columns], or int32 [tokens] of positions in `columns`
        "dense"   float32 [texts, columns]
    """

    kind: ClassVar[Literal["token", "dense"]]

    def __post_init__(self) -> None:
        # All that `fit` learns, as NumPy arrays and JSON values. It is what gets saved.
        self.state: State = {}

    def needs(self) -> list[str]:
        """What must be at hand: `negation`, `tags:NAME`, `lexicon:NAME` or `vectors`.

        Each is computed once for all extractors. `fit` gets the tools, and `transform` finds what
        they found in `corpus.annotations`.
        """
        return []

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        """Learns from the training rows, which can be gone through more than once."""

    def transform(self, corpus: Corpus) -> np.ndarray:
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """A name for each column, once fitted."""
        return self.state["columns"]

    def starting_table(self, tools: Mapping[str, Any]) -> np.ndarray | None:
        """For a block of ids: float32 [columns, size] to start its table from, NaN where rows are to be random."""
        return None


EXTRACTORS: Registry[Extractor] = Registry("extractor")

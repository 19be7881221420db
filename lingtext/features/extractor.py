"""The feature protocol."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import State
from lingtext.text.corpus import Corpus


@dataclasses.dataclass
class Extractor:
    """Makes one block of features. Subclasses are dataclasses, whose fields are their config options.

    `kind` says what `transform` returns:

        "token"   float32 [tokens, columns], or int32 [tokens] of positions in `columns`
        "dense"   float32 [texts, columns]
        "sparse"  a SciPy sparse array [texts, columns]
        "pieces"  int32 [texts, any length], for an encoder that is part of the network

    Several threads may call `transform` at once.
    """

    kind: ClassVar[Literal["token", "dense", "sparse", "pieces"]]

    # A column of the data to read in place of the text.
    text: str = dataclasses.field(default="", kw_only=True)

    def __post_init__(self) -> None:
        # All that `fit` learns, as arrays and JSON values. It is what gets saved.
        self.state: State = {}

    def check(self) -> None:
        """Raises UserError for options that cannot work. It runs before any data loads."""

    def needs(self) -> list[str]:
        """What must be at hand. docs/plugins.md lists the needs.

        Each is computed once for all extractors. `fit` gets the tools, and what they found in a text is in
        `corpus.annotations`.
        """
        return []

    def data_columns(self) -> Sequence[str]:
        """The data's other columns that it reads from `corpus.columns`."""
        return ()

    def files(self) -> Sequence[str]:
        """The files that `fit` reads. When one changes, the features are extracted again."""
        return ()

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        """Learns from the training rows, which can be gone through more than once."""

    def transform(self, corpus: Corpus) -> Any:
        raise NotImplementedError

    def extend(self, shards: Iterable[Corpus]) -> None:
        """May add columns for new training rows. The old ones must keep their names and their meaning."""

    def by_word(self, corpus: Corpus) -> Any:
        """[tokens, columns], dense or sparse: each token's part in its text's values. None if they have no parts."""
        return None

    def by_leaving_out(self, corpus: Corpus, encode: Any = None) -> Any:
        """In place of `by_word`, where values have no parts: what they lose without each token, or None.

        A block of pieces is given `encode`, which turns them into values.
        """
        return None

    @property
    def columns(self) -> Sequence[str]:
        """A name for each column, once fitted."""
        return self.state["columns"]

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        """The names of some columns, for explaining these texts."""
        names = self.columns
        return [names[column] for column in columns.tolist()]

    @property
    def width(self) -> int:
        """For blocks so wide that their names are better not listed to be counted."""
        return len(self.columns)

    @property
    def architecture(self) -> str:
        """For a block of pieces: see `Block`."""
        return ""

    def starting_table(self, tools: Mapping[str, Any]) -> np.ndarray | None:
        """For a block of ids: float32 [columns, size] to start its table from, NaN where rows are to be random."""
        return None


EXTRACTORS: Registry[Extractor] = Registry("extractor")


def need_with(kind: str, **options: Any) -> str:
    """The name of a need that has options. Extractors that give the same ones share the tool."""
    return f"{kind}:{json.dumps(options, sort_keys=True)}"


def check_among(option: str, given: Sequence[str], known: Iterable[str]) -> None:
    if not given or not set(given) <= set(known) or len(set(given)) < len(given):
        raise UserError(f"{option} is {', '.join(given)!r}, but must be from {', '.join(known)}, each at most once.")

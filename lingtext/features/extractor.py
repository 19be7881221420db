"""The base class of extractors, and their registry."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import State
from lingtext.core.wording import quoted, readable
from lingtext.models.linear import Matrix as Matrix
from lingtext.models.running import Embed as Embed
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Tools


class Finding(NamedTuple):
    """One column's value in a text that is being explained, which `Extractor.describe` puts into words.

    Attributes:
        column: The column's position.
        name: Its name.
        value: Its value in the text, or in a token block the token's value.
        usual: Its mean in the training texts, or NaN if that is not known.
        token: The position in `corpus` of the token that it comes from most, or -1. A report, which describes many
            texts at once, never has one.
        corpus: The texts, if there is a token.
        quote: Takes two such positions, and returns the text from the first up to the second, as it was typed.
    """

    column: int
    name: str
    value: float
    usual: float = math.nan
    token: int = -1
    corpus: Corpus | None = None
    quote: Callable[[int, int], str] | None = None

    def words(self, count: int = 1) -> str:
        """Returns so many tokens from `token` on as they were typed, or "" if there is no token."""
        return self.quote(self.token, self.token + count) if self.quote and self.token >= 0 else ""

    def compared(self) -> str:
        """Returns the value beside the usual one, as in `20, below the usual 84.1`."""
        value, usual = readable(self.value), readable(self.usual)
        if math.isnan(self.usual) or value == usual:
            return value
        return f"{value}, {'above' if self.value > self.usual else 'below'} the usual {usual}"


@dataclasses.dataclass
class Extractor:
    """Turns tokenised texts into one block of features.

    A subclass is a dataclass whose fields are its config options. It sets `kind`, defines `transform`, and either sets
    `state["columns"]` in `fit` or overrides `columns`. Several threads may call `transform` at once.

    Attributes:
        kind: "token", "dense", "sparse" or "pieces". It says what `transform` returns.
        is_opaque: Whether the columns mean nothing to a reader, as a vector's dimensions do. Explanations then name
            the words behind them, and a study counts the block as learned.
        is_english_only: Whether to warn if the training texts are in another language.
        text: A column of the data to read in place of the text.
        state: All that `fit` learns, as arrays and JSON values. Only this is saved with a model.
    """

    kind: ClassVar[Literal["token", "dense", "sparse", "pieces"]]
    is_opaque: ClassVar[bool] = False
    is_english_only: ClassVar[bool] = False

    text: str = dataclasses.field(default="", kw_only=True)

    def __post_init__(self) -> None:
        self.state: State = {}

    def check(self) -> None:
        """Checks the options, before any data is loaded.

        Raises:
            UserError: If the options cannot work.
        """

    def needs(self) -> list[str]:
        """Returns the names of the tools and streams that the extractor uses, such as "lexicon:mpqa".

        docs/plugins.md lists them. Each is computed once for all extractors. `fit` gets the tools, and what they found
        in the texts is in `corpus.annotations`.
        """
        return []

    def needs_for_english(self) -> list[str]:
        """Returns those of `needs` that it does without in other languages, so that they cause no warning."""
        return []

    def data_columns(self) -> Sequence[str]:
        """Returns the names of the data's other columns that the extractor reads from `corpus.columns`."""
        return ()

    def files(self) -> Sequence[str]:
        """Returns the paths of the files that `fit` reads. When one changes, the features are extracted again."""
        return ()

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        """Learns from the training rows, and keeps the result in `state`. By default it does nothing.

        Args:
            shards: The training rows, with their labels. They can be iterated more than once.
            tools: A mapping from each of `needs` to its tool, such as a lexicon, a tagger or word vectors.
        """

    def transform(self, corpus: Corpus) -> Matrix:
        """Computes the block for some texts.

        Args:
            corpus: The tokenised texts.

        Returns:
            An array that depends on `kind`.

            - "token": float32 [tokens, columns], or int32 [tokens] of positions in `columns`.
            - "dense": float32 [texts, columns].
            - "sparse": a SciPy sparse array [texts, columns].
            - "pieces": int32 [texts, any length] of subword ids, for an encoder that is part of the network.
        """
        raise NotImplementedError

    def extend(self, shards: Iterable[Corpus]) -> None:
        """May add columns when a trained model goes on to new rows. Old columns must keep their names and meaning.

        Args:
            shards: The new training rows.
        """

    def by_word(self, corpus: Corpus) -> Matrix | None:
        """Splits each text's values among its tokens, so that explanations can point at words.

        Args:
            corpus: The tokenised texts.

        Returns:
            A dense or sparse array [tokens, columns], whose sum over a text's tokens is that text's row of `transform`.
                The default is None, for values that cannot be split.
        """
        return None

    def by_leaving_out(self, corpus: Corpus, encode: Embed | None = None) -> Matrix | None:
        """Measures how a text's values drop when each token is left out. Used if `by_word` returns None.

        Args:
            corpus: The tokenised texts.
            encode: For a "pieces" block, the function that turns piece ids into values.

        Returns:
            A dense or sparse array [tokens, columns]. The default is None, which attributes nothing to words.
        """
        return None

    @property
    def columns(self) -> Sequence[str]:
        """The name of each column, once the extractor is fitted."""
        return self.state["columns"]

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        """Names some columns for an explanation. Override it if names depend on the texts, as with hashing.

        Args:
            columns: The positions of the columns.
            corpus: The texts that are being explained.

        Returns:
            A name for each of the positions.
        """
        names = self.columns
        return [names[column] for column in columns.tolist()]

    def describe(self, finding: Finding) -> str:
        """Says in plain words what one column's value means for a text. Findings that read alike are added up.

        Args:
            finding: The column, its value, and the words behind it if `by_word` gives them.

        Returns:
            A clause, such as `word length is 3.9, below the usual 4.4`, which is the form of the default.
        """
        words = finding.words()
        if self.kind == "token":
            return f"{finding.name} is {readable(finding.value)}" + (f" for {quoted(words)}" if words else "")
        return f"{finding.name} is {finding.compared()}" + (f", as in {quoted(words)}" if words else "")

    def is_wording(self, names: Sequence[str]) -> Sequence[bool]:
        """Marks the columns that only stand for words, which an explanation names as typed instead of describing.

        Args:
            names: The names of some columns.

        Returns:
            A truth value for each. By default they all equal `is_opaque`.
        """
        return [self.is_opaque] * len(names)

    @property
    def explains_zeros(self) -> bool:
        """Whether a value of 0 is explained by itself, and not as part of all that the text lacks."""
        return self.kind != "sparse"

    @property
    def width(self) -> int:
        """The number of columns. Override it if the block is too wide to list their names cheaply."""
        return len(self.columns)

    @property
    def architecture(self) -> str:
        """For a "pieces" block, the architecture of its encoder as JSON. Otherwise it is empty."""
        return ""

    def starting_table(self, tools: Tools) -> np.ndarray | State | None:
        """Gives the initial values of the embedding table for a block of ids.

        Args:
            tools: The same tools that `fit` got.

        Returns:
            float32 [columns, size], with NaN in the rows that should start at random, or None for a random table. A
                "pieces" block returns the weights of its encoder.
        """
        return None


EXTRACTORS: Registry[Extractor] = Registry("extractor")


def check_among(option: str, given: Sequence[str], known: Iterable[str]) -> None:
    """Raises a UserError unless `given` holds one or more of the `known` values, with no repeats."""
    if not given or not set(given) <= set(known) or len(set(given)) < len(given):
        raise UserError(f"{option} is {', '.join(given)!r}, but must be from {', '.join(known)}, each at most once.")

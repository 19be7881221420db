"""Tokenised texts as integers."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.dealing import deal
from lingtext.core.once import cached
from lingtext.core.storage import State
from lingtext.kernels.hashing import hash_byte_strings, hash_runs, hashes_at
from lingtext.kernels.spelling import CAPITALS, FOLD, FOLD_BUT_EMOTICONS, KEEP_CASE, RUN, Strings, hash_terms
from lingtext.text import spelling
from lingtext.text.hashing import as_array, utf8_of
from lingtext.text.normalising import normalised
from lingtext.text.patterns import Kind

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Corpus:
    """Tokenised texts: a table of word types (the distinct tokens), and each token's position in that table.

    Whatever depends only on spelling is computed once for each type. For such an array, `array[corpus.ids]` gives the
    value of every token. `len(corpus)` is the number of texts.

    Attributes:
        types: string [types], the distinct tokens, in their own case.
        ids: int32 [tokens], the tokens of all texts end to end, as positions in `types`.
        offsets: int64 [texts + 1], where each text starts in `ids`.
        placeholders: Whether `forms` replaces user names, addresses and runs of punctuation.
        lowercase: Whether `words` is in lower case.
        annotations: What each tool found in the texts, by the name of the need, such as "tags:penn".
        columns: The data's other columns that extractors asked for, each string [texts].
        texts: string [texts], the texts after any normalising. It is None unless an extractor needs "raw_text".
        written: string [texts], the texts before normalising. It is None unless an extractor needs "raw_text:written".
        is_training: Whether these are rows that the extractors were fitted on.
        turns: For training rows, a function that returns a number for each, int64 [texts]. Modulo the number of folds,
            that is the row's fold.
        labels: Set only during `fit`: int32 [texts] of positions among the sorted labels, float32 [texts] in
            regression, or int8 [texts, classes] if a text can have several labels.
        is_normalised: Whether the tokenizer normalised the texts.
        tools: The lexicons and other tools that compute `annotations`, by the name of the need.
        positions: For one of several text columns, where its tokens are among the joined texts', int64 [tokens].
    """

    types: pa.Array
    ids: np.ndarray
    offsets: np.ndarray
    placeholders: bool = True
    lowercase: bool = True
    annotations: dict[str, Any] = dataclasses.field(default_factory=dict)
    columns: dict[str, pa.Array] = dataclasses.field(default_factory=dict)
    texts: pa.Array | None = None
    is_training: bool = False
    labels: np.ndarray | None = None
    turns: Callable[[], np.ndarray] | None = None
    is_normalised: bool = False
    tools: dict[str, Any] = dataclasses.field(default_factory=dict)
    positions: np.ndarray | None = None
    written: pa.Array | None = None

    @classmethod
    def verbatim(cls, types: pa.Array, ids: np.ndarray, offsets: np.ndarray) -> Corpus:
        """Builds a corpus with no placeholders and no lower-casing, so that its words are its types.

        Args:
            types: string [types].
            ids: Integers [tokens], positions in `types`.
            offsets: int64 [texts + 1], where each text starts in `ids`.
        """
        return cls(types, ids.astype(np.int32, copy=False), offsets, placeholders=False, lowercase=False)

    @classmethod
    def from_tokens(cls, texts: Sequence[Sequence[str]] | pa.ListArray) -> Corpus:
        """Builds a corpus from texts that are already tokenised.

        Args:
            texts: A list of tokens for each text.
        """
        lists = pa.array(texts, pa.list_(pa.string()))
        tokens = lists.flatten().dictionary_encode()
        offsets = lists.offsets.to_numpy().astype(np.int64)
        return cls(tokens.dictionary, tokens.indices.to_numpy(), offsets - offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def ignores_case(self) -> bool:
        """Whether `words` is the same for a text and for its capitals, in any language."""
        return self.is_normalised and self.lowercase

    @cached
    def lengths(self) -> np.ndarray:
        """The number of tokens in each text, int64 [texts]."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached
    def rows(self) -> np.ndarray:
        """The text that each token belongs to, int32 [tokens]."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached
    def kinds(self) -> np.ndarray:
        """Each type's `lingtext.text.patterns.Kind`, such as word, hashtag or emoji, int8 [types]."""
        return spelling.kinds_of(self._utf8, self.ignores_case)

    def is_kind(self, *kinds: Kind) -> np.ndarray:
        """Returns whether each type is of one of these kinds, bool [types]."""
        return (sum(1 << kind for kind in kinds) >> self.kinds & 1).view(bool)

    @cached
    def is_run(self) -> np.ndarray:
        """Whether each type is a run of several punctuation marks, bool [types]."""
        return self._marks & RUN > 0

    @cached
    def is_capitals(self) -> np.ndarray:
        """Whether each type is an upper-case word or hashtag with at least two capitals, bool [types]."""
        return self._marks & CAPITALS > 0

    @cached
    def forms(self) -> pa.Array:
        """The types with any placeholders applied (`<user>`, `<web>`, and `[!?]` for `?!!`), string [types]."""
        return as_array(*self._respelt(True, KEEP_CASE)) if self.placeholders else self.types

    @cached
    def words(self) -> pa.Array:
        """The forms after any lower-casing, as vocabularies hold them, string [types]. Several may be equal."""
        return as_array(*self._words)

    @property
    def terms(self) -> pa.Array:
        """The types as lexicons spell them: in lower case unless they are emoticons, string [types]."""
        return as_array(*self._respelt(False, FOLD_BUT_EMOTICONS))

    @cached
    def hashes(self) -> np.ndarray:
        """The hash of each entry of `words`, uint64 [types]."""
        return hash_byte_strings(*self._words)

    @cached
    def lexicon_hashes(self) -> np.ndarray:
        """The hashes under which lexicons look up each type, as a first and a second choice, uint64 [2, types]."""
        # Lexicons list `!!!` as written, so there are no placeholders. The second choices are `:d` for `:D`, in a
        # lexicon that is kept in lower case, and `happy` for `#happy`.
        return hash_terms(self._respelt(False, FOLD_BUT_EMOTICONS), self.kinds, spelling.character_table())

    @cached
    def text_hashes(self) -> np.ndarray:
        """The hash of each text's sequence of words, uint64 [texts]."""
        return hash_runs(hashes_at(self.hashes, self.ids), self.offsets)

    def folds(self, count: int) -> np.ndarray:
        """Assigns the texts to folds. Copies of a text share a fold, and so do the training rows of one group.

        Args:
            count: The number of folds.

        Returns:
            int64 [texts], each from 0 to `count` - 1.
        """
        return (deal(self.text_hashes) if self.turns is None else self.turns()) % count

    def stream(self, name: str) -> Corpus:
        """Returns the same texts as another sequence of tokens, such as their tags or lemmas.

        Args:
            name: "words" for this corpus, or a stream among the extractor's needs, such as "tags:penn".
        """
        return self if name == "words" else self.annotations[name]

    def view(self, column: str) -> Corpus:
        """Returns the corpus of another text column of the same rows.

        Args:
            column: A column that some extractor's option `text` names, or "" for this corpus.
        """
        if not column:
            return self
        other = self.annotations[f"text:{column}"]
        return other.with_(is_training=self.is_training, labels=self.labels, turns=self.turns)

    def with_(self, **fields: object) -> Corpus:
        """Returns a shallow copy with these attributes replaced. Unlike `dataclasses.replace`, it keeps cached ones."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **fields)
        return changed

    def matches(self, pattern: str, among: np.ndarray | None = None) -> np.ndarray:
        """Searches each type, as written, for a regular expression.

        Args:
            pattern: An expression in RE2's syntax.
            among: bool [types]. If it is given, the other types are not searched, and do not match.

        Returns:
            bool [types].
        """
        found = np.ones(len(self.types), bool) if among is None else among.copy()
        found[found] = pc.match_substring_regex(self.types.filter(found), pattern).to_numpy(zero_copy_only=False)
        return found

    def sum_by_text(self, values: np.ndarray) -> np.ndarray:
        """Sums a value over the tokens of each text.

        Args:
            values: Numbers or booleans [tokens].

        Returns:
            float32 [texts].
        """
        return np.bincount(self.rows, values, len(self)).astype(np.float32)

    def mean_by_text(self, values: np.ndarray) -> np.ndarray:
        """Averages a value over the tokens of each text.

        Args:
            values: Numbers or booleans [tokens].

        Returns:
            float32 [texts], with 0 for an empty text.
        """
        return (np.bincount(self.rows, values, len(self)) / np.maximum(self.lengths, 1)).astype(np.float32)

    def spell(self, column: pa.Array) -> pa.LargeListArray:
        """Writes out each text as a list, with one entry for each token.

        Args:
            column: An entry for each type, such as `corpus.types` or `corpus.words`.

        Returns:
            An Arrow array of lists, [texts].
        """
        return pa.LargeListArray.from_arrays(self.offsets, column.take(self.ids))

    def words_for(self, tokens: Sequence[str]) -> list[str]:
        """Normalises and lower-cases tokens from elsewhere, such as a file of word vectors, as `words` are.

        Args:
            tokens: The tokens as they were written. They get no placeholders.
        """
        other = Corpus.from_tokens([tokens])
        types = normalised(other.types) if self.is_normalised else other.types
        other = other.with_(types=types, placeholders=False, lowercase=self.lowercase, is_normalised=self.is_normalised)
        return other.words.take(other.ids).to_pylist()

    def select(self, keep: np.ndarray) -> Corpus:
        """Picks some of the texts.

        Args:
            keep: bool [texts].

        Returns:
            A corpus with the same types, but without annotations, columns, original texts or labels.
        """
        offsets = np.concatenate([[0], np.cumsum(self.lengths[keep])])
        return self.regrouped(self.ids[keep[self.rows]], offsets)

    def regrouped(self, ids: np.ndarray, offsets: np.ndarray) -> Corpus:
        """Returns other texts of the same types, which share what has been computed from the types.

        Args:
            ids: int32 [tokens], positions in `types`.
            offsets: int64 [texts + 1], where each text starts in `ids`.
        """
        regrouped = Corpus(self.types, ids, offsets, self.placeholders, self.lowercase)
        return regrouped.with_(is_normalised=self.is_normalised, **self._cached("_words"))

    def state(self) -> State:
        """Returns the corpus in the form that `save_state` takes. Its annotations must all be streams."""
        if "_words" in vars(self):
            self.words  # noqa: B018  (so that they are among the cached properties)
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        streams = {need: stream.state() for need, stream in self.annotations.items()}
        if self.positions is not None:  # one text column takes its types and its tokens from the joined texts
            own = ("positions", "offsets", "texts", "written")
            return {name: fields[name] for name in own} | {"annotations": streams}
        return fields | self._cached("text_hashes") | {"annotations": streams}

    @classmethod
    def from_state(cls, state: State, joined: Corpus | None = None) -> Corpus:
        if "types" in state or joined is None:
            corpus = cls(state["types"], state["ids"], state["offsets"]).with_(**state)
        else:
            corpus = joined.regrouped(joined.ids[state["positions"]], state["offsets"])
            corpus = corpus.with_(columns=joined.columns, **state)
        corpus.annotations = {need: cls.from_state(stream, corpus) for need, stream in state["annotations"].items()}
        return corpus

    @cached
    def _utf8(self) -> Strings:
        return utf8_of(self.types)

    @cached
    def _words(self) -> Strings:
        if "words" in vars(self):  # a tokenizer or a saved state has set them
            return utf8_of(self.words)
        if not (self.placeholders or self.lowercase):
            return self._utf8
        return self._respelt(self.placeholders, case_rule(self.lowercase, self.is_normalised))

    @cached
    def _marks(self) -> np.ndarray:
        return spelling.marks_of(self._utf8, self.kinds)

    def _respelt(self, placeholders: bool, case: int) -> Strings:
        kinds = self.kinds if placeholders or case == FOLD_BUT_EMOTICONS else np.zeros(len(self.types), np.int8)
        return spelling.all_respelt(self._utf8, kinds, placeholders, case, self.is_normalised)

    def _cached(self, *more: str) -> State:
        """Returns those of the costly cached properties that have been computed."""
        return {name: vars(self)[name] for name in ("kinds", "words", "hashes", *more) if name in vars(self)}


@dataclasses.dataclass
class Reiterable(Generic[T]):
    """Applies a function to each shard lazily, as `map` does, but can be iterated more than once."""

    function: Callable[[Any], T]
    shards: Iterable[Any]

    def __iter__(self) -> Iterator[T]:
        return map(self.function, self.shards)


def text_groups(offsets: np.ndarray, size: int) -> list[slice]:
    """Groups texts into about `size` tokens or bytes, and returns the slice of `offsets` [texts + 1] of each group."""
    if offsets[-1] <= size:
        return [slice(None)]
    firsts = np.flatnonzero(np.diff((offsets[:-1] - offsets[0]) // size, prepend=-1)).tolist()
    return [slice(first, last + 1) for first, last in itertools.pairwise([*firsts, len(offsets) - 1])]


def case_rule(lowercase: bool, normalises: bool) -> int:
    """Returns how `Corpus.words` are folded. Without normalising, emoticons keep their case, since `:D` is not `:d`."""
    return (FOLD if normalises else FOLD_BUT_EMOTICONS) if lowercase else KEEP_CASE


def with_utf8(corpus: Corpus, data: np.ndarray, bounds: np.ndarray) -> Corpus:
    """Gives a new corpus the `utf8_of` its types, which are at hand, and returns it."""
    data.flags.writeable = False
    vars(corpus)["_utf8"] = data, bounds
    return corpus


def marks_of(corpus: Corpus) -> np.ndarray:
    """Returns the bits of `lingtext.kernels.spelling.mark_types` for each type, uint8 [types]."""
    return corpus._marks  # noqa: SLF001


def spellings_of(corpus: Corpus) -> tuple[Strings, Strings, Strings]:
    """Returns the `types`, `words` and `forms` as kernels take them."""
    return corpus._utf8, corpus._words, corpus._respelt(corpus.placeholders, KEEP_CASE)  # noqa: SLF001

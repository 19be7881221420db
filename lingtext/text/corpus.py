"""Tokenised texts as integers."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.storage import State
from lingtext.kernels.hashing import hash_runs
from lingtext.text.hashing import hash_strings
from lingtext.text.patterns import Kind, kinds_of

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Corpus:
    """A table of word types, a flat array of type ids, and where each text starts in it.

    What depends on spelling alone is a column of the type table, computed once per type:
    `column[corpus.ids]` spreads it over the tokens.
    """

    types: pa.Array  # string [types], as written
    ids: np.ndarray  # int32 [tokens]
    offsets: np.ndarray  # int64 [texts + 1]
    placeholders: bool = True
    lowercase: bool = True
    # What each tool found, under the name of the need that it serves, such as "tags:penn".
    annotations: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The data's other columns that extractors asked for: string [texts] each.
    columns: dict[str, pa.Array] = dataclasses.field(default_factory=dict)
    # string [texts], as they were given. Only where an extractor needs "raw_text".
    texts: Any = None
    # Whether these are rows that the extractors were fitted on.
    is_training: bool = False
    # Only during `fit`: int32 [texts] of positions among the sorted labels, or float32 in regression.
    labels: np.ndarray | None = None

    @classmethod
    def verbatim(cls, types: pa.Array, ids: np.ndarray, offsets: np.ndarray) -> Corpus:
        """One whose words are its types, unchanged."""
        return cls(types, ids.astype(np.int32, copy=False), offsets, placeholders=False, lowercase=False)

    @classmethod
    def from_tokens(cls, texts: Sequence[Sequence[str]] | pa.ListArray) -> Corpus:
        """From texts that are already cut into tokens."""
        lists = pa.array(texts, pa.list_(pa.string()))
        tokens = lists.flatten().dictionary_encode()
        offsets = lists.offsets.to_numpy().astype(np.int64)
        return cls(tokens.dictionary, tokens.indices.to_numpy(), offsets - offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        """[texts]: the number of tokens."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> np.ndarray:
        """[tokens]: the text that each token is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached_property
    def kinds(self) -> np.ndarray:
        """[types]: members of Kind."""
        return kinds_of(self.types)

    @cached_property
    def is_run(self) -> np.ndarray:
        """[types]: a sequence of punctuation marks."""
        return (self.kinds == Kind.PUNCTUATION) & self.matches("..|…")

    @cached_property
    def is_capitals(self) -> np.ndarray:
        """[types]: a word or hashtag in upper case. One capital alone, as in "I", is not shouting."""
        upper = pc.utf8_is_upper(self.types).to_numpy(zero_copy_only=False)
        return upper & np.isin(self.kinds, (Kind.WORD, Kind.HASHTAG)) & self.matches(r"\p{Lu}.*\p{Lu}")

    @cached_property
    def forms(self) -> pa.Array:
        """[types]: with `<user>`, `<web>` and reduced punctuation, if placeholders are on."""
        if not self.placeholders:
            return self.types
        runs = [run.replace("…", ".") for run in self.types.filter(self.is_run).to_pylist()]
        reduced = pa.array([f"[{''.join(sorted(set(run)))}]" for run in runs], pa.string())
        forms = pc.replace_with_mask(self.types, pa.array(self.is_run), reduced)
        forms = pc.if_else(self.kinds == Kind.USER, "<user>", forms)
        return pc.if_else(self.kinds == Kind.WEB, "<web>", forms)

    @cached_property
    def words(self) -> pa.Array:
        """[types]: the forms that vocabularies hold. Several types can share one."""
        return fold(self.forms, self.kinds) if self.lowercase else self.forms

    @cached_property
    def hashes(self) -> np.ndarray:
        """uint64 [types]: of the words."""
        return hash_strings(self.words)

    @cached_property
    def text_hashes(self) -> np.ndarray:
        """uint64 [texts]: equal for texts with the same words."""
        return hash_runs(self.hashes[self.ids], self.offsets)

    def folds(self, count: int) -> np.ndarray:
        """[texts]: each text's fold, which it shares with its copies."""
        return (self.text_hashes % np.uint64(count)).astype(np.int64)

    def stream(self, name: str) -> Corpus:
        """One of `lingtext.text.streams`."""
        return self if name == "words" else self.annotations[name]

    def view(self, column: str) -> Corpus:
        """Another text column of the same rows, or this one for ""."""
        if not column:
            return self
        return self.annotations[f"text:{column}"].with_(is_training=self.is_training, labels=self.labels)

    def with_(self, **fields: Any) -> Corpus:
        """A copy that keeps the columns of the type table that were already worked out."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def matches(self, pattern: str) -> np.ndarray:
        """[types]: whether an RE2 pattern is found in the type as written."""
        return pc.match_substring_regex(self.types, pattern).to_numpy(zero_copy_only=False)

    def sum_by_text(self, values: np.ndarray) -> np.ndarray:
        """[tokens] -> float32 [texts]."""
        return np.bincount(self.rows, values, len(self)).astype(np.float32)

    def mean_by_text(self, values: np.ndarray) -> np.ndarray:
        """[tokens] -> float32 [texts], which is 0 for an empty text."""
        return (np.bincount(self.rows, values, len(self)) / np.maximum(self.lengths, 1)).astype(np.float32)

    def spell(self, column: pa.Array) -> pa.LargeListArray:
        """Each text as a list of entries from a column of the type table."""
        return pa.LargeListArray.from_arrays(self.offsets, column.take(self.ids))

    def select(self, keep: np.ndarray) -> Corpus:
        """The texts where `keep` is true, without annotations."""
        offsets = np.concatenate([[0], np.cumsum(self.lengths[keep])])
        selected = Corpus(self.types, self.ids[keep[self.rows]], offsets, self.placeholders, self.lowercase)
        return selected.with_(**self._worked_out())

    def state(self) -> State:
        """Its annotations must all be streams."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        streams = {need: stream.state() for need, stream in self.annotations.items()}
        return fields | self._worked_out("text_hashes") | {"annotations": streams}

    @classmethod
    def from_state(cls, state: State) -> Corpus:
        streams = {need: cls.from_state(stream) for need, stream in state["annotations"].items()}
        return cls(state["types"], state["ids"], state["offsets"]).with_(**state | {"annotations": streams})

    def _worked_out(self, *more: str) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("kinds", "words", "hashes", *more) if name in vars(self)}


@dataclasses.dataclass
class Reiterable(Generic[T]):
    """`map` over shards, but for more than one pass."""

    function: Callable[[Corpus], T]
    shards: Iterable[Corpus]

    def __iter__(self) -> Iterator[T]:
        return map(self.function, self.shards)


def fold(tokens: pa.Array, kinds: np.ndarray) -> pa.Array:
    """Lower case, plain apostrophes, no variation selectors. Emoticons keep their case: `:D` is not `:d`."""
    folded = pc.if_else(kinds == Kind.EMOTICON, tokens, pc.utf8_lower(tokens))
    for old, new in (("’", "'"), ("\ufe0f", ""), ("\ufe0e", "")):
        folded = pc.replace_substring(folded, old, new)
    return folded

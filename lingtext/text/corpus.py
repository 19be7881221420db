"""Tokenised texts as integers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.storage import State
from lingtext.text.hashing import hash_strings
from lingtext.text.patterns import Kind, kinds_of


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
    # What each tool found, under the name of the need that it serves, such as "tags".
    annotations: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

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

    def matches(self, pattern: str) -> np.ndarray:
        """[types]: whether an RE2 pattern is found in the type as written."""
        return pc.match_substring_regex(self.types, pattern).to_numpy(zero_copy_only=False)

    def sum_by_text(self, values: np.ndarray) -> np.ndarray:
        """[tokens] -> float32 [texts]."""
        return np.bincount(self.rows, values, len(self)).astype(np.float32)

    def spell(self, column: pa.Array) -> pa.LargeListArray:
        """Each text as a list of entries from a column of the type table."""
        return pa.LargeListArray.from_arrays(self.offsets, column.take(self.ids))

    def select(self, keep: np.ndarray) -> Corpus:
        """The texts where `keep` is true, without annotations."""
        offsets = np.concatenate([[0], np.cumsum(self.lengths[keep])])
        return Corpus(self.types, self.ids[keep[self.rows]], offsets, self.placeholders, self.lowercase)

    def state(self) -> State:
        settings = {"placeholders": self.placeholders, "lowercase": self.lowercase}
        return {"types": self.types.to_pylist(), "ids": self.ids, "offsets": self.offsets, **settings}

    @classmethod
    def from_state(cls, state: State) -> Corpus:
        return cls(**state | {"types": pa.array(state["types"], pa.string())})


def fold(tokens: pa.Array, kinds: np.ndarray) -> pa.Array:
    """Lower case, plain apostrophes, no variation selectors. Emoticons keep their case: `:D` is not `:d`."""
    folded = pc.if_else(kinds == Kind.EMOTICON, tokens, pc.utf8_lower(tokens))
    for old, new in (("’", "'"), ("\ufe0f", ""), ("\ufe0e", "")):
        folded = pc.replace_substring(folded, old, new)
    return folded

"""Tells which rows are copies of each other, and which are of one group.

A model's *record* is one sorted array, with the keys of all the texts, rows and groups that it was trained or selected
on. Held-out rows are looked up in it.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.copies import hash_copies
from lingtext.kernels.hashing import combine
from lingtext.text.hashing import among, hash_strings, utf8_of
from lingtext.text.normalising import caseless
from lingtext.text.parts import TextColumn, split_columns


def copy_keys(columns: Sequence[pa.Array]) -> np.ndarray:
    """Returns uint64 [rows], equal for rows that are copies in all these columns, whatever the tokenizer will be."""
    return functools.reduce(combine, map(_copy_keys, columns))


def twin_keys(text: pa.Array, cells: Mapping[str, pa.Array]) -> np.ndarray:
    """Returns the `copy_keys` of a text and its other columns. Those of a pair are the same in either order."""
    pair = [_copy_keys(cells[name]) for name in split_columns(list(cells))[1] if name.is_paired]
    texts = combine(np.minimum(*pair), np.maximum(*pair)) if len(pair) == 2 else _copy_keys(text)
    return functools.reduce(combine, map(_copy_keys, _besides_the_text(cells).values()), texts)


def _besides_the_text(cells: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Leaves out the text's own columns, so that a text is recognised whether or not it comes joined."""
    return {name: column for name, column in cells.items() if not isinstance(name, TextColumn)}


def _copy_keys(cells: pa.Array) -> np.ndarray:
    keys, is_ascii = hash_copies(*utf8_of(cells))  # it ignores the case of ASCII, which is all that most texts hold
    others = np.flatnonzero(~is_ascii)
    keys[others] = hash_copies(*utf8_of(caseless(cells.take(others))))[0]
    return keys


def group_keys(cells: pa.Array) -> np.ndarray:
    """Returns uint64 [rows], equal for the cells that name one group, and 0 for a blank cell."""
    encoded = cells.dictionary_encode()
    names = pc.utf8_trim_whitespace(caseless(encoded.dictionary))
    return np.where(pc.binary_length(names).to_numpy() > 0, hash_strings(names), np.uint64(0))[encoded.indices]


class RowKeys(NamedTuple):
    """The keys by which rows are recognised. Every array but `columns` is uint64 [rows]."""

    texts: np.ndarray  # the `copy_keys` of the text
    rows: np.ndarray  # the `copy_keys` of the text and of the other columns that the model reads
    tokens: np.ndarray  # the hash of the text's tokens, which is 0 if it has none
    groups: np.ndarray | None
    columns: np.ndarray  # uint64 [1], the hash of those other columns' names
    twins: np.ndarray  # the same as `rows`, except that a pair has the key of its reverse

    @classmethod
    def of(
        cls,
        text: pa.Array,
        tokens: np.ndarray,
        cells: Mapping[str, pa.Array],
        group: pa.Array | None,
        copies: np.ndarray | None = None,
    ) -> Self:
        """`copies` are the text's `copy_keys`, if those are at hand."""
        texts, others = copy_keys([text]) if copies is None else copies, _besides_the_text(cells)
        rows = combine(texts, copy_keys(list(others.values()))) if others else texts
        names = hash_strings(pa.array([repr(list(others))]))
        is_paired = any(name.is_paired for name in split_columns(list(cells))[1])
        twins = twin_keys(text, cells) if is_paired else rows
        return cls(texts, rows, np.array(tokens), None if group is None else group_keys(group), names, twins)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        texts, rows, tokens, groups, columns, twins = zip(*parts, strict=True)
        all_groups = None if groups[0] is None else np.concatenate(groups)
        all_texts, all_rows, all_tokens, all_twins = map(np.concatenate, (texts, rows, tokens, twins))
        return cls(all_texts, all_rows, all_tokens, all_groups, columns[0], all_twins)

    def for_record(self) -> np.ndarray:
        """Returns the keys that go into the record of a model that learns from these rows, unsorted."""
        groups = [] if self.groups is None else [np.unique(self.groups[self.groups != 0])]
        rows = [] if np.array_equal(self.rows, self.texts) else [self.rows, self.columns]
        return np.concatenate([self.texts, *rows, *groups, self.twins[self.twins != self.rows]])

    def repeat(self, record: np.ndarray) -> np.ndarray:
        """Returns bool [rows], true for the copies of a row in the record, and for the reverse of a pair in it.

        If the record is of a run that read other columns, the texts alone decide. A record may also have inherited
        hashes of tokens, which is what formats 1 and 2 kept.
        """
        keys = self.rows if among(self.columns, record)[0] else self.texts
        twins = [] if np.array_equal(self.twins, keys) else [self.twins]
        return np.any([among(each, record) for each in (keys, self.tokens, *twins)], axis=0)

    def share_a_group(self, record: np.ndarray) -> np.ndarray:
        """Returns bool [rows], true for the rows whose group is in the record."""
        return np.zeros(len(self.rows), bool) if self.groups is None else among(self.groups, record) & (self.groups > 0)

    def are_known(self, record: np.ndarray) -> np.ndarray:
        return self.repeat(record) | self.share_a_group(record)

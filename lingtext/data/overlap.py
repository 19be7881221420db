"""Removes duplicates and held-out texts from training data."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from lingtext.kernels.hashing import combine, hash_runs
from lingtext.text.hashing import among, hash_strings
from lingtext.text.normalising import caseless
from lingtext.text.patterns import Kind
from lingtext.text.tokenizers import TweetTokenizer


def fingerprints(table: pa.Table, columns: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns two hashes of each text, both uint64 [rows]: one of all its tokens, and one of its words and hashtags.

    The second finds a text that a noisy corpus has published without its emoticons or URLs. Both also cover so
    many of the `columns` that follow the label.
    """
    corpus = TweetTokenizer()(table["text"].combine_chunks())
    is_word = np.isin(corpus.kinds, (Kind.WORD, Kind.HASHTAG))[corpus.ids]
    offsets = np.concatenate([[0], np.cumsum(is_word)])[corpus.offsets]
    words = hash_runs(corpus.hashes[corpus.ids[is_word]], offsets)
    exact, loose = corpus.text_hashes, np.where(np.diff(offsets) > 0, words, corpus.text_hashes)
    for cells in (hash_strings(caseless(column.combine_chunks())) for column in table.columns[2 : 2 + columns]):
        exact, loose = combine(exact, cells), combine(loose, cells)
    return exact, loose


class Sieve:
    """A filter that passes the first copy of each text, unless it has the same words as a held-out text."""

    def __init__(self, held_out: Iterable[pa.Table], columns: int = 0) -> None:
        """Rows that differ in one of the first `columns` after the label are not copies."""
        self._passed, self._columns = np.zeros(0, np.uint64), columns
        self._banned = np.sort(np.concatenate([self._passed, *(fingerprints(table, columns)[1] for table in held_out)]))
        self.left_out = {"held_out": 0, "copies": 0}

    def passes(self, table: pa.Table) -> np.ndarray:
        """Returns bool [rows], true for the rows to keep. It remembers the texts, and counts the rest in `left_out`."""
        exact, loose = fingerprints(table, self._columns)
        is_allowed, is_new = ~among(loose, self._banned), np.zeros(len(table), bool)
        distinct, first = np.unique(exact, return_index=True)
        unseen = ~among(distinct, self._passed)
        is_new[first[unseen]] = True
        self._passed = np.insert(self._passed, self._passed.searchsorted(distinct[unseen]), distinct[unseen])
        self.left_out["held_out"] += int((~is_allowed).sum())
        self.left_out["copies"] += int((is_allowed & ~is_new).sum())
        return is_allowed & is_new

    def sift(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yields each table with only the rows that pass."""
        return (table.filter(self.passes(table)) for table in tables)

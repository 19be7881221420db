"""Keeps copies and held-out texts out of what a model learns from."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from lingtext.kernels.hashing import hash_runs
from lingtext.text.hashing import among
from lingtext.text.patterns import Kind
from lingtext.text.tokenizers import TweetTokenizer


def fingerprints(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """uint64 [rows] each: of all a text's tokens, and of its words and hashtags alone.

    Noisy sets are often published without the emoticons or addresses that the same text has elsewhere.
    """
    corpus = TweetTokenizer()(table["text"].combine_chunks())
    is_word = np.isin(corpus.kinds, (Kind.WORD, Kind.HASHTAG))[corpus.ids]
    offsets = np.concatenate([[0], np.cumsum(is_word)])[corpus.offsets]
    words = hash_runs(corpus.hashes[corpus.ids[is_word]], offsets)
    return corpus.text_hashes, np.where(np.diff(offsets) > 0, words, corpus.text_hashes)


class Sieve:
    """Lets each text through once, and none that has the words of a held-out one."""

    def __init__(self, held_out: Iterable[pa.Table]) -> None:
        self._passed = np.zeros(0, np.uint64)
        self._banned = np.sort(np.concatenate([self._passed, *(fingerprints(table)[1] for table in held_out)]))
        self.left_out = {"held_out": 0, "copies": 0}

    def passes(self, table: pa.Table) -> np.ndarray:
        """bool [rows]"""
        exact, loose = fingerprints(table)
        is_free, is_new = ~among(loose, self._banned), np.zeros(len(table), bool)
        distinct, first = np.unique(exact, return_index=True)
        unknown = ~among(distinct, self._passed)
        is_new[first[unknown]] = True
        self._passed = np.insert(self._passed, self._passed.searchsorted(distinct[unknown]), distinct[unknown])
        self.left_out["held_out"] += int((~is_free).sum())
        self.left_out["copies"] += int((is_free & ~is_new).sum())
        return is_free & is_new

    def sift(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return (table.filter(self.passes(table)) for table in tables)

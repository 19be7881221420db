"""A sentiment lexicon as hash tables, and its scores for every token of a Corpus."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import hash_runs
from lingtext.kernels.sentiment import LEFT, RIGHT, Table, bloom_filter, pair_hash, score_pairs, score_phrases
from lingtext.text.corpus import Corpus, text_groups
from lingtext.text.hashing import hash_strings
from lingtext.text.lexicon_formats import Entry
from lingtext.text.normalising import normalised

# The columns of `Lexicon.annotate`.
COLUMNS = ("listed", "positive", "negative", "unigram", "bigram", "skipgram")
LISTED, POSITIVE, NEGATIVE, UNIGRAM, BIGRAM, SKIPGRAM = range(len(COLUMNS))

_TOKENS_AT_A_TIME = 16_000  # so that the kernels' arrays stay in the processor's cache


class Lexicon:
    """Words, phrases and skip-n-grams with their scores."""

    def __init__(self, state: State, averages: bool = False) -> None:
        """With `averages`, a word that lies in several n-grams gets their mean score."""
        self._state, self._averages = state, averages
        self.binary: bool = state["binary"]
        self.words, self.phrases, self.pairs, self.sides = (
            HashIndex(state[f"{part}_keys"]) for part in ("word", "phrase", "pair", "side")
        )
        tables = {
            BIGRAM: _table(self.phrases, state["phrase_scores"]),
            SKIPGRAM: _table(self.pairs, state["pair_scores"]),
        }
        self._tables = {column: table for column, table in tables.items() if len(table.keys)}
        self._sides = _table(self.sides, state["side_roles"].astype(np.float32))
        # Each of these gets a last entry of zeros, which the position -1 of a missing key selects.
        self._side_roles = np.append(state["side_roles"], np.int8(0))
        self._word_values = np.pad(state["word_values"], [(0, 1), (0, 0)])

    @classmethod
    def build(cls, entries: Iterable[Entry], binary: bool, window: int, normalises: bool = True) -> Lexicon:
        """Builds a lexicon from terms and their scores. A term that is listed twice gets its mean score.

        `binary` says that the scores are only polarities. `window` is the most tokens that a skip-n-gram may skip.
        `normalises` must be the same as that of the texts' tokenizer.
        """
        entries = list(entries)
        terms, sizes = _hash_terms([term for term, _ in entries if isinstance(term, str)], normalises)
        scores = np.array([score for term, score in entries if isinstance(term, str)])
        left, _ = _hash_terms([term[0] for term, _ in entries if isinstance(term, tuple)], normalises)
        right, _ = _hash_terms([term[1] for term, _ in entries if isinstance(term, tuple)], normalises)
        pair_scores = np.array([score for term, score in entries if isinstance(term, tuple)])

        state: State = {"binary": binary, "window": window, "longest": int(sizes.max(initial=1))}
        words, word_scores = terms[sizes == 1], scores[sizes == 1]
        state["word_keys"], mean = _means(words, word_scores)
        positive, negative = (_means(words, has_sign)[1] > 0 for has_sign in (word_scores > 0, word_scores < 0))
        unigram = positive.astype(np.float32) - negative if binary else mean
        state["word_values"] = np.stack([np.ones_like(mean), positive, negative, unigram], axis=1)
        state["phrase_keys"], state["phrase_scores"] = _means(terms[sizes > 1], scores[sizes > 1])
        state["pair_keys"], state["pair_scores"] = _means(pair_hash(left, right), pair_scores)
        state["side_keys"] = sides = np.union1d(left, right)
        state["side_roles"] = (LEFT * np.isin(sides, left) + RIGHT * np.isin(sides, right)).astype(np.int8)
        return cls(state)

    @property
    def word_columns(self) -> list[int]:
        """The columns that lingCNN takes from this lexicon as word features."""
        if self.binary:
            return [POSITIVE, NEGATIVE]
        return [UNIGRAM, *self._tables]

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [tokens, COLUMNS]."""
        values = np.pad(self.by_type(corpus), [(0, 0), (0, len(COLUMNS) - BIGRAM)]).take(corpus.ids, axis=0)
        for column in self._tables:
            values[:, column] = self.in_context(corpus, column)
        return values

    def by_type(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [types, 4], the columns before BIGRAM, which depend on nothing but the word."""
        cached = vars(corpus).setdefault("_by_lexicon", {})  # several extractors may ask about one corpus
        if self not in cached:
            hashes, second_hashes = corpus.lexicon_hashes
            found = self.words.find(hashes)
            retry = np.flatnonzero((found < 0) & (second_hashes != hashes))
            found[retry] = self.words.find(second_hashes[retry])
            cached[self] = self._word_values.take(found, axis=0)
        return cached[self]

    def in_context(self, corpus: Corpus, column: int) -> np.ndarray:
        """Returns the column BIGRAM or SKIPGRAM, float32 [tokens]: the sum or mean score of each word's n-grams."""
        hashes, table, scores = corpus.lexicon_hashes[0], self._tables[column], np.empty(len(corpus.ids), np.float32)
        word_roles = self._side_roles.take(self.sides.find(hashes)) if column == SKIPGRAM else None
        for texts in text_groups(corpus.offsets, _TOKENS_AT_A_TIME):
            offsets = corpus.offsets[texts]
            ids, out = corpus.ids[offsets[0] : offsets[-1]], scores[offsets[0] : offsets[-1]]
            tokens, offsets = hashes.take(ids), offsets - offsets[0]
            if word_roles is None:
                totals = score_phrases(tokens, offsets, table, self._state["longest"])
            else:
                totals = score_pairs(tokens, word_roles.take(ids), offsets, self._sides, table, self._state["window"])
            out[:] = totals[:, 0] / np.maximum(totals[:, 1], 1) if self._averages else totals[:, 0]
        return scores

    def state(self) -> State:
        return self._state


def _table(index: HashIndex, values: np.ndarray) -> Table:
    return Table(index.keys, index.slots, values, bloom_filter(index.keys))


def _hash_terms(terms: list[str], normalises: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns each term's hash and its number of words."""
    strings = pa.array(terms, pa.string())
    corpus = Corpus.from_tokens(pc.utf8_split_whitespace(normalised(strings) if normalises else strings))
    hashes = hash_strings(corpus.with_(is_normalised=normalises).terms)
    return hash_runs(hashes[corpus.ids], corpus.offsets), corpus.lengths


def _means(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct keys, and the mean value of each."""
    distinct, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return distinct, (np.bincount(group, values, len(distinct)) / counts).astype(np.float32)

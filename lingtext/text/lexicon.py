"""A sentiment lexicon as hash tables, and its scores for every token of a Corpus."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import combine, hash_runs
from lingtext.kernels.sentiment import LEFT, RIGHT, pair_hash, score_pairs, score_phrases
from lingtext.text.corpus import Corpus, fold
from lingtext.text.hashing import hash_strings
from lingtext.text.lexicon_formats import Entry

# The columns of `Lexicon.annotate`.
COLUMNS = ("listed", "positive", "negative", "unigram", "bigram", "skipgram")
LISTED, POSITIVE, NEGATIVE, UNIGRAM, BIGRAM, SKIPGRAM = range(len(COLUMNS))

# In the need `lexicon:mean:NAME`, a word in several n-grams gets their mean score and not their sum.
MEAN_PREFIX = "mean:"


class Lexicon:
    """Words, phrases and skip-n-grams with their scores."""

    def __init__(self, state: State, averages: bool = False) -> None:
        """With `averages`, a word that lies in several n-grams gets their mean score."""
        self._state, self._averages = state, averages
        self.binary: bool = state["binary"]
        self.words, self.phrases, self.pairs, self.sides = (
            HashIndex(state[f"{part}_keys"]) for part in ("word", "phrase", "pair", "side")
        )

    @classmethod
    def build(cls, entries: Iterable[Entry], binary: bool, window: int) -> Lexicon:
        """Builds a lexicon from terms and their scores. A term that is listed twice gets its mean score.

        `binary` says that the scores are only polarities. `window` is the most tokens that a skip-n-gram may skip.
        """
        entries = list(entries)
        terms, sizes = _hash_terms([term for term, _ in entries if isinstance(term, str)])
        scores = np.array([score for term, score in entries if isinstance(term, str)])
        left, _ = _hash_terms([term[0] for term, _ in entries if isinstance(term, tuple)])
        right, _ = _hash_terms([term[1] for term, _ in entries if isinstance(term, tuple)])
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
        optional = {BIGRAM: self.phrases, SKIPGRAM: self.pairs}
        return [UNIGRAM, *(column for column, index in optional.items() if len(index.keys))]

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [tokens, COLUMNS]. Each word gets the sum or the mean of the scores of its n-grams."""
        state, (hashes, second_hashes) = self._state, corpus.lexicon_hashes
        found = self.words.find(hashes)
        found[found < 0] = self.words.find(second_hashes[found < 0])
        per_type = np.zeros((len(found), len(COLUMNS)), np.float32)
        per_type[found >= 0, :BIGRAM] = state["word_values"][found[found >= 0]]
        values, totals = per_type.take(corpus.ids, axis=0), {}
        if len(self.phrases.keys):
            phrases = self.phrases.keys, self.phrases.slots, state["phrase_scores"]
            totals[BIGRAM] = score_phrases(hashes.take(corpus.ids), corpus.offsets, phrases, state["longest"])
        if len(self.pairs.keys):
            tokens = hashes.take(corpus.ids)
            units = np.stack([tokens, combine(tokens, np.roll(tokens, -1))], axis=1)
            roles = np.append(state["side_roles"], np.int8(0)).take(self.sides.find(units))
            pairs = self.pairs.keys, self.pairs.slots, state["pair_scores"]
            totals[SKIPGRAM] = score_pairs(units, roles, corpus.offsets, pairs, state["window"])
        for column, (sums, counts) in ((column, total.T) for column, total in totals.items()):
            values[:, column] = sums / np.maximum(counts, 1) if self._averages else sums
        return values

    def state(self) -> State:
        return self._state


def _hash_terms(terms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each term's hash and its number of words."""
    corpus = Corpus.from_tokens(pc.utf8_split_whitespace(pa.array(terms, pa.string())))
    hashes = hash_strings(fold(corpus.types, corpus.kinds))
    return hash_runs(hashes[corpus.ids], corpus.offsets), corpus.lengths


def _means(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct keys, and the mean value of each."""
    distinct, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return distinct, (np.bincount(group, values, len(distinct)) / counts).astype(np.float32)

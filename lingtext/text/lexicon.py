"""A sentiment lexicon as hash tables, and its scores for every token of a Corpus."""

from __future__ import annotations

from collections.abc import Iterable

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex, find_position
from lingtext.kernels.hashing import combine, hash_runs
from lingtext.text.corpus import Corpus, fold
from lingtext.text.hashing import hash_strings
from lingtext.text.lexicon_formats import Entry
from lingtext.text.patterns import Kind

# The columns of `Lexicon.annotate`.
COLUMNS = ("listed", "positive", "negative", "unigram", "bigram", "skipgram")
LISTED, POSITIVE, NEGATIVE, UNIGRAM, BIGRAM, SKIPGRAM = range(len(COLUMNS))

# In the need `lexicon:mean:NAME`, a word in several n-grams gets their mean score and not their sum.
MEAN_PREFIX = "mean:"

# Bit flags for the sides of a skip-n-gram on which a word or a two-word phrase is listed.
_LEFT, _RIGHT = 1, 2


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
        state["pair_keys"], state["pair_scores"] = _means(_pair_hash(left, right), pair_scores)
        state["side_keys"] = sides = np.union1d(left, right)
        state["side_roles"] = (_LEFT * np.isin(sides, left) + _RIGHT * np.isin(sides, right)).astype(np.int8)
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
        # Lexicons list `!!!` as written, so look-ups skip the placeholders. Names and addresses score nothing.
        written = fold(corpus.types, corpus.kinds)
        written = pc.if_else(np.isin(corpus.kinds, (Kind.USER, Kind.WEB)), " ", written)
        hashes = hash_strings(written)
        found = self.words.find(hashes)

        # Second choices: `:d` for `:D` in a lexicon kept in lower case, and `happy` for `#happy`.
        retry = np.flatnonzero((found < 0) & np.isin(corpus.kinds, (Kind.EMOTICON, Kind.HASHTAG)))
        found[retry] = self.words.find(hash_strings(pc.utf8_ltrim(pc.utf8_lower(written.take(retry)), "#")))

        per_type = np.zeros((len(found), len(COLUMNS)), np.float32)
        per_type[found >= 0, :BIGRAM] = self._state["word_values"][found[found >= 0]]
        values, tokens, state = per_type[corpus.ids], hashes[corpus.ids], self._state
        if len(self.phrases.keys):
            phrases = self.phrases.keys, self.phrases.slots, state["phrase_scores"]
            sums, counts = values[:, BIGRAM], np.zeros(len(tokens), np.float32)
            _add_phrases(sums, counts, tokens, corpus.offsets, phrases, state["longest"])
            sums /= counts.clip(1) if self._averages else 1
        if len(self.pairs.keys):
            units = np.stack([tokens, combine(tokens, np.roll(tokens, -1))], axis=1)
            roles = np.append(state["side_roles"], np.int8(0))[self.sides.find(units)]
            pairs = self.pairs.keys, self.pairs.slots, state["pair_scores"]
            sums, counts = values[:, SKIPGRAM], np.zeros(len(tokens), np.float32)
            _add_pairs(sums, counts, units, roles, corpus.offsets, pairs, state["window"])
            sums /= counts.clip(1) if self._averages else 1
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


@numba.njit(cache=True, nogil=True)
def _pair_hash(left, right):  # type: ignore[no-untyped-def]
    return combine(combine(left, np.uint64(0)), right)


@numba.njit(cache=True, nogil=True)
def _add_phrases(
    out: np.ndarray, counts: np.ndarray, tokens: np.ndarray, offsets: np.ndarray, table: tuple, longest: int
) -> None:
    """Adds each listed phrase's score to `out`, and 1 to `counts`, at every one of its tokens."""
    keys, slots, scores = table
    for text in range(len(offsets) - 1):
        for first in range(offsets[text], offsets[text + 1]):
            key = tokens[first]
            for last in range(first + 1, min(first + longest, offsets[text + 1])):
                key = combine(key, tokens[last])  # equals `hash_ngram`, without rehashing the shorter phrase
                found = find_position(keys, slots, key)
                if found >= 0:
                    for position in range(first, last + 1):
                        out[position] += scores[found]
                        counts[position] += 1


@numba.njit(cache=True, nogil=True)
def _add_pairs(
    out: np.ndarray,
    counts: np.ndarray,
    units: np.ndarray,
    roles: np.ndarray,
    offsets: np.ndarray,
    table: tuple,
    window: int,
) -> None:
    """Does for skip-n-grams what `_add_phrases` does for phrases.

    `units` (hashes) and `roles` (side flags) are [tokens, 2], for the unigram and the bigram that start at a token.
    """
    keys, slots, scores = table
    for text in range(len(offsets) - 1):
        stop = offsets[text + 1]
        for left in range(offsets[text], stop):
            for left_extra in range(2):
                if not roles[left, left_extra] & _LEFT:
                    continue
                nearest = left + left_extra + 2  # at least one token is skipped
                for right in range(nearest, min(nearest + window, stop)):
                    for right_extra in range(min(2, stop - right)):
                        if not roles[right, right_extra] & _RIGHT:
                            continue
                        key = _pair_hash(units[left, left_extra], units[right, right_extra])
                        found = find_position(keys, slots, key)
                        if found >= 0:
                            for position in range(left, left + left_extra + 1):
                                out[position] += scores[found]
                                counts[position] += 1
                            for position in range(right, right + right_extra + 1):
                                out[position] += scores[found]
                                counts[position] += 1

"""A sentiment lexicon as hash tables, and its scores for every token of a Corpus."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.once import built_once
from lingtext.core.storage import State
from lingtext.kernels import lexicons as kernel
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import hash_runs
from lingtext.kernels.lanes import HALF, aligned_rows, whole_vectors
from lingtext.kernels.lexicons import (
    BIGRAM,
    COLUMNS,
    LEFT,
    NEGATIVE,
    OF_WORD,
    POSITIVE,
    RIGHT,
    SKIPGRAM,
    UNIGRAM,
    pair_hash,
)
from lingtext.kernels.ngram_table import build_table, union
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.lexicon_formats import Entry
from lingtext.text.normalising import normalised

_TOKENS_AT_A_TIME = 1500  # so that the kernels' arrays stay in the processor's cache
_PARTS = {BIGRAM: "phrase", SKIPGRAM: "pair"}  # as the keys of a state start


class Lexicon:
    """Words, phrases and skip-n-grams with their scores."""

    def __init__(self, state: State, averages: bool = False) -> None:
        """With `averages`, a word that lies in several n-grams gets their mean score."""
        self._state, self.averages = state, averages
        self.binary: bool = state["binary"]
        self.in_context = [column for column, part in _PARTS.items() if len(state[f"{part}_keys"])]
        self._sets: dict[tuple[Lexicon, ...], LexiconSet] = {}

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
        state["side_keys"] = sides = union([left, right])
        state["side_roles"] = (LEFT * np.isin(sides, left) + RIGHT * np.isin(sides, right)).astype(np.int8)
        return cls(state)

    @property
    def word_columns(self) -> list[int]:
        """The columns that lingCNN takes from this lexicon as word features."""
        if self.binary:
            return [POSITIVE, NEGATIVE]
        return [UNIGRAM, *self.in_context]

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [tokens, COLUMNS]."""
        values, columns = np.zeros((len(corpus.ids), len(COLUMNS)), np.float32), [*range(OF_WORD), *self.in_context]
        values[:, columns] = (alone := self.with_others()).by_token(corpus, alone.sources([columns]))
        return values

    def phrases_around(self, corpus: Corpus, token: int) -> list[tuple[float, int, int]]:
        """Returns the listed phrases that hold a token, each as its score, its first token and the token after it."""
        (start, end), keys = corpus.offsets[corpus.rows[token] :][:2].tolist(), self._state["phrase_keys"]
        sizes = range(2, self._state["longest"] + 1)
        spans = [(at, at + size) for size in sizes for at in range(max(start, token - size + 1), token + 1)]
        found = []
        for first, stop in (span for span in spans if span[1] <= end):
            key = hash_runs(corpus.lexicon_hashes[0][corpus.ids[first:stop]], np.array([0, stop - first]))[0]
            if (place := keys.searchsorted(key)) < len(keys) and keys[place] == key:
                found.append((float(self._state["phrase_scores"][place]), first, stop))
        return found

    def with_others(self, *others: Lexicon) -> LexiconSet:
        """Returns the set of this lexicon and some more, which all who ask for it share."""
        return self._sets.get(others) or self._sets.setdefault(others, LexiconSet([self, *others]))

    def state(self) -> State:
        return self._state


class LexiconSet:
    """Several lexicons in one hash table, so that a word or an n-gram is looked up only once for all of them."""

    def __init__(self, lexicons: Sequence[Lexicon]) -> None:
        self._lexicons = lexicons
        (self._averages,) = {lexicon.averages for lexicon in lexicons}  # they must agree
        self._having = {column: [each for each in lexicons if column in each.in_context] for column in _PARTS}

    def sources(self, columns: Sequence[Sequence[int]]) -> np.ndarray:
        """Returns the argument of `by_token` that selects these of the COLUMNS of each lexicon."""
        words, phrases = whole_vectors(len(self._lexicons) * OF_WORD), 1 + len(self._having[BIGRAM])  # with the roles
        starts = {BIGRAM: words + 1, SKIPGRAM: words + -(-phrases // HALF) * HALF}
        sources = [
            starts[column] + self._having[column].index(lexicon) if column in _PARTS else place * OF_WORD + column
            for place, (lexicon, own) in enumerate(zip(self._lexicons, columns, strict=True))
            for column in own
        ]
        return np.array(sources, np.int64)

    def by_type(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [types, at least lexicons * OF_WORD]: each lexicon's columns that depend only on the word."""
        cached = vars(corpus).setdefault("_by_lexicons", {})  # several extractors may ask about one corpus
        if self not in cached:
            cached[self] = kernel.look_up_words(corpus.lexicon_hashes, *self._words)
        return cached[self]

    def by_token(self, corpus: Corpus, sources: np.ndarray, limit: float = np.inf, spare: int = 0) -> np.ndarray:
        """Returns float32 [tokens, sources + spare], clipped to `limit`. The spare columns are the caller's to fill."""
        by_type, values = self.by_type(corpus), np.empty((len(corpus.ids), len(sources) + spare), np.float32)
        tokens = corpus.lexicon_hashes[0], corpus.ids, corpus.offsets
        kernel.score_tokens(values, sources, float(limit), by_type, *tokens, self._ngrams, _TOKENS_AT_A_TIME)
        return values

    @built_once
    def _words(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys and slots of one hash table, and the `values` of `look_up_words`."""
        states = [lexicon.state() for lexicon in self._lexicons]
        index = HashIndex(union(state["word_keys"] for state in states))
        values = aligned_rows(len(index.keys) + 1, len(states) * OF_WORD)
        for place, state in enumerate(states):
            values[index.find(state["word_keys"]), place * OF_WORD : (place + 1) * OF_WORD] = state["word_values"]
        return index.keys, index.slots, values

    @built_once
    def _ngrams(self) -> tuple:
        """The argument of `score_tokens` that has this name."""
        phrases, pairs = ([lexicon.state() for lexicon in self._having[column]] for column in _PARTS)
        sides = union(state["side_keys"] for state in pairs)
        roles = np.zeros(len(sides), np.int8)
        for state in pairs:
            roles[sides.searchsorted(state["side_keys"])] |= state["side_roles"]
        in_phrases = build_table([(sides, roles), *((each["phrase_keys"], each["phrase_scores"]) for each in phrases)])
        in_pairs = build_table([(each["pair_keys"], each["pair_scores"]) for each in pairs])
        longest = max([2 if pairs else 0, *(state["longest"] for state in phrases)])
        window = pairs[0]["window"] if pairs else 0  # it is a setting of the run
        return tuple(in_phrases), longest, tuple(in_pairs), window, self._averages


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

"""Chosen parts of the vocabulary: the most frequent words, the function words, and the words of the topic."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.wording import quoted
from lingtext.features.english import english_only, is_other_language
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding, Matrix, check_among
from lingtext.features.ngrams import NgramBag
from lingtext.features.style import language_in
from lingtext.kernels.hash_table import HashIndex
from lingtext.models.linear import as_dense
from lingtext.text import norms
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.needs import Need, NeedKind, Tools

_MOST_DENSE_COLUMNS = 10_000
# A function word mostly has one of these universal tags, and is among so many of its language's commonest words. The
# common adverbs, such as `very` and `perhaps`, are as closed a class as the others.
_FUNCTION_TAGS = {"^(ADP|AUX|CCONJ|DET|PART|PRON|SCONJ)$": 10_000, "^(ADP|AUX|CCONJ|DET|PART|PRON|SCONJ|ADV)$": 1500}
_COMMONEST = 100  # without tags, so many of the commonest words stand in for them
_LONGEST_MASK, _BANDS = 10, 9  # no word has a Zipf value of 9


@EXTRACTORS.register("frequent_words.v1")
@dataclasses.dataclass
class FrequentWords(NgramBag):
    """The share of a text that each of the commonest words makes up, as stylometry uses them.

    The block is dense, so that the stack turns each column into a z-score, and `the` weighs no more than `upon`.
    """

    kind = "dense"
    orders: tuple[int, ...] = (1,)
    values: str = "mean"
    limit: int = 300
    culling: float = 0.0  # keeps only the words that at least this share of the training texts have
    z_scores: bool = False  # gives each share in standard deviations from its mean in train

    def check(self) -> None:
        super().check()
        if not 0 < self.limit <= _MOST_DENSE_COLUMNS or any(self.buckets):
            raise UserError(
                f"limit must be from 1 to {_MOST_DENSE_COLUMNS:,}, and buckets 0, since the block is dense."
            )
        if not 0 <= self.culling <= 1:
            raise UserError(f"culling is {self.culling}, but must be a share from 0 to 1.")

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        if not (self.culling or self.z_scores or type(self) is not FrequentWords):
            return super().fit(shards, tools)
        candidates = dataclasses.replace(self, limit=_MOST_DENSE_COLUMNS, values="count")
        NgramBag.fit(candidates, shards, tools)
        counts = scipy.sparse.vstack([NgramBag.transform(candidates, corpus) for corpus in shards], format="csr")
        is_kept = (counts > 0).mean(axis=0) >= self.culling - 1e-9
        totals = counts.sum(axis=0)
        allowed = np.flatnonzero(is_kept & self._allowed(candidates.state["names"], totals, shards, tools))
        if not len(allowed):
            raise UserError(f"no word is left with culling={self.culling}. Lower it, or leave this block out.")
        self.state = candidates.state
        self.keep_columns(np.sort(allowed[np.argsort(-totals[allowed], kind="stable")[: self.limit]]))
        if self.z_scores:
            shares = np.vstack([as_dense(NgramBag.transform(self, corpus)) for corpus in shards], dtype=np.float64)
            spreads = shares.std(axis=0, ddof=min(len(shares) - 1, 1))
            self.state |= {"means": shares.mean(axis=0), "spreads": np.where(spreads > 1e-9, spreads, 1)}

    def _allowed(self, words: pa.Array, counts: np.ndarray, shards: Iterable[Corpus], tools: Tools) -> np.ndarray:
        return np.ones(len(words), bool)

    def transform(self, corpus: Corpus) -> np.ndarray:
        shares = as_dense(super().transform(corpus))
        return (shares - self.state["means"]) / self.state["spreads"] if self.z_scores else shares

    def by_word(self, corpus: Corpus) -> scipy.sparse.coo_array | None:
        return None if self.z_scores else super().by_word(corpus)

    def describe(self, finding: Finding) -> str:
        return (
            f"the word {quoted(finding.name)}, {'less' if finding.value < finding.usual else 'more'} often than usual"
        )

    def is_wording(self, names: Sequence[str]) -> Sequence[bool]:
        return [False] * len(names)

    def extend(self, shards: Iterable[Corpus]) -> None:
        """Keeps the words of the first training."""


@EXTRACTORS.register("function_words.v1")
@dataclasses.dataclass
class FunctionWords(FrequentWords):
    """The same for the common words that are mostly tagged as a closed class, such as pronouns and prepositions.

    Without a tagger for the texts' language, they are the 100 commonest words of that language.
    """

    tagger: str = "universal"  # one that gives universal tags, or "" for none
    language: str = "auto"  # a code such as `de`; auto takes the one whose commonest words cover most of train

    def needs(self) -> list[str]:
        return [*super().needs(), *self.needs_for_english()]

    def needs_for_english(self) -> list[str]:
        return [Need.of(NeedKind.TAGS, self.tagger)] * bool(self.tagger)

    def _allowed(self, words: pa.Array, counts: np.ndarray, shards: Iterable[Corpus], tools: Tools) -> np.ndarray:
        need, keys = Need.of(NeedKind.TAGS, self.tagger), norms.keys_of(words)
        language = language_in(self.language, shards)
        if not self.tagger or (english_only(need, tools[need]) and is_other_language(next(iter(shards)))):
            is_word = pc.match_substring_regex(words, r"^[\pL\pM']+$").to_numpy(zero_copy_only=False)
            if language and (is_listed := _among_commonest(keys, language, _COMMONEST)).any():
                return is_listed
            # Of a language that wordfreq lacks, the texts' own commonest words are the best guess.
            return is_word & (counts >= np.sort(counts * is_word)[-_COMMONEST // 2 :][0])
        is_clitic = pc.match_substring_regex(words, r"^(n't|'\pL+)$").to_numpy(zero_copy_only=False)
        is_allowed, index = np.zeros(len(keys), bool), HashIndex(np.unique(keys))
        for pattern, rank in _FUNCTION_TAGS.items():
            surplus = np.zeros(len(keys) + 1)  # of a word's tokens that have such a tag. The last is for other words
            for corpus in shards:
                tags, places = corpus.stream(need), index.find(norms.keys_of(corpus.words))
                np.add.at(surplus, places[corpus.ids], 2.0 * tags.matches(pattern)[tags.ids] - 1)
            is_common = _among_commonest(keys, language, rank) if language else True
            is_allowed |= (surplus[index.find(keys)] > 0) & (is_common | is_clitic)
        return is_allowed


@EXTRACTORS.register("masked_ngrams.v1")
@dataclasses.dataclass
class MaskedNgrams(Extractor):
    """N-grams of function words and punctuation, with a mask for every other word, after Stamatatos (2017)."""

    kind = "sparse"
    # With `length`, a mask has a star for each letter. With `frequency`, it is the word's tag and whole Zipf value.
    mask: str = "length"
    orders: tuple[int, ...] = (1, 2)
    min_count: int = 3
    values: str = "tfidf"  # as in ngrams
    tagger: str = "penn"  # for the masks of frequency
    function_tagger: str = "universal"  # as `tagger` in function_words
    language: str = "auto"  # a code such as `de`; auto takes the one whose commonest words cover most of train

    def check(self) -> None:
        check_among("mask", [self.mask], ("length", "frequency"))
        self._bag().check()

    def needs(self) -> list[str]:
        return [*self._function_words().needs(), *[Need.of(NeedKind.TAGS, self.tagger)] * (self.mask == "frequency")]

    def needs_for_english(self) -> list[str]:
        return self._function_words().needs_for_english()

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        (shown := self._function_words()).fit(shards, tools)
        self.state = {"shown": norms.keys_of(shown.state["names"])}
        if self.mask == "frequency":
            words, zipf = norms.frequencies(language_in(self.language, shards) or "en")
            self.state |= {"keys": norms.keys_of(words), "zipf": zipf.astype(np.int8)}
        (bag := self._bag()).fit(Reiterable(self._masked, shards), tools)
        self.state["bag"] = bag.state

    def transform(self, corpus: Corpus) -> Matrix:
        return self._fitted.transform(self._masked(corpus))

    def by_word(self, corpus: Corpus) -> Matrix | None:
        return self._fitted.by_word(self._masked(corpus))

    @property
    def columns(self) -> list[str]:
        return self._fitted.columns

    def describe(self, finding: Finding) -> str:
        words = finding.words(finding.name.count(" ") + 1)
        subject = f"the pattern {quoted(finding.name)}" + (f", as in {quoted(words)}" if words else "")
        return f"{subject}, less often than usual" if finding.value < finding.usual else subject

    def keep_columns(self, columns: np.ndarray) -> None:
        """Cuts the vocabulary down to these ascending columns, without changing any copy of this extractor."""
        self._fitted.state = self.state["bag"] = dict(self.state["bag"])
        self._fitted.keep_columns(columns)

    def _function_words(self) -> FunctionWords:
        return FunctionWords(tagger=self.function_tagger, language=self.language)

    def _bag(self) -> NgramBag:
        return NgramBag(orders=self.orders, min_count=(self.min_count,), values=self.values)

    @built_once
    def _fitted(self) -> NgramBag:
        (bag := self._bag()).state = self.state["bag"]
        return bag

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(self.state["keys"])

    def _masked(self, corpus: Corpus) -> Corpus:
        keys = norms.keys_of(corpus.words)
        is_shown = np.isin(keys, self.state["shown"]) | corpus.matches(r"^[\pP`]+$")
        if self.mask == "length":
            lengths = pc.utf8_length(corpus.types).to_numpy().clip(1, _LONGEST_MASK) * ~corpus.matches(r"\pN")
            masks, chosen = ["*" * length or "#" for length in range(_LONGEST_MASK + 1)], lengths[corpus.ids]
        else:
            tags = corpus.stream(Need.of(NeedKind.TAGS, self.tagger))
            masks = [f"{tag}{band or ''}" for tag in tags.types.to_pylist() for band in range(_BANDS)]
            # How common a name or a number is would tell of the topic.
            bands = np.append(self.state["zipf"], 0)[self._index.find(keys)] * ~corpus.matches(r"\pN")
            chosen = tags.ids * _BANDS + bands[corpus.ids] * ~tags.matches("^(NNP|PROPN)")[tags.ids]
        ids = np.where(is_shown[corpus.ids], corpus.ids, len(corpus.types) + chosen)
        return Corpus.verbatim(pa.concat_arrays([corpus.words, pa.array(masks, pa.string())]), ids, corpus.offsets)


@EXTRACTORS.register("topic_words.v1")
@dataclasses.dataclass
class TopicWords(NgramBag):
    """Single words, without punctuation or the 200 commonest words of the language. A study uses them as a check."""

    orders: tuple[int, ...] = (1,)
    unspaced_orders: tuple[int, ...] = (2,)
    limit: int = 200_000
    language: str = "auto"  # a code such as `de`; auto takes the one whose commonest words cover most of train

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        words = self.state["names"]
        is_kept = pc.match_substring_regex(words, r"^[\pL\pN][^']*$").to_numpy(zero_copy_only=False)
        if language := language_in(self.language, shards):
            is_kept &= ~_among_commonest(norms.keys_of(words), language, 2 * _COMMONEST)
        if is_kept.any():
            self.keep_columns(np.flatnonzero(is_kept))

    def extend(self, shards: Iterable[Corpus]) -> None:
        """Keeps the words of the first training."""


def _among_commonest(keys: np.ndarray, language: str, count: int) -> np.ndarray:
    return np.isin(keys, norms.keys_of(norms.commonest_words(language, count)))

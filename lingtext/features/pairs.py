"""Blocks that compare the two texts of a pair: by their words, by their overlap, and by their vectors."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.wording import quoted
from lingtext.features.encoders import FrozenEncoder, FrozenEncoderV2, FrozenEncoderV3
from lingtext.features.extractor import EXTRACTORS, Embed, Extractor, Finding, Matrix
from lingtext.features.ngrams import NgramBag
from lingtext.features.static_vectors import StaticVectors, StaticVectorsV2
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import hash_strings
from lingtext.text.needs import Tools
from lingtext.text.ngrams import Ngrams, find_ngrams, spelling_of
from lingtext.text.patterns import UNSPACED

_NOTHING = "(nothing)"  # stands in for a set of terms that is empty
_MOST_CROSSES = 100  # texts that differ more than this allows are too far apart for one term to have replaced another
_OVERLAP_LENGTH = 0.5  # the typical length of the overlap's columns, beside the terms' unit vector
_COMPARISONS = ("product", "absolute difference", "difference")
_OVERLAP_COLUMNS = [
    f"{unit} {measure}"
    for unit in ("words", "word bigrams", "word trigrams", "character trigrams")
    for measure in ("shared, of first", "shared, of second", "shared, of all", "only in first", "only in second")
]


@dataclasses.dataclass
class Paired(Extractor):
    """The base class of extractors that read the two texts of a pair. Both texts get the extractor's needs."""

    names: tuple[str, ...] = ()  # the pair's two columns, which `data.pair` sets

    def check(self) -> None:
        super().check()
        if len(self.names) != 2 or self.text:
            raise UserError("it compares two texts, so it needs --pair=COL,COL, and cannot have the option text.")

    def sides(self, corpus: Corpus) -> list[Corpus]:
        """Returns the first texts and the second texts. They have the same `types` as the joined texts."""
        return [corpus.view(name) for name in self.names]


@EXTRACTORS.register("pair_overlap.v1")
@dataclasses.dataclass
class PairOverlap(Paired):
    """How many words, word bigrams and trigrams, and character trigrams the two texts share, and how many differ."""

    kind = "dense"

    def transform(self, corpus: Corpus) -> np.ndarray:
        return _overlap(*self.sides(corpus))

    @property
    def columns(self) -> list[str]:
        return _OVERLAP_COLUMNS

    def describe(self, finding: Finding) -> str:
        return f"{_overlap_meaning(finding.name, self.names)} is {finding.compared()}"


def _overlap_meaning(column: str, names: Sequence[str]) -> str:
    sides = dict(zip(("first", "second"), names, strict=True))
    unit, is_shared, side = column.partition(" shared, of ")
    if is_shared:
        return f"the share of the {unit} of {sides.get(side, 'both texts')} that are in both"
    unit, _, side = column.partition(" only in ")
    return f"the count of {unit} that only {sides[side]} has"


def _overlap(first: Corpus, second: Corpus) -> np.ndarray:
    """Returns float32 [texts, 20], for `_OVERLAP_COLUMNS`."""
    sets = [_as_sets(find_ngrams(first, order), find_ngrams(second, order)) for order in (1, 2, 3)]
    (of_types,) = _as_sets(find_ngrams(spelling_of(first), 3))
    sets.append([_indicators(side.ids, side.offsets, len(side.types)) @ of_types for side in (first, second)])
    columns = []
    for ours, theirs in sets:
        shared, left, right = (np.diff(matrix.indptr) for matrix in (ours * theirs, ours, theirs))
        columns += [shared / size.clip(1) for size in (left, right, left + right - shared)]
        columns += [np.log1p(left - shared), np.log1p(right - shared)]
    return np.column_stack(columns).astype(np.float32)


def _as_sets(*found: Ngrams) -> list[scipy.sparse.csr_array]:
    """Returns bool [texts, distinct n-grams] for each argument. They all number the n-grams alike."""
    numbered = pa.array(np.concatenate([each.hashes for each in found])).dictionary_encode()
    ids = np.split(numbered.indices.to_numpy(), np.cumsum([len(each.hashes) for each in found])[:-1])
    return [_indicators(own, each.offsets, len(numbered.dictionary)) for own, each in zip(ids, found, strict=True)]


def _indicators(columns: np.ndarray, offsets: np.ndarray, width: int) -> scipy.sparse.csr_array:
    matrix = scipy.sparse.csr_array(
        (np.ones(len(columns), bool), columns, offsets), (len(offsets) - 1, width), copy=True
    )
    matrix.sum_duplicates()
    return matrix


class _Terms(NamedTuple):
    """Some terms of each text, in order of text."""

    rows: np.ndarray  # [terms]
    ids: np.ndarray  # [terms], positions in a table of their spellings, which is in order of hash
    tokens: np.ndarray  # [terms], where each first occurs among the joined texts' tokens; -1 for `_NOTHING`

    def take(self, chosen: np.ndarray) -> _Terms:
        return _Terms(self.rows[chosen], self.ids[chosen], self.tokens[chosen])

    def or_nothing(self, texts: int, nothing: int) -> _Terms:
        """Gives the term `nothing` to each text that has no other."""
        empty = np.flatnonzero(np.bincount(self.rows, minlength=texts) == 0)
        at = self.rows.searchsorted(empty)
        return _Terms(np.insert(self.rows, at, empty), np.insert(self.ids, at, nothing), np.insert(self.tokens, at, -1))


class _Compared:
    """The terms of two texts, divided into those that both have and those that only one has.

    A text's terms are its distinct words. Scripts without spaces have a token for each character, which says little by
    itself, so there each two neighbours are a term as well.
    """

    def __init__(self, first: Corpus, second: Corpus) -> None:
        is_unspaced = ~pc.string_is_ascii(first.words).to_numpy(zero_copy_only=False)
        starts_unspaced = regex.compile(UNSPACED).match
        is_unspaced[is_unspaced] = [bool(starts_unspaced(word)) for word in first.words.filter(is_unspaced).to_pylist()]
        spellings, occurrences = [pa.array([_NOTHING]), first.words], []
        for side in (first, second):
            assert side.positions is not None
            at = np.flatnonzero(is_unspaced[side.ids[:-1]] & is_unspaced[side.ids[1:]] & (np.diff(side.rows) == 0))
            ids = np.concatenate([1 + side.ids, sum(map(len, spellings)) + np.arange(len(at))])
            spellings.append(pc.binary_join_element_wise(*(side.words.take(side.ids[at + i]) for i in (0, 1)), ""))
            tokens = np.concatenate([np.arange(len(side.ids)), at])
            occurrences.append((side.rows[tokens].astype(np.int64), ids, side.positions[tokens]))
        table = pa.concat_arrays(spellings)
        _, firsts, ranks = np.unique(hash_strings(table), return_index=True, return_inverse=True)
        self.spellings, self.nothing, self.texts = table.take(firsts), int(ranks[0]), len(first)

        keys, terms = [], []
        for rows, ids, tokens in occurrences:
            distinct, firsts = np.unique(rows * len(self.spellings) + ranks[ids], return_index=True)
            keys.append(distinct)
            terms.append(_Terms(rows, ranks[ids], tokens).take(firsts))
        is_shared = [np.isin(own, other, assume_unique=True) for own, other in (keys, keys[::-1])]
        self.shared = [own.take(chosen) for own, chosen in zip(terms, is_shared, strict=True)]  # in the same order
        self.only = [own.take(~chosen) for own, chosen in zip(terms, is_shared, strict=True)]

    def named(self, title: str, terms: _Terms, twins: _Terms | None = None) -> _Facts:
        """Returns `TITLE: TERM` for each term. `twins` are the same terms in the other text."""
        distinct, ids = np.unique(terms.ids, return_inverse=True)
        names = pc.binary_join_element_wise(title, self.spellings.take(distinct), ": ")
        return _Facts(names, ids, terms.rows, np.column_stack([terms.tokens, (twins or terms).tokens]))

    def crosses(self) -> _Facts:
        """Returns `TERM / TERM` for each term that only the first text has, with each that only the second has."""
        left, right = (terms.or_nothing(self.texts, self.nothing) for terms in self.only)
        heights, widths = (np.bincount(terms.rows, minlength=self.texts) for terms in (left, right))
        sizes = np.where(heights * widths <= _MOST_CROSSES, heights * widths, 0)
        rows = np.repeat(np.arange(self.texts), sizes)
        down, across = np.divmod(np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[rows], widths[rows])
        left = left.take((np.cumsum(heights) - heights)[rows] + down)
        right = right.take((np.cumsum(widths) - widths)[rows] + across)
        # The two are put in order of hash, since what is learnt of a replacement mostly holds for its reverse too.
        keys = np.minimum(left.ids, right.ids) * len(self.spellings) + np.maximum(left.ids, right.ids)
        distinct, ids = np.unique(keys, return_inverse=True)
        names = pc.binary_join_element_wise(*map(self.spellings.take, np.divmod(distinct, len(self.spellings))), " / ")
        return _Facts(names, ids, rows, np.column_stack([left.tokens, right.tokens]))


class _Facts(NamedTuple):
    """Strings that are true of pairs, such as `first: not`."""

    names: pa.Array  # string [distinct facts]
    ids: np.ndarray  # [facts], positions in `names`
    rows: np.ndarray  # [facts]
    tokens: np.ndarray  # [facts, 2], the two tokens behind each, which may be the same one, or -1


@dataclasses.dataclass
class _PairTerms(Paired):
    """The TF-IDF of facts about a pair's terms. An n-gram bag counts them as though they were a text's words."""

    kind = "sparse"
    limit: int = 1_000_000  # keeps only this many columns, the most frequent, unless 0

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self._bag.fit(Reiterable(lambda corpus: self._as_words(corpus)[0], shards), tools)
        self.state = self._bag.state

    def extend(self, shards: Iterable[Corpus]) -> None:
        self._bag.extend(Reiterable(lambda corpus: self._as_words(corpus)[0], shards))
        self.state = self._bag.state

    def transform(self, corpus: Corpus) -> scipy.sparse.csr_array:
        return self._bag.transform(self._as_words(corpus)[0])

    def by_leaving_out(self, corpus: Corpus, encode: Embed | None = None) -> scipy.sparse.csr_array:
        """Shares each fact's value between the tokens behind it. The rest of the block belongs to no token."""
        facts, tokens = self._as_words(corpus)
        fact, side = np.nonzero(tokens >= 0)
        shares = 1 / np.bincount(fact)[fact]
        owners = scipy.sparse.csr_array((shares, (tokens[fact, side], fact)), (len(corpus.ids), len(tokens)))
        parts = scipy.sparse.csr_array(owners @ self._bag.by_word(facts))
        parts.resize(len(corpus.ids), self.width)
        return parts

    @property
    def columns(self) -> list[str]:
        return self._bag.columns

    @property
    def width(self) -> int:
        return self._bag.width

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        return self._bag.name_columns(columns, corpus)

    def describe(self, finding: Finding) -> str:
        if finding.column >= self._bag.width:  # a standardised column of the overlap
            side = "higher" if finding.value > 0 else "lower"
            return f"{_overlap_meaning(finding.name, self.names)} is {side} than usual"
        title, colon, term = finding.name.partition(": ")
        if colon and title in ("both", "first", "second", "either"):
            if title == "both":
                return "the texts share no word" if term == _NOTHING else f"both texts have {quoted(term)}"
            side = {"first": self.names[0], "second": self.names[1]}.get(title, "one text")
            return f"only {side} has {quoted(term)}"
        terms = [quoted(term) for term in finding.name.split(" / ", 1) if term != _NOTHING]
        if len(terms) < 2:
            return f"one text only adds {terms[0]}" if terms else "the texts have the same words"
        return f"one text has {terms[0]} where the other has {terms[1]}"

    def _facts(self, terms: _Compared) -> list[_Facts]:
        raise NotImplementedError

    def _as_words(self, corpus: Corpus) -> tuple[Corpus, np.ndarray]:
        """Returns a corpus whose tokens are each pair's facts, and the `tokens` of those facts."""
        names, ids, rows, tokens = zip(*self._facts(_Compared(*self.sides(corpus))), strict=True)
        starts = np.cumsum([0, *map(len, names)])
        all_ids = np.concatenate([own + start for own, start in zip(ids, starts, strict=False)])
        order = np.argsort(all_rows := np.concatenate(rows), kind="stable")
        offsets = all_rows[order].searchsorted(np.arange(len(corpus) + 1))
        return Corpus.verbatim(pa.concat_arrays(names), all_ids[order], offsets), np.concatenate(tokens)[order]

    @built_once
    def _bag(self) -> NgramBag:
        bag = NgramBag(orders=(1,), limit=self.limit)
        bag.state = self.state
        return bag


@EXTRACTORS.register("pair_shared.v1")
@dataclasses.dataclass
class PairShared(_PairTerms):
    """The words that both texts of a pair have."""

    def _facts(self, terms: _Compared) -> list[_Facts]:
        return [terms.named("both", *(side.or_nothing(terms.texts, terms.nothing) for side in terms.shared))]


@EXTRACTORS.register("pair_differences.v1")
@dataclasses.dataclass
class PairDifferences(_PairTerms):
    """The words that only the first text has or only the second, and each of the former with each of the latter.

    The block ends in the standardised columns of `pair_overlap`. What a different word means depends on how alike the
    rest is, and a stack learns the weights of two things together only if they are in one block.
    """

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        super().fit(shards, tools)
        overlap = np.concatenate([_overlap(*self.sides(corpus)) for corpus in shards])
        spreads = overlap.std(axis=0, dtype=np.float64) * np.sqrt(len(_OVERLAP_COLUMNS))
        self.state["means"] = overlap.mean(axis=0, dtype=np.float64)
        self.state["scales"] = np.divide(_OVERLAP_LENGTH, spreads, out=np.zeros(len(spreads)), where=spreads > 1e-6)

    def transform(self, corpus: Corpus) -> scipy.sparse.csr_array:
        overlap = (_overlap(*self.sides(corpus)) - self.state["means"]) * self.state["scales"]
        return scipy.sparse.hstack(
            [super().transform(corpus), scipy.sparse.csr_array(overlap)], format="csr", dtype=np.float32
        )

    @property
    def columns(self) -> list[str]:
        return super().columns + _OVERLAP_COLUMNS

    @property
    def width(self) -> int:
        return super().width + len(_OVERLAP_COLUMNS)

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        terms = super().width
        names = iter(super().name_columns(columns[columns < terms], corpus))
        return [next(names) if column < terms else _OVERLAP_COLUMNS[column - terms] for column in columns.tolist()]

    def _facts(self, terms: _Compared) -> list[_Facts]:
        first, second = terms.only
        titled = (("first", first), ("second", second), ("either", first), ("either", second))
        return [*(terms.named(title, side) for title, side in titled), terms.crosses()]


@dataclasses.dataclass
class _PairVectors(Paired):
    """Compares the vectors that an extractor of single texts gives to the two texts, and has that one's options."""

    single: ClassVar[type[Extractor]]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self._single.fit(Reiterable(lambda corpus: self.sides(corpus)[0], shards), tools)

    def transform(self, corpus: Corpus) -> np.ndarray:
        return _compared(*map(self._single.transform, self.sides(corpus)))

    def by_word(self, corpus: Corpus) -> Any:
        return None  # a product is no sum over words, even if the vectors are

    def by_leaving_out(self, corpus: Corpus, encode: Embed | None = None) -> np.ndarray:
        single, sides = self._single, self.sides(corpus)
        vectors, drops = list(map(single.transform, sides)), np.zeros((len(corpus.ids), self.width), np.float32)
        for place, side in enumerate(sides):
            own = single.by_word(side)
            whole, without = ([each[side.rows] for each in vectors] for _ in range(2))
            without[place] -= single.by_leaving_out(side) if own is None else own
            drops[side.positions] = _compared(*whole) - _compared(*without)
        return drops

    @property
    def columns(self) -> list[str]:
        return [f"{title}, {column}" for title in _COMPARISONS for column in self._single.columns]

    @property
    def width(self) -> int:
        return len(_COMPARISONS) * self._single.width

    @property
    def _single(self) -> Extractor:
        """This object as an extractor of single texts. The two share their options, state and caches."""
        single = object.__new__(self.single)
        single.__dict__ = self.__dict__
        return single


def _compared(first: Matrix, second: Matrix) -> np.ndarray:
    return np.hstack([first * second, np.abs(first - second), first - second])


@EXTRACTORS.register("pair_static_vectors.v1")
@dataclasses.dataclass
class PairStaticVectors(_PairVectors, StaticVectors):
    """The product and the difference of the two texts' vectors from `static_vectors.v1`."""

    single = StaticVectors


@EXTRACTORS.register("pair_static_vectors.v2")
@dataclasses.dataclass
class PairStaticVectorsV2(_PairVectors, StaticVectorsV2):
    """The product and the difference of the two texts' vectors from `static_vectors.v2`."""

    single = StaticVectorsV2


@EXTRACTORS.register("pair_encoder.v1")
@dataclasses.dataclass
class PairEncoder(_PairVectors, FrozenEncoder):
    """The product and the difference of the two texts' vectors from `encoder.v1`."""

    single = FrozenEncoder


@EXTRACTORS.register("pair_encoder.v2")
@dataclasses.dataclass
class PairEncoderV2(_PairVectors, FrozenEncoderV2):
    """The product and the difference of the two texts' vectors from `encoder.v2`."""

    single = FrozenEncoderV2


@EXTRACTORS.register("pair_encoder.v3")
@dataclasses.dataclass
class PairEncoderV3(_PairVectors, FrozenEncoderV3):
    """The product and the difference of the two texts' vectors from `encoder.v3`."""

    single = FrozenEncoderV3

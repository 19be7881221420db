"""Bags of n-grams, over any stream of a text or over the characters of its words."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.parallel import in_parallel
from lingtext.core.storage import State
from lingtext.core.wording import quoted
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding, Matrix, check_among
from lingtext.kernels.counting import count_buckets
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import hashes_at
from lingtext.kernels.rows import count_columns
from lingtext.kernels.tfidf import count_texts, find_columns, hash_characters, weigh_texts
from lingtext.models.linear import entries_at
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import utf8_of
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.ngrams import Counted, Ngrams, count_ngrams, find_ngrams, first_tokens, spell_ngrams, spelling_of
from lingtext.text.patterns import UNSPACED

# With `shrink`, the least number of buckets, and the most that buckets times classes should come to.
_FEWEST_BUCKETS, _MOST_WEIGHTS = 1 << 15, 1 << 25
_WORDS_IN_SHARD = 50_000
_UNSPACED_WORDS = regex.compile(rf"(?:{UNSPACED}\p{{M}}* ?)+")


class PlainTexts(NamedTuple):
    """The parts of a Corpus that the TF-IDF kernels read, as plain arrays."""

    data: np.ndarray  # uint8, the UTF-8 of the word types
    bounds: np.ndarray  # int64 [types + 1], where each type starts in `data`
    hashes: np.ndarray  # uint64 [types]
    ids: np.ndarray  # int32 [tokens]
    offsets: np.ndarray  # int64 [texts + 1]

    @classmethod
    def of(cls, corpus: Corpus) -> PlainTexts:
        # The copies are writable, as those of `read_pieces` are, so Numba compiles each kernel only once.
        data, bounds = utf8_of(corpus.words)
        return cls(np.array(data), bounds, corpus.hashes, np.array(corpus.ids, np.int32), np.array(corpus.offsets))


@dataclasses.dataclass
class NgramCounter(Extractor):
    """The base class of extractors that count n-grams. A per-order option may give one value for all orders."""

    of: str = "words"  # the stream, such as `tags:penn`
    orders: tuple[int, ...] = (1, 2)  # the lengths of the n-grams
    min_count: tuple[int, ...] = (1,)  # drops n-grams that are rarer in train; one number, or one for each order
    # The number of rows that `min_count` is meant for. With fewer rows it shrinks in proportion, but not below 2.
    min_count_rows: int = 0

    def check(self) -> None:
        if min(self.orders, default=0) < 1 or len(set(self.orders)) < len(self.orders):
            raise UserError(f"orders is {self.orders}, but must be distinct and positive.")
        self._for_each_order("min_count")

    def needs(self) -> list[str]:
        return [self.of]

    @property
    def fitted_orders(self) -> Sequence[int]:
        """The `orders`, and any that `fit` has added."""
        return self.state.get("orders", self.orders)

    def _for_each_order(self, option: str) -> Sequence[int]:
        values = getattr(self, option)
        if len(values) not in (1, len(self.orders)) or min(values) < 0:
            raise UserError(f"{option} is {values}, but must be one number from 0, or one for each of {self.orders}.")
        return values * len(self.fitted_orders) if len(values) == 1 else values

    def _count(self, streams: Iterable[Corpus], of_characters: bool = False) -> list[Counted]:
        """Returns, for each order, the n-grams of tokens or of characters that pass its cutoff."""
        rows, tokens = np.sum([(len(stream), len(stream.ids)) for stream in streams], axis=0).tolist()
        share = min(1, rows / self.min_count_rows) if self.min_count_rows else 1
        cutoffs = [max(min(count, 2), round(count * share)) for count in self._for_each_order("min_count")]
        shards: Iterable[tuple[Corpus, np.ndarray | None]] = Reiterable(lambda stream: (stream, None), streams)
        if of_characters:  # each distinct word is split into characters once, and weighted by its frequency
            shards = _spelt_with_counts(count_ngrams(Reiterable(_types_with_counts, streams), 1, 1, tokens))

        def count(order_and_cutoff: tuple[int, int]) -> Counted:
            counted = count_ngrams(shards, *order_and_cutoff, tokens, "" if of_characters else " ")
            # The order of the words depends on the sharding, so character n-grams are sorted by hash.
            return counted.take(np.argsort(counted.keys)) if of_characters else counted

        counted = list(in_parallel(count, zip(self.fitted_orders, cutoffs, strict=True)))
        if not any(len(ngrams.keys) for ngrams in counted):
            raise UserError(
                f"no n-gram is left with orders={self.orders} and min_count={self.min_count}. Lower one of them."
            )
        return counted


@EXTRACTORS.register("ngrams.v1")
@dataclasses.dataclass
class NgramBag(NgramCounter):
    """N-grams of words, tags, lemmas or a mix: a column each, or hashed."""

    kind: ClassVar[Literal["sparse", "dense"]] = "sparse"
    # tfidf has 1 + log count, a smoothed IDF and unit length, and unit is the same without the IDF. The others are
    # count, binary, mean (the count over the text's n-grams) and per_distinct (over its distinct ones of that order).
    values: str = "tfidf"
    limit: int = 0  # keeps only this many n-grams, the most frequent, unless 0
    buckets: tuple[int, ...] = (0,)  # hashes each order into this many columns; with one number, all share them
    shrink: bool = False  # takes fewer buckets for few n-grams or many classes
    hash_from: int = 0  # if train has fewer tokens than this, a vocabulary of at most `buckets` n-grams is used
    signed: bool = False  # half of the hashed n-grams count as -1, so that collisions tend to cancel
    decimals: int = 0  # rounds the values, unless 0
    texts: tuple[str, ...] = ()  # sources to take the vocabulary from, in place of train
    texts_of: str = ""  # the stream to read from `texts`, if it is not `of`
    # With tfidf or unit, the n-grams that a vocabulary lacks count towards a text's length, as the rarest known ones
    # do. A text of which little is known then gets a short vector, and so no confident label.
    count_unknown: bool = False
    # More orders, for a train that is mostly in scripts without spaces, whose tokens are only characters.
    unspaced_orders: tuple[int, ...] = (0,)

    is_of_characters = False

    def check(self) -> None:
        super().check()
        check_among("values", [self.values], ("count", "binary", "tfidf", "unit", "mean", "per_distinct"))
        if any(self._for_each_order("buckets")) and not (all(self.buckets) and sum(self.buckets) < 2**31):
            raise UserError(f"buckets is {self.buckets}, but must be all 0, or all positive and under 2^31 in sum.")
        if self.signed and not (any(self.buckets) and self.values in ("count", "mean")):
            raise UserError("signed goes with buckets, and with the values count or mean.")
        if min(self.unspaced_orders, default=0) < 0:
            raise UserError(f"unspaced_orders is {self.unspaced_orders}, but must be positive, or 0 for none.")

    def needs(self) -> list[str]:
        stream = self.texts_of or self.of
        return [self.of, *([Need.with_options(NeedKind.TEXTS, texts=self.texts, of=stream)] if self.texts else [])]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        streams = Reiterable(lambda corpus: corpus.stream(self.of), shards)
        limit, further = self.limit, sorted(set(self.unspaced_orders) - {0, *self.orders})
        # Options that are given for each order say nothing of further ones.
        if further and len(self.min_count) == len(self.buckets) == 1 and _is_mostly_unspaced(streams):
            self.state["orders"] = [*self.orders, *further]
        if any(self.buckets) and (self.shrink or self.hash_from):
            tokens, self.state["buckets"] = self._tokens_and_buckets(shards)
            if tokens < self.hash_from and not self.signed:
                limit, self.state["buckets"] = min(limit or self.width, self.width), [0]
        if not any(self._buckets) or max(self.min_count) > 1 or limit:
            source = tools[self.needs()[1]] if self.texts else streams
            counted = self._count(source, self.is_of_characters)
            if limit:
                counts = np.concatenate([ngrams.counts for ngrams in counted])
                keep = np.zeros(len(counts), bool)
                keep[np.argsort(-counts, kind="stable")[:limit]] = True
                cuts = np.cumsum([len(ngrams.keys) for ngrams in counted])[:-1]
                counted = list(map(Counted.take, counted, map(np.flatnonzero, np.split(keep, cuts))))
            self.state["keys"] = [ngrams.keys for ngrams in counted]
            vars(self).pop("_index", None)
            if not any(self._buckets):
                self.state["names"] = pa.concat_arrays([ngrams.names for ngrams in counted])
        if self.values == "tfidf":
            rows, document_frequency = 0, np.zeros(self.width)
            for texts, counts in in_parallel(lambda stream: (len(stream), self._document_frequency(stream)), streams):
                rows += texts
                document_frequency += counts
            self.state["idf"] = (np.log((1 + rows) / (1 + document_frequency)) + 1).astype(np.float32)
            if self.count_unknown and "keys" in self.state:
                # Good and Turing's estimate of a new text's squared length: what only one row has would be unknown.
                squares = document_frequency * self.state["idf"] ** 2
                self.state["usual_share"] = float(squares[document_frequency > 1].sum() / squares.sum())
        if self.count_unknown and "keys" in self.state and self.values in ("tfidf", "unit"):
            self.state["unknown_idf"] = float(np.log((1 + rows) / 2) + 1) if self.values == "tfidf" else 1.0

    def transform(self, corpus: Corpus) -> Matrix:
        stream = corpus.stream(self.of)
        if self.values == "unit" and self.is_hashed_plainly:
            return self._hashed(stream, unit=True)
        if self.is_plain_tfidf:
            offsets, columns, values, _ = weigh_texts(*self.find_known(PlainTexts.of(stream)), *self.weighting)
            return scipy.sparse.csr_array((values, columns, offsets), (len(stream), self.width))
        block = self._counts(stream)
        if self.values == "binary":
            block.data[:] = 1
        elif self.values in ("tfidf", "unit"):
            unknown = self._totals(stream) - block.sum(axis=1) if "unknown_idf" in self.state else 0
            block.data = (1 + np.log(block.data)) * (self.state["idf"][block.indices] if "idf" in self.state else 1)
            squares = scipy.sparse.csr_array((block.data**2, block.indices, block.indptr), block.shape).sum(axis=1)
            squares += unknown * self.state.get("unknown_idf", 0) ** 2
            block.data /= np.repeat(np.sqrt(squares), np.diff(block.indptr))
        elif self.values == "mean":
            block.data /= np.repeat(self._totals(stream), np.diff(block.indptr))
        if self.decimals:
            block.data = block.data.round(self.decimals)
            block.eliminate_zeros()
        return block

    def extend(self, shards: Iterable[Corpus]) -> None:
        if "names" not in self.state:  # hashed columns are there already
            return
        same_orders: State = {"orders": tuple(self.fitted_orders), "unspaced_orders": (0,)}
        fresh = dataclasses.replace(self, texts=(), hash_from=sys.maxsize if self.hash_from else 0, **same_orders)
        try:
            fresh.fit(shards, {})
        except UserError:  # no n-gram passes the cutoff
            return
        old, new = self.state, fresh.state
        keys = [
            np.concatenate([known, seen[~np.isin(seen, known)]])
            for known, seen in zip(old["keys"], new["keys"], strict=True)
        ]
        # Where each column comes from, among the old ones and then the fresh ones.
        before, flat = HashIndex(np.concatenate(old["keys"])).find(np.concatenate(keys)), np.concatenate(keys)
        sources = np.where(before >= 0, before, self.width + HashIndex(np.concatenate(new["keys"])).find(flat))
        self.state = old | {"keys": keys, "names": pa.concat_arrays([old["names"], new["names"]]).take(sources)}
        if "idf" in old:  # the new n-grams' IDF is shifted to the scale of the old, larger corpus
            self.state["idf"] = np.append(old["idf"], new["idf"] + max(0, old["idf"].max() - new["idf"].max()))[sources]
        vars(self).pop("_index", None)

    def keep_columns(self, columns: np.ndarray) -> None:
        """Cuts the vocabulary down to these columns, which must be in ascending order."""
        kept = np.isin(np.arange(self.width), columns)
        if "usual_share" in self.state:
            squares = np.exp(-self.state["idf"]) * self.state["idf"] ** 2  # a column is in about exp(-IDF) of the texts
            self.state["usual_share"] *= float(squares[kept].sum() / squares.sum())
        parts = np.split(kept, np.cumsum([len(keys) for keys in self.state["keys"]])[:-1])
        self.state["keys"] = [keys[part] for keys, part in zip(self.state["keys"], parts, strict=True)]
        self.state |= {key: self.state[key].take(columns) for key in ("names", "idf") if key in self.state}
        vars(self).pop("_index", None)

    def by_word(self, corpus: Corpus) -> scipy.sparse.coo_array | None:
        """Shares a column's value evenly among the tokens of the n-grams that made it."""
        if self.of != "words" and Need(self.of).kind == NeedKind.COLUMN:  # its tokens are not the text's
            return None
        stream = corpus.stream(self.of)
        if self.is_of_characters:
            shares = abs(self._counts(stream, of_types=True))[stream.ids]
        else:
            shares = scipy.sparse.csr_array((len(stream.ids), self.width), dtype=np.float32)
            for order, ngrams, columns, values in self._occurrences(stream):
                starts = first_tokens(stream, ngrams)
                for step in range(order):
                    shares += scipy.sparse.csr_array((np.abs(values) / order, (starts + step, columns)), shares.shape)
        parts = shares.tocoo()
        parts.eliminate_zeros()
        if parts.nnz:
            cells = stream.rows[parts.row], parts.col
            totals = scipy.sparse.csr_array((parts.data, cells), (len(stream), self.width))
            parts.data = parts.data * entries_at(self.transform(corpus), *cells) / entries_at(totals, *cells)
        return parts

    @property
    def width(self) -> int:
        return sum(self._buckets) or sum(map(len, self.state["keys"]))

    @property
    def columns(self) -> list[str]:
        if "names" in self.state:
            return self.state["names"].to_pylist()
        titles = [f"{order}-gram bucket" for order in self.orders] if len(self.buckets) > 1 else ["bucket"]
        return [f"{title} {i}" for title, size in zip(titles, self._buckets, strict=True) for i in range(size)]

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        """Names a bucket after the first n-gram of the corpus that falls into it."""
        if "names" in self.state:
            return self.state["names"].take(columns).to_pylist()
        stream = corpus.stream(self.of)
        units, names = spelling_of(stream) if self.is_of_characters else stream, dict[int, str]()
        for order, ngrams, found, values in self._occurrences(units):
            wanted = np.flatnonzero(np.isin(found, columns) & (values != 0))[::-1]
            spelt = spell_ngrams(
                units, first_tokens(units, ngrams)[wanted], order, "" if self.is_of_characters else " "
            )
            names = dict(zip(found[wanted].tolist(), spelt.to_pylist(), strict=True)) | names
        return [names.get(column, f"bucket {column}") for column in columns.tolist()]

    def is_wording(self, names: Sequence[str]) -> Sequence[bool]:
        """Single words are, and the n-grams of characters, which in a script without spaces includes all n-grams."""
        if self.is_of_characters or self.of != "words":
            return [self.is_of_characters] * len(names)
        return [" " not in name or bool(_UNSPACED_WORDS.fullmatch(name)) for name in names]

    def describe(self, finding: Finding) -> str:
        name, words = finding.name, finding.words(finding.name.count(" ") + 1)
        if self.is_of_characters:
            place = " at the start of a word" if name[0] == " " else " at the end of a word" * (name[-1] == " ")
            is_whole = len(name) > 2 and name[0] == name[-1] == " "
            subject = f"the word {quoted(name)}" if is_whole else f"the letters {quoted(name)}{place}"
        elif self.of == "words":
            typed = words or (name.replace(" ", "") if _UNSPACED_WORDS.fullmatch(name) else name)
            subject = (
                f"the {'phrase' if ' ' in name else 'word' if any(map(str.isalnum, name)) else 'sign'} {quoted(typed)}"
            )
        else:
            kind = {NeedKind.TAGS: "tags", NeedKind.LEMMAS: "lemmas", NeedKind.MIXED: "pattern"}.get(Need(self.of).kind)
            subject = f"the {kind or Need(self.of).name} {quoted(name)}" + (f", as in {quoted(words)}" if words else "")
        if abs(finding.value) < abs(finding.usual):
            return f"{subject}, {'less often than usual' if finding.value else 'which is missing'}"
        return f"{subject}, more often than usual" if finding.usual > 0 and finding.token >= 0 else subject

    @property
    def is_hashed_plainly(self) -> bool:
        """Whether the fast kernel `count_buckets` applies: hashed token n-grams, with no cutoff, sign or rounding."""
        return any(self._buckets) and not (
            "keys" in self.state or self.signed or self.decimals or self.is_of_characters
        )

    @property
    def is_plain_tfidf(self) -> bool:
        """Whether the fast kernel `weigh_texts` applies: the TF-IDF of a vocabulary, with no rounding."""
        return self.values == "tfidf" and not (any(self._buckets) or self.decimals)

    def find_known(self, words: PlainTexts) -> tuple[np.ndarray, ...]:
        """Looks up the texts' n-grams in the vocabulary, and returns the first five arguments of `weigh_texts`."""
        vocabulary = self._orders, self._index.keys, self._index.slots
        if self.is_of_characters:
            return *find_columns(*hash_characters(words.data, words.bounds), *vocabulary), words.ids, words.offsets
        texts = np.arange(len(words.offsets))
        return (
            *find_columns(hashes_at(words.hashes, words.ids), words.offsets, *vocabulary),
            texts.astype(np.int32),
            texts,
        )

    @property
    def weighting(self) -> tuple[np.ndarray, float]:
        """The last two arguments of `weigh_texts`."""
        return self.state["idf"], float(self.state.get("unknown_idf", 0))

    @property
    def vocabulary(self) -> HashIndex | None:
        """Finds an n-gram's column by its hash, or None if the n-grams are hashed into buckets."""
        return None if any(self._buckets) else self._index

    @property
    def layout(self) -> np.ndarray:
        """Each n-gram order with its first column and its number of buckets, [orders, 3]."""
        sizes = np.array(self._buckets)
        return np.stack(np.broadcast_arrays(self.fitted_orders, sizes.cumsum() - sizes, sizes), axis=1)

    @property
    def _buckets(self) -> Sequence[int]:
        return self.state.get("buckets", self.buckets)

    def _tokens_and_buckets(self, shards: Iterable[Corpus]) -> tuple[int, list[int]]:
        """Returns the number of tokens, and the numbers of buckets, which `shrink` fits to the tokens and classes."""
        tokens = classes = 1
        for corpus in shards:
            tokens += len(corpus.stream(self.of).ids)
            classes = max(classes, classes_in(corpus))
        enough = min(4 << (tokens * len(self.fitted_orders)).bit_length(), _MOST_WEIGHTS >> (classes - 1).bit_length())
        return tokens, [min(size, max(enough, _FEWEST_BUCKETS)) if self.shrink else size for size in self.buckets]

    def _totals(self, stream: Corpus) -> np.ndarray:
        """Returns the number of each text's n-grams, known or not."""
        units = spelling_of(stream) if self.is_of_characters else stream
        totals = np.sum([np.maximum(units.lengths - order + 1, 0) for order in self.fitted_orders], axis=0)
        return stream.sum_by_text(totals[stream.ids]) if self.is_of_characters else totals

    def _hashed(self, stream: Corpus, unit: bool = False) -> scipy.sparse.csr_array:
        arrays = count_buckets(hashes_at(stream.hashes, stream.ids), stream.offsets, self.layout, unit)
        return scipy.sparse.csr_array(arrays, (len(stream), self.width))

    def _document_frequency(self, stream: Corpus) -> np.ndarray:
        if not self.is_plain_tfidf:
            return np.bincount(self._counts(stream).indices, minlength=self.width)
        found, ends, _, runs, offsets = self.find_known(PlainTexts.of(stream))
        return count_texts(found, ends, runs, offsets, self.width)

    @built_once
    def _orders(self) -> np.ndarray:
        return np.array(self.fitted_orders)

    @built_once
    def _index(self) -> HashIndex:
        """Finds an n-gram of any order. In a vocabulary, its position is its column."""
        return HashIndex(np.concatenate(self.state["keys"]))

    def _occurrences(self, units: Corpus) -> Iterator[tuple[int, Ngrams, np.ndarray, np.ndarray]]:
        """Yields each order with its n-grams, their columns and their weights: 1, -1 if signed, or 0 if unknown."""
        for order, first, buckets in self.layout.tolist():
            ngrams = find_ngrams(units, order)
            found = self._index.find(ngrams.hashes) if "keys" in self.state else np.zeros(len(ngrams.hashes), np.int8)
            values = (found >= 0).astype(np.float32)
            if self.signed:
                values[ngrams.hashes >> np.uint64(63) > 0] *= -1
            columns = first + (ngrams.hashes % np.uint64(buckets)).astype(np.int32) if buckets else found
            yield order, ngrams, np.where(found >= 0, columns, 0), values

    def _counts(self, stream: Corpus, of_types: bool = False) -> scipy.sparse.csr_array:
        """Returns counts [texts, width]. For character n-grams, `of_types` gives [types, width] instead."""
        if self.is_hashed_plainly and self.values != "per_distinct":
            return self._hashed(stream)
        total = None
        for _, ngrams, columns, values in self._occurrences(spelling_of(stream) if self.is_of_characters else stream):
            part = _tally(columns, values, ngrams.offsets, self.width)
            if self.values == "per_distinct":
                part.data /= np.repeat(count_distinct(ngrams), np.diff(part.indptr))
            total = part if total is None else total + part
        if self.is_of_characters and not of_types:
            total = _tally(stream.ids, np.ones(len(stream.ids), np.float32), stream.offsets, len(stream.types)) @ total
            total.sort_indices()
        return total


@EXTRACTORS.register("character_ngrams.v1")
@dataclasses.dataclass
class CharacterNgramBag(NgramBag):
    """Character n-grams inside each word, which has a space at either end."""

    orders: tuple[int, ...] = (3, 4, 5)

    is_of_characters = True

    def check(self) -> None:
        super().check()
        check_among("values", [self.values], ("count", "binary", "tfidf", "unit", "mean"))


def _is_mostly_unspaced(streams: Iterable[Corpus]) -> bool:
    """Returns whether most of the tokens are in scripts without spaces."""
    surplus = 0
    for stream in streams:
        is_unspaced = stream.matches(UNSPACED, among=~pc.string_is_ascii(stream.types).to_numpy(zero_copy_only=False))
        surplus += 2 * int(is_unspaced[stream.ids].sum() if is_unspaced.any() else 0) - len(stream.ids)
    return surplus > 0


def _types_with_counts(stream: Corpus) -> tuple[Corpus, np.ndarray]:
    """Returns a corpus with a text for each word type, and how often each occurs."""
    count = len(stream.types)
    by_type = stream.regrouped(np.arange(count, dtype=np.int32), np.arange(count + 1))
    return by_type, count_columns(stream.ids, count).astype(np.int64)


def _spelt_with_counts(words: Counted) -> list[tuple[Corpus, np.ndarray]]:
    """Returns the `spelling_of` the words in shards, each with its words' counts."""
    parts = (slice(first, first + _WORDS_IN_SHARD) for first in range(0, len(words.keys), _WORDS_IN_SHARD))
    no_texts = np.zeros(0, np.int32), np.zeros(1, np.int64)
    return [
        (spelling_of(Corpus.verbatim(words.names[part].cast(pa.string()), *no_texts)), words.counts[part])
        for part in parts
    ]


def classes_in(corpus: Corpus) -> int:
    """Returns how many classes a shard's labels show there to be, which is 1 in regression."""
    if corpus.labels is None or corpus.labels.dtype.kind != "i":
        return 1
    return max((*corpus.labels.shape[1:], int(corpus.labels.max(initial=0)) + 1))


def count_distinct(ngrams: Ngrams) -> np.ndarray:
    """Returns the number of distinct n-grams in each text."""
    numbered = pa.array(ngrams.hashes).dictionary_encode()
    ones = np.ones(len(numbered), np.float32)
    return np.diff(_tally(numbered.indices.to_numpy(), ones, ngrams.offsets, len(numbered.dictionary)).indptr)


def _tally(columns: np.ndarray, values: np.ndarray, offsets: np.ndarray, width: int) -> scipy.sparse.csr_array:
    """Sums each text's values by column. It overwrites `values`."""
    block = scipy.sparse.csr_array((values, columns.copy(), offsets.astype(np.int32)), (len(offsets) - 1, width))
    block.eliminate_zeros()
    block.sum_duplicates()
    block.eliminate_zeros()  # signs may have cancelled
    return block

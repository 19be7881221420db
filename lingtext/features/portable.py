"""Exactly the features that fastText computes, so that a linear model on them can be written in its format."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.features.ngrams import NgramBag, classes_in
from lingtext.kernels import fasttext as kernels
from lingtext.kernels.hash_table import HashIndex
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import hash_strings, utf8_of
from lingtext.text.needs import Tools

END = "</s>"  # fastText adds this word to every text
_LONGEST = 20
_FEWEST_BUCKETS = 1 << 12


@EXTRACTORS.register("portable.v1")
@dataclasses.dataclass
class Portable(Extractor):
    """fastText's words, and its hashed word and character n-grams: each one's share of the text's, times its IDF."""

    kind = "sparse"
    word_order: int = 2  # fastText's wordNgrams
    shortest: int = 2  # its minn
    longest: int = 5  # its maxn, or 0 for no character n-grams
    min_count: int = 1  # a rarer word has only its n-grams
    buckets: int = 2_000_000  # at most. Small data gets fewer
    most_weights: int = 1 << 24  # the columns times the classes. The file has 4 bytes for each

    def check(self) -> None:
        if not (0 < self.word_order <= _LONGEST and 0 <= self.longest <= _LONGEST and self.shortest > 0):
            raise UserError(f"word_order and shortest must be from 1, and word_order and longest at most {_LONGEST}.")
        if not 0 < self.buckets < 2**30 or self.most_weights < 1:
            raise UserError("buckets and most_weights must be positive, and buckets under 2^30.")

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        columns = max(self.most_weights // max(map(classes_in, shards)), 2 * _FEWEST_BUCKETS)
        words = NgramBag(orders=(1,), values="count", min_count=(self.min_count,), limit=columns // 4)
        words.fit(Reiterable(lambda corpus: Corpus.verbatim(corpus.types, corpus.ids, corpus.offsets), shards), tools)
        names = words.state["names"].filter(pc.not_equal(words.state["names"], END))
        characters = sum(int(pc.binary_length(each.types).to_numpy()[each.ids].sum()) for each in shards)
        buckets = min(self.buckets, columns - len(names) - 1, max(2 * characters, _FEWEST_BUCKETS))
        self.state = {"words": pa.concat_arrays([pa.array([END], names.type), names]), "buckets": buckets}

        texts, frequencies = 0, np.zeros(self.width)
        for corpus in shards:
            texts += len(corpus)
            frequencies += np.bincount(self._shares(corpus).indices, minlength=self.width)
        idf = np.log((1 + texts) / (1 + frequencies)) + 1
        idf[0] = 0  # END only counts towards the number of features
        # A text cannot be scaled to length 1 in fastText, but the usual text can.
        squares = np.concatenate([self._shares(corpus).power(2) @ idf**2 for corpus in shards])
        self.state["idf"] = np.float32(idf / (np.sqrt(np.median(squares)) or 1))

    def transform(self, corpus: Corpus) -> scipy.sparse.csr_array:
        block = self._shares(corpus)
        block.data *= self.state["idf"][block.indices]
        block.eliminate_zeros()
        return block

    def by_word(self, corpus: Corpus) -> scipy.sparse.coo_array:
        tokens, columns, values = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0)]
        for text, (own, _, firsts, lasts) in enumerate(self._traced(corpus)):
            if length := corpus.lengths[text]:  # half goes to a feature's first token, and half to its last
                tokens += [corpus.offsets[text] + places.clip(max=length - 1) for places in (firsts, lasts)]
                columns, values = [*columns, own, own], [*values, *[self.state["idf"][own] / (2 * len(own))] * 2]
        cells = np.concatenate(tokens), np.concatenate(columns)
        return scipy.sparse.csr_array((np.concatenate(values), cells), (len(corpus.ids), self.width)).tocoo()

    @property
    def width(self) -> int:
        return len(self.state["words"]) + self.state["buckets"]

    @property
    def columns(self) -> list[str]:
        return [*self.state["words"].to_pylist(), *(f"bucket {i}" for i in range(self.state["buckets"]))]

    def name_columns(self, columns: np.ndarray, corpus: Corpus) -> list[str]:
        """Names a bucket after the first n-gram of the corpus that falls into it."""
        words, names = self.state["words"], dict[int, str]()
        for own, spellings, _, _ in self._traced(corpus):
            for i in np.flatnonzero(np.isin(own, columns)).tolist():
                names.setdefault(int(own[i]), spellings[i].tobytes().decode().replace("><", " "))
        return [
            words[column].as_py() if column < len(words) else names.get(column, f"bucket {column - len(words)}")
            for column in columns.tolist()
        ]

    def is_wording(self, names: Sequence[str]) -> Sequence[bool]:
        return [True] * len(names)

    def _shares(self, corpus: Corpus) -> scipy.sparse.csr_array:
        columns, offsets = kernels.rows_of_texts(*utf8_of(_lines(corpus)), self._dictionary)
        counts = np.diff(offsets)
        block = scipy.sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(corpus), self.width))
        block.sum_duplicates()
        block.data /= np.repeat(np.float32(counts), np.diff(block.indptr))
        return block

    def _traced(self, corpus: Corpus) -> Iterator[tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]]:
        """Yields, for each feature of each text, its column, its UTF-8, and its first and its last token."""
        for line in _lines(corpus):
            marked, starts, origins, columns = kernels.trace(utf8_of(pa.array([line]))[0], self._dictionary)
            spellings = [marked[start:end] for _, start, end in origins.tolist()]
            firsts, lasts = starts.searchsorted(origins[:, 1], "right"), starts.searchsorted(origins[:, 2])
            yield columns, spellings, firsts - 1, lasts - 1

    @built_once
    def _dictionary(self) -> kernels.Dictionary:
        index, sizes = HashIndex(hash_strings(self.state["words"])), (len(self.state["words"]), self.state["buckets"])
        orders = self.shortest, self.longest, self.word_order
        return kernels.Dictionary(index.keys, index.slots, *sizes, np.zeros(0, np.int32), *orders)


def _lines(corpus: Corpus) -> pa.Array:
    return pc.binary_join(corpus.spell(corpus.types), " ")

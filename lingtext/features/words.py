"""Words as vectors: ids for the rows of lingCNN's matrix P, and each text's mean vector."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.wording import quoted
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding
from lingtext.kernels.hash_table import HashIndex
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.piece_vectors import ComposedVectors
from lingtext.text.vectors import UNKNOWN, Vectors, count_words

# Without options, this need is for the vectors that the config's `vectors` group describes.
_CONFIG_VECTORS = Need.of(NeedKind.VECTORS)


@EXTRACTORS.register("words.v1")
@dataclasses.dataclass
class Words(Extractor):
    """Each token's id in a vocabulary of the training words, the vectors' most frequent words, and `<unk>`."""

    kind = "token"
    is_opaque, explains_zeros = True, False
    min_count: int = 1  # in the training rows
    frequent: int = 50_000  # how many of the vectors' words join the vocabulary
    centre: bool = False  # subtracts the mean of the starting vectors from each

    def needs(self) -> list[str]:
        return [_CONFIG_VECTORS]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        seen = self._frequent_words(shards)
        first = next(iter(shards))
        self.state["lowercase"] = first.lowercase
        self._vector_rows = _vector_rows(tools[_CONFIG_VECTORS], first)  # for `starting_table`, which follows `fit`
        listed = [word for word in self._vector_rows if word != UNKNOWN]
        self.state["columns"] = list(dict.fromkeys([UNKNOWN, *seen, *listed[: self.frequent]]))

    def extend(self, shards: Iterable[Corpus]) -> None:
        seen = self._frequent_words(shards)
        self.state["columns"] = list(dict.fromkeys([*self.columns, *seen]))
        vars(self).pop("_index", None)

    def transform(self, corpus: Corpus) -> np.ndarray:
        return np.maximum(self._index.find(corpus.hashes), 0).take(corpus.ids)

    def describe(self, finding: Finding) -> str:
        return "words that the model does not know" if finding.name == UNKNOWN else f"the word {quoted(finding.name)}"

    def starting_table(self, tools: Tools) -> np.ndarray | None:
        if (vectors := tools[_CONFIG_VECTORS]) is None:
            return None
        if isinstance(vectors, ComposedVectors):
            table = vectors.compose("" if word == UNKNOWN else word for word in self.columns)
        else:
            rows = np.array([self._vector_rows.get(word, -1) for word in self.columns])
            table = np.where(rows[:, None] >= 0, vectors.table[rows], np.nan)
        has_vector = ~np.isnan(table[:, 0])
        return table - table[has_vector].mean(axis=0) if self.centre and has_vector.any() else table

    def _frequent_words(self, shards: Iterable[Corpus]) -> list[str]:
        return sorted(word for word, count in count_words(shards).items() if count >= self.min_count)

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(hash_strings(pa.array(self.columns, pa.string())))


@EXTRACTORS.register("mean_vector.v1")
@dataclasses.dataclass
class MeanVector(Extractor):
    """The mean of a text's word vectors. Unknown words are skipped, and a text of those alone gives zeros."""

    kind = "dense"
    is_opaque = True
    source: str = "skipgram"  # or a word2vec or GloVe file
    texts: tuple[str, ...] = ()  # what skip-gram learns from, in place of train
    as_given: bool = False  # keeps the rows of `texts` that are also in dev or test
    size: int = 100  # this and the options below are skip-gram's
    min_count: int = 2
    epochs: int = 5

    def check(self) -> None:
        if self.source == "random" or min(self.size, self.min_count, self.epochs) < 1:
            raise UserError("source must be skipgram or a file, and size, min_count and epochs at least 1.")

    def needs(self) -> list[str]:
        return [Need.with_options(NeedKind.VECTORS, **dataclasses.asdict(self))]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        vectors: Vectors = tools[self.needs()[0]]
        rows = _vector_rows(vectors, next(iter(shards)))
        rows.pop(UNKNOWN, None)
        self.state = {
            "keys": hash_strings(pa.array(list(rows), pa.string())),
            "table": vectors.table[list(rows.values())],
            "columns": [f"dimension {i + 1}" for i in range(vectors.table.shape[1])],
        }

    def transform(self, corpus: Corpus) -> np.ndarray:
        found, table = self._index.find(corpus.hashes)[corpus.ids], self.state["table"]
        known = (found >= 0).astype(np.float32)
        counts = scipy.sparse.csr_array((known, found.clip(0), corpus.offsets), (len(corpus), len(table)))
        return np.asarray(counts @ table / corpus.sum_by_text(known).clip(1)[:, None], np.float32)

    def by_word(self, corpus: Corpus) -> np.ndarray:
        found = self._index.find(corpus.hashes)[corpus.ids]
        return (
            self.state["table"][found] * ((found >= 0) / corpus.sum_by_text(found >= 0).clip(1)[corpus.rows])[:, None]
        )

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(self.state["keys"])


def _vector_rows(vectors: Vectors | None, corpus: Corpus) -> dict[str, int]:
    """Maps each word, as the corpus spells it, to its row. If several rows have one word, the most frequent wins."""
    if vectors is None:
        return {}
    # GloVe's Twitter vectors have their own names for two of our placeholders.
    spelt = [{"<url>": "<web>", "<unknown>": UNKNOWN}.get(word, word) for word in vectors.words]
    rows: dict[str, int] = {}
    for row, word in enumerate(corpus.words_for(spelt)):
        rows.setdefault(word, row)
    return rows

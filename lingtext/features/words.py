"""Word ids: the rows of lingCNN's matrix P."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import HashIndex, hash_strings
from lingtext.text.vectors import UNKNOWN, Vectors, count_words


@EXTRACTORS.register("words.v1")
@dataclasses.dataclass
class Words(Extractor):
    """Each token's id in a vocabulary of the training words, the vectors' most frequent words, and `<unk>`."""

    kind = "token"
    min_count: int = 1  # in the training rows
    frequent: int = 50_000

    def needs(self) -> list[str]:
        return ["vectors"]

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        seen = sorted(word for word, count in count_words(shards).items() if count >= self.min_count)
        self.state["lowercase"] = next(iter(shards)).lowercase
        listed = [word for word in self._vector_rows(tools["vectors"]) if word != UNKNOWN]
        self.state["columns"] = list(dict.fromkeys([UNKNOWN, *seen, *listed[: self.frequent]]))

    def transform(self, corpus: Corpus) -> np.ndarray:
        return np.maximum(self._index.find(corpus.hashes), 0)[corpus.ids]

    def starting_table(self, tools: Mapping[str, Any]) -> np.ndarray | None:
        if (vectors := tools["vectors"]) is None:
            return None
        known = self._vector_rows(vectors)
        rows = np.array([known.get(word, -1) for word in self.columns])
        return np.where(rows[:, None] >= 0, vectors.table[rows], np.nan)

    @cached_property
    def _index(self) -> HashIndex:
        return HashIndex(hash_strings(pa.array(self.columns, pa.string())))

    def _vector_rows(self, vectors: Vectors | None) -> dict[str, int]:
        """Each word's row. A file may spell one word in several cases: the most frequent stands for all."""
        if vectors is None:
            return {}
        # GloVe's Twitter vectors have their own names for two of our placeholders.
        spelt = [{"<url>": "<web>", "<unknown>": UNKNOWN}.get(word, word) for word in vectors.words]
        listed = Corpus.from_tokens([spelt])
        listed.placeholders, listed.lowercase = False, self.state["lowercase"]
        rows: dict[str, int] = {}
        for row, word in enumerate(listed.words.take(listed.ids).to_pylist()):
            rows.setdefault(word, row)
        return rows

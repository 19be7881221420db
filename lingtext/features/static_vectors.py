"""A text as the sum of its pieces' static vectors, which come from an encoder but need none at prediction."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.normalising import caseless
from lingtext.text.patterns import Kind
from lingtext.text.piece_vectors import PieceVectors


@EXTRACTORS.register("static_vectors.v1")
@dataclasses.dataclass
class StaticVectors(Extractor):
    """The sum of fixed vectors that a pretrained encoder gave to a text's subwords, scaled to unit length."""

    kind = "dense"
    model: str = "sentence-transformers/all-MiniLM-L6-v2"  # or a folder
    size: int = 256  # at most; a very small encoder gives fewer

    def check(self) -> None:
        if self.size < 1 or not self.model:
            raise UserError("model must name an encoder, and size be at least 1.")

    def needs(self) -> list[str]:
        return [Need.of(NeedKind.STATIC_VECTORS, self.model)]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        vectors: PieceVectors = tools[self.needs()[0]]
        self.state = vectors.reduced(min(self.size, vectors.table.shape[1])).state()

    def transform(self, corpus: Corpus) -> np.ndarray:
        counts = self._counts(corpus, self._pieces_of_types(corpus))
        counts.data = 1 + np.log(counts.data)
        sums = counts @ self._vectors.table
        sums /= _lengths(sums)
        return sums

    def by_word(self, corpus: Corpus) -> np.ndarray:
        of_types = self._pieces_of_types(corpus)
        shares = self._counts(corpus, of_types)
        shares.data = (1 + np.log(shares.data)) / shares.data  # of each occurrence of a piece in its text
        parts = (of_types[corpus.ids] * shares[corpus.rows]) @ self._vectors.table
        sums = np.zeros((len(corpus), self.width), np.float32)
        np.add.at(sums, corpus.rows, parts)
        return parts / _lengths(sums)[corpus.rows]

    @property
    def columns(self) -> list[str]:
        return [f"dimension {i + 1}" for i in range(self.width)]

    @property
    def width(self) -> int:
        return self.state["table"].shape[1]

    def _pieces_of_types(self, corpus: Corpus) -> sparse.csr_array:
        """Returns counts [types, pieces]. With placeholders, user names and addresses have no pieces."""
        is_hidden = corpus.is_kind(Kind.USER, Kind.WEB) & corpus.placeholders
        types = caseless(corpus.types) if corpus.ignores_case and self._vectors.lowercase else corpus.types
        return self._vectors.pieces_of(pc.if_else(is_hidden, "", types).to_pylist())

    def _counts(self, corpus: Corpus, of_types: sparse.csr_array) -> sparse.csr_array:
        """Returns counts [texts, pieces]."""
        ones = np.ones(len(corpus.ids), np.float32)
        return sparse.csr_array((ones, corpus.ids, corpus.offsets), (len(corpus), len(corpus.types))) @ of_types

    @built_once
    def _vectors(self) -> PieceVectors:
        return PieceVectors(**self.state)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]

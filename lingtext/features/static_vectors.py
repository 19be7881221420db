"""A text as the sum of its pieces' static vectors, which are made from an encoder or come from a model2vec model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.features.encoders import PretrainedEncoder
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.text.corpus import Corpus
from lingtext.text.model2vec import Model2Vec
from lingtext.text.needs import AS_WRITTEN, Need, NeedKind, Tools
from lingtext.text.normalising import caseless
from lingtext.text.patterns import Kind
from lingtext.text.piece_vectors import PieceVectors

_SIZE = 256


@EXTRACTORS.register("static_vectors.v1")
@dataclasses.dataclass
class StaticVectors(Extractor):
    """The sum of fixed vectors that a pretrained encoder gave to a text's subwords, scaled to unit length."""

    kind = "dense"
    is_opaque = True
    model: str = "sentence-transformers/all-MiniLM-L6-v2"  # or a folder
    size: int = _SIZE  # at most; a very small encoder gives fewer

    def check(self) -> None:
        if self.size < 1 or not self.model:
            raise UserError("model must name an encoder, and size be at least 1.")

    def needs(self) -> list[str]:
        return [Need.of(NeedKind.STATIC_VECTORS, self.model)]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        if not isinstance(vectors := tools[self.needs()[0]], PieceVectors):
            raise UserError(f"{self.model} is a model2vec model, which needs the extractor static_vectors.v2.")
        self.state = vectors.reduced(min(self.size or _SIZE, vectors.table.shape[1])).state()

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

    def _pieces_of_types(self, corpus: Corpus) -> scipy.sparse.csr_array:
        """Returns counts [types, pieces]. With placeholders, user names and addresses have no pieces."""
        is_hidden = corpus.is_kind(Kind.USER, Kind.WEB) & corpus.placeholders
        types = caseless(corpus.types) if corpus.ignores_case and self._vectors.lowercase else corpus.types
        return self._vectors.pieces_of(pc.if_else(is_hidden, "", types).to_pylist())

    def _counts(self, corpus: Corpus, of_types: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """Returns counts [texts, pieces]."""
        ones = np.ones(len(corpus.ids), np.float32)
        return scipy.sparse.csr_array((ones, corpus.ids, corpus.offsets), (len(corpus), len(corpus.types))) @ of_types

    @built_once
    def _vectors(self) -> PieceVectors:
        return PieceVectors(**self.state)


@EXTRACTORS.register("static_vectors.v2")
@dataclasses.dataclass
class StaticVectorsV2(StaticVectors):
    """A model2vec model's vector for a text, or the sum of fixed vectors that an encoder gave to its subwords."""

    model: str = StaticVectors.model  # an encoder or a model2vec model, by name or as a folder
    size: int = 0  # at most; 0 keeps all of a model2vec model's dimensions, and 256 of an encoder's
    max_pieces: int = 0  # the most subwords that a model2vec model reads of a text; 0 keeps the model's own limit

    def check(self) -> None:
        if min(self.size, self.max_pieces) < 0 or not self.model:
            raise UserError("model must name an encoder or a model2vec model, and size and max_pieces be at least 0.")

    def needs(self) -> list[str]:
        return [*super().needs(), AS_WRITTEN]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        if not isinstance(model := tools[self.needs()[0]], PretrainedEncoder):
            super().fit(shards, tools)
            return
        self.state = model.architecture | model.weights | {"tokenizer": pa.array([model.tokenizer])}
        self.state["table"] = np.ascontiguousarray(self.state["table"][:, : self.size or None])
        self.state["max_pieces"] = self.max_pieces or self.state["max_pieces"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        if "tokenizer" not in self.state:
            return super().transform(corpus)
        return self._model2vec(_written(corpus))

    def by_word(self, corpus: Corpus) -> np.ndarray:
        if "tokenizer" not in self.state:
            return super().by_word(corpus)
        words = corpus.spell(corpus.types).to_pylist()
        return np.concatenate(list(map(self._model2vec.by_word, _written(corpus), words)))

    @built_once
    def _model2vec(self) -> Model2Vec:
        return Model2Vec(self.state, self.model)


def _written(corpus: Corpus) -> list[str]:
    assert corpus.written is not None
    return corpus.written.to_pylist()


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]

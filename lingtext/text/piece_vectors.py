"""Static vectors: one fixed vector for each piece of an encoder's vocabulary, and so a vector for any word."""

from __future__ import annotations

import dataclasses
import string
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.piece_matching import match_pieces
from lingtext.text.hashing import hash_strings, utf8_of
from lingtext.text.vectors import Vectors

_SCALE = 0.25  # the root mean square of a table's values
# Encoders' tokenizers treat each of these marks as a word of its own.
_SPACED = str.maketrans({mark: f" {mark} " for mark in string.punctuation} | {"’": " ' "})


@dataclasses.dataclass
class PieceVectors:
    """An encoder's pieces and their vectors. Using them needs neither the encoder nor its tokenizer's library."""

    pieces: pa.Array  # string [pieces]; one that starts a word has a space in front
    table: np.ndarray  # [pieces, size]
    lowercase: bool  # whether the encoder's tokenizer lower-cases
    strips_accents: bool

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def reduced(self, size: int) -> PieceVectors:
        """Keeps the first `size` principal components, in float32 and at the scale of skip-gram vectors."""
        if size > (most := self.table.shape[1]):
            raise UserError(f"The size of this encoder's static vectors can be at most {most}, not {size}.")
        # Heads standardise each column, which would give the weakest component the weight of the strongest. After a
        # rotation, here the Hartley transform, all the columns have about the same variance already.
        angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
        table = self.table[:, :size].astype(np.float32) @ (np.cos(angles) + np.sin(angles)).astype(np.float32)
        table *= _SCALE / np.sqrt(np.einsum("ij,ij", table, table, dtype=np.float64) / table.size)
        return dataclasses.replace(self, table=table)

    def pieces_of(self, words: Iterable[str]) -> scipy.sparse.csr_array:
        """Returns how often each word has each piece, float32 [words, pieces]. Unknown characters are skipped."""
        spelt = pa.array([self._spelt(word) for word in words], pa.string())
        found, starts = match_pieces(*utf8_of(spelt), self._index.keys, self._index.slots, self._longest)
        return scipy.sparse.csr_array((np.ones(len(found), np.float32), found, starts), (len(spelt), len(self.table)))

    def _spelt(self, word: str) -> str:
        """Normalises a word as the encoder's tokenizer would."""
        if not word.isascii():
            word = unicodedata.normalize("NFKD" if self.strips_accents else "NFKC", word.replace("▁", ""))
            if self.strips_accents:
                word = "".join(character for character in word if unicodedata.category(character) != "Mn")
        word = word if word.isalnum() else word.translate(_SPACED)
        return " " + (word.lower() if self.lowercase else word)

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(hash_strings(self.pieces))

    @built_once
    def _longest(self) -> int:
        return pc.max(pc.binary_length(self.pieces)).as_py()


class ComposedVectors(Vectors):
    """Word vectors that list the pieces that start a word, and compose any other word's vector from its pieces."""

    def __init__(self, vectors: PieceVectors) -> None:
        self._vectors = vectors
        starts_word = pc.starts_with(vectors.pieces, " ")
        words = [piece[1:] for piece in vectors.pieces.filter(starts_word).to_pylist()]
        super().__init__(words, vectors.table[starts_word.to_numpy(zero_copy_only=False)])

    def compose(self, words: Iterable[str]) -> np.ndarray:
        """Returns float32 [words, size]: the sum of a word's pieces over the root of their number, or NaN for none."""
        counts = self._vectors.pieces_of(words)
        lengths = np.sqrt(counts.sum(axis=1))[:, None]
        return counts @ self._vectors.table / np.where(lengths > 0, lengths, np.float32("nan"))

"""Cuts long documents into pieces, which a model learns from and scores one by one. `--chunk` asks for this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from lingtext.text.normalising import normalised
from lingtext.text.patterns import UNSPACED

# A word with the white space around it. In a script without spaces, each character counts as one.
WORD = rf"\s*(?:{UNSPACED}\p{{M}}*|[^\s{UNSPACED[1:]}+)\s*"
_WORD = regex.compile(WORD)


class Pieces(NamedTuple):
    texts: pa.Array  # string [pieces]
    offsets: np.ndarray  # int64 [documents + 1], where each document's pieces start

    @property
    def documents(self) -> np.ndarray:
        """The document that each piece is of, int64 [pieces]."""
        return documents_of(self.offsets)


def cut(texts: Sequence[str] | pa.Array, words: int, normalise: bool) -> Pieces:
    """Cuts each text into the number of equal pieces that makes them about `words` long, and at least one."""
    pieces, offsets, strings = list[str](), [0], pa.array(texts, pa.string())
    for text in (normalised(strings) if normalise else strings).to_pylist():
        found = _WORD.findall(text)
        count = max(1, (len(found) + words // 2) // words)
        pieces += ["".join(found[i * len(found) // count : (i + 1) * len(found) // count]) for i in range(count)]
        offsets.append(len(pieces))
    return Pieces(pa.array(pieces, pa.string()), np.array(offsets))


def documents_of(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def mean_by_document(outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Turns the outputs of pieces, [pieces, ...], into those of their documents, as float32."""
    sums = np.add.reduceat(outputs, offsets[:-1], dtype=np.float64)
    return (sums.T / np.diff(offsets)).T.astype(np.float32, "C")

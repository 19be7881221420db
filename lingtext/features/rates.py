"""The base class of the features of style that are sums over a text's tokens, divided by its number of words."""

from __future__ import annotations

import dataclasses

import numpy as np
import scipy

from lingtext.features.extractor import Extractor, Matrix
from lingtext.text.corpus import Corpus


def is_word(corpus: Corpus) -> np.ndarray:
    """Returns bool [types]: true if it has a letter or a digit, and is no clitic, which is part of the word before."""
    return corpus.matches(r"[\pL\pN]") & ~corpus.matches(r"(?i)^(n['’]t|['’](s|m|d|ll|re|ve))$")


def word_counts(corpus: Corpus) -> np.ndarray:
    """Returns each text's number of words, or 1 if it has none, float32 [texts]."""
    return corpus.sum_by_text(is_word(corpus)[corpus.ids]).clip(1)


@dataclasses.dataclass
class Rates(Extractor):
    """A subclass defines `counts`, and gets their rates in a hundred words."""

    kind = "dense"

    def counts(self, corpus: Corpus) -> Matrix:
        """Returns what each token adds to each column, [tokens, columns]."""
        raise NotImplementedError

    def by_word(self, corpus: Corpus) -> scipy.sparse.coo_array:
        parts = scipy.sparse.coo_array(self.counts(corpus), dtype=np.float64)
        parts.data *= 100 / word_counts(corpus)[corpus.rows[parts.row]]
        return parts

    def transform(self, corpus: Corpus) -> np.ndarray:
        parts = self.by_word(corpus)
        cells = corpus.rows[parts.row] * np.int64(self.width) + parts.col
        return np.bincount(cells, parts.data, len(corpus) * self.width).reshape(len(corpus), self.width)

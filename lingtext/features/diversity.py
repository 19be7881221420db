"""Measures of lexical diversity that, unlike the type-token ratio, hardly depend on a text's length."""

import dataclasses

import numpy as np
import scipy

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.kernels.diversity import count_factors
from lingtext.text.corpus import Corpus
from lingtext.text.norms import keys_of


@EXTRACTORS.register("diversity.v1")
@dataclasses.dataclass
class Diversity(Extractor):
    """MTLD, MATTR, HD-D and Yule's K, over the words in lower case, without punctuation or numbers."""

    kind = "dense"
    threshold: float = 0.72  # the type-token ratio that ends a factor of MTLD
    window: int = 50  # of MATTR. A shorter text gets its type-token ratio
    sample: int = 42  # of HD-D, and likewise

    def check(self) -> None:
        if not 0 < self.threshold < 1 or min(self.window, self.sample) < 1:
            raise UserError("threshold must be between 0 and 1, and window and sample at least 1.")

    @property
    def columns(self) -> list[str]:
        return ["MTLD", "MATTR", "HD-D", "Yule's K"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        is_kept, count = corpus.matches(r"\pL")[corpus.ids], len(corpus)
        texts, words = (
            corpus.rows[is_kept],
            np.unique(keys_of(corpus.types), return_inverse=True)[1][corpus.ids[is_kept]],
        )
        keys, offsets = texts * np.int64(len(corpus.types)) + words, texts.searchsorted(np.arange(count + 1))
        lengths, previous = np.diff(offsets), _previous(keys)

        backwards = count_factors(_previous(keys[::-1]), len(keys) - offsets[::-1], self.threshold)[::-1]
        factors = np.array([count_factors(previous, offsets, self.threshold), backwards])
        mtld = (lengths / np.where(factors > 0, factors, 1)).mean(axis=0)

        # A token is new in each window that holds it, and starts after the word's last occurrence.
        window, tokens = np.minimum(lengths, self.window), np.arange(len(keys))
        first = np.maximum.reduce([previous + 1, tokens - window[texts] + 1, offsets[texts]])
        new = (np.minimum(tokens, (offsets[1:] - window)[texts]) - first + 1).clip(0)
        mattr = np.bincount(texts, new, count) / ((lengths - window + 1) * window.clip(1))

        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        owners, drawn = texts[firsts], np.minimum(lengths, self.sample)
        missed = np.exp(_log_choose(lengths[owners] - counts, drawn[owners]) - _log_choose(lengths, drawn)[owners])
        hdd = np.bincount(owners, 1 - missed, count) / drawn.clip(1)
        yule = 1e4 * (np.bincount(owners, counts**2, count) - lengths) / lengths.clip(1) ** 2
        return np.column_stack([mtld, mattr, hdd, yule])


def _previous(keys: np.ndarray) -> np.ndarray:
    """Returns the position of the last equal key before each, or -1."""
    order, previous = np.argsort(keys, kind="stable"), np.full(len(keys), -1)
    previous[order[1:]] = np.where(np.diff(keys[order]) == 0, order[:-1], -1)
    return previous


def _log_choose(total: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Returns the logarithm of a binomial coefficient, which is -inf where more are drawn than there are."""
    gammaln = scipy.special.gammaln
    return gammaln(total + 1) - gammaln(drawn + 1) - gammaln((total - drawn + 1).clip(0))

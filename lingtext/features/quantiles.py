"""INFODENS's n-gram frequency quantiles, which say how common a text's n-grams are in the training rows."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS
from lingtext.features.ngrams import NgramCounter
from lingtext.kernels.hash_table import HashIndex
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.needs import Tools
from lingtext.text.ngrams import find_ngrams


@EXTRACTORS.register("quantiles.v1")
@dataclasses.dataclass
class Quantiles(NgramCounter):
    """For each order, the share of a text's n-grams in each band of training frequency, and the share unknown."""

    kind = "dense"
    orders: tuple[int, ...] = (1,)
    min_count: tuple[int, ...] = (2,)  # with 1, no training row would have an unknown n-gram
    quantiles: int = 4  # the number of bands, which have about equal total counts
    # A training row gets the frequencies of the other folds, so that it looks like a new text. 0 turns this off.
    folds: int = 5

    def check(self) -> None:
        super().check()
        if self.quantiles < 1 or self.folds == 1:
            raise UserError("quantiles must be at least 1, and folds 0 or at least 2.")

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self.state = {"keys": [], "ends": [], "columns": []}
        streams, totals = Reiterable(lambda corpus: corpus.stream(self.of), shards), []
        for order, counted in zip(self.orders, self._count(streams), strict=True):
            ranked = np.argsort(-counted.counts, kind="stable")
            totals.append(counted.counts[ranked])
            # Each band holds about the same total count: it ends at whichever rank comes nearest to its target.
            sums = np.concatenate([[0], np.cumsum(totals[-1])])
            targets = sums[-1] * np.arange(1, self.quantiles + 1) / self.quantiles
            ends = sorted({int(np.abs(sums - target).argmin()) for target in targets} - {0})
            self.state["keys"].append(counted.keys[ranked])
            self.state["ends"].append(ends)
            self.state["columns"] += [f"{order}-grams in band {band + 1}" for band in range(len(ends))]
            self.state["columns"].append(f"{order}-grams unknown")
        if self.folds:
            self._bands_by_fold = [self._bands_without_each_fold(shards, *each) for each in enumerate(totals)]

    def transform(self, corpus: Corpus) -> np.ndarray:
        parts, by_fold = [], getattr(self, "_bands_by_fold", None) if corpus.is_training else None
        for place, ends in enumerate(self.state["ends"]):
            (ranks, sizes), width = self._ranks(corpus, place), len(ends) + 1
            if by_fold:
                bands = by_fold[place][np.repeat(corpus.folds(self.folds), sizes), ranks]
            else:
                bands = np.where(ranks < 0, len(ends), np.searchsorted(ends, ranks, side="right"))
            cells = np.repeat(np.arange(len(corpus)) * width, sizes) + bands
            parts.append(np.bincount(cells, minlength=len(corpus) * width).reshape(-1, width) / sizes.clip(1)[:, None])
        return np.hstack(parts, dtype=np.float32)

    def _ranks(self, corpus: Corpus, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rank of each n-gram of `orders[place]`, or -1 if unknown, and each text's number of them."""
        hashes, offsets = find_ngrams(corpus.stream(self.of), self.orders[place])
        return self._indexes[place].find(hashes), np.diff(offsets)

    def _bands_without_each_fold(self, shards: Iterable[Corpus], place: int, totals: np.ndarray) -> np.ndarray:
        """Returns [folds, n-grams + 1], the band that each rank has in the other folds. The last entry is "unknown"."""
        ends = self.state["ends"][place]
        bands = np.full((self.folds, len(totals) + 1), len(ends), np.int32)
        if not len(totals):
            return bands
        counts = np.tile(totals, (self.folds, 1))
        for corpus in shards:
            ranks, sizes = self._ranks(corpus, place)
            np.subtract.at(counts, (np.repeat(corpus.folds(self.folds), sizes)[ranks >= 0], ranks[ranks >= 0]), 1)
        shares = np.cumsum(totals)[np.array(ends) - 1] / totals.sum()
        for fold, own in enumerate(counts):
            # Ties are broken by hash. The rank over all the folds would leak the fold's own counts.
            ranked = np.lexsort([self.state["keys"][place], -own])[: np.count_nonzero(own >= totals[-1])]
            sums = np.cumsum(own[ranked])
            bands[fold, ranked] = np.searchsorted(shares, (sums - own[ranked] / 2) / max(own[ranked].sum(), 1))
        return bands

    @built_once
    def _indexes(self) -> list[HashIndex]:
        return [HashIndex(keys) for keys in self.state["keys"]]

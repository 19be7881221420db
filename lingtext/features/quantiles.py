"""How common a text's n-grams are."""

import dataclasses
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS
from lingtext.features.ngrams import NgramCounter
from lingtext.features.tools import Tools
from lingtext.kernels.hash_table import HashIndex
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.ngrams import find_ngrams


@EXTRACTORS.register("quantiles.v1")
@dataclasses.dataclass
class Quantiles(NgramCounter):
    """For each order, the share of a text's n-grams in each band of training frequency, and the share unknown."""

    kind = "dense"
    orders: tuple[int, ...] = (1,)
    min_count: tuple[int, ...] = (2,)  # with 1, no training row would have an unknown n-gram
    quantiles: int = 4

    def check(self) -> None:
        super().check()
        if self.quantiles < 1:
            raise UserError("quantiles must be at least 1.")

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self.state = {"keys": [], "ends": [], "columns": []}
        streams = Reiterable(lambda corpus: corpus.stream(self.of), shards)
        for order, counted in zip(self.orders, self._count(streams), strict=True):
            ranked = np.argsort(-counted.counts, kind="stable")
            # Each band holds about the same total count: it ends at whichever rank comes nearest to its target.
            totals = np.concatenate([[0], np.cumsum(counted.counts[ranked])])
            targets = totals[-1] * np.arange(1, self.quantiles + 1) / self.quantiles
            ends = sorted({int(np.abs(totals - target).argmin()) for target in targets} - {0})
            self.state["keys"].append(counted.keys[ranked])
            self.state["ends"].append(ends)
            self.state["columns"] += [f"{order}-grams in band {band + 1}" for band in range(len(ends))]
            self.state["columns"].append(f"{order}-grams unknown")

    def transform(self, corpus: Corpus) -> np.ndarray:
        parts = []
        for order, index, ends in zip(self.orders, self._indexes, self.state["ends"], strict=True):
            hashes, offsets = find_ngrams(corpus.stream(self.of), order)
            ranks, sizes, width = index.find(hashes), np.diff(offsets), len(ends) + 1
            bands = np.where(ranks < 0, len(ends), np.searchsorted(ends, ranks, side="right"))
            cells = np.repeat(np.arange(len(corpus)) * width, sizes) + bands
            parts.append(np.bincount(cells, minlength=len(corpus) * width).reshape(-1, width) / sizes.clip(1)[:, None])
        return np.hstack(parts, dtype=np.float32)

    @cached_property
    def _indexes(self) -> list[HashIndex]:
        return [HashIndex(keys) for keys in self.state["keys"]]

"""A plug-in: a block of random numbers, which tell nothing about the label."""

import dataclasses

import numpy as np

from lingtext.features import EXTRACTORS, Extractor
from lingtext.kernels.hashing import combine
from lingtext.text.corpus import Corpus


@EXTRACTORS.register("noise.v1")
@dataclasses.dataclass
class Noise(Extractor):
    """Uniform from 0 to 1, and seeded by the text."""

    kind = "dense"
    size: int = 100

    @property
    def columns(self) -> list[str]:
        return [f"noise {i}" for i in range(self.size)]

    def transform(self, corpus: Corpus) -> np.ndarray:
        return np.column_stack([combine(corpus.text_hashes, np.uint64(i)) / 2**64 for i in range(self.size)])

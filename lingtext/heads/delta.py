"""Stylometry's Delta: a text gets the class whose mean z-scores are nearest to its own."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.settings import ModelSettings
from lingtext.features.examples import HEADS, Examples
from lingtext.features.extractor import check_among
from lingtext.heads.head import Judge, MatrixHead
from lingtext.models.linear import MOST_DENSE_WEIGHTS, linear_scores

_SHARPNESS = 10.0  # turns distances into logits that a temperature can calibrate


@HEADS.register("delta.v1")
@dataclasses.dataclass
class Delta(MatrixHead):
    """Burrows's Delta or cosine Delta to each class's centroid, over the dense blocks, such as `frequent_words`."""

    is_quick = True
    distance: str = "cosine"  # or burrows, the mean absolute difference

    def check(self) -> None:
        check_among("distance", [self.distance], ("cosine", "burrows"))

    def blocks_among(self, blocks: Sequence[Block], model: ModelSettings) -> list[Block]:
        return [block for block in super().blocks_among(blocks, model) if block.kind == "dense"]

    def fit(self, train: Examples, judge: Judge | None) -> None:
        values, classes = np.asarray(train.matrix, np.float64), train.classes
        means, spreads, width = values.mean(axis=0), values.std(axis=0), values.shape[1]
        scales = np.divide(1, spreads, out=np.zeros(width), where=spreads > 1e-6 * np.abs(means))
        members = (train.labels == np.arange(classes)[:, None]) * train.weights
        centroids = members @ ((values - means) * scales) / members.sum(axis=1, keepdims=True).clip(1e-12)
        if self.distance == "cosine":  # a text's own length is the same for every class, and so is left out
            kernel = (centroids / np.linalg.norm(centroids, axis=1, keepdims=True).clip(1e-12) * scales).T
            kernel *= _SHARPNESS / np.sqrt(width)
            self.state = {"kernels": train.by_block(kernel.astype(np.float32)), "bias": np.float32(-means @ kernel)}
            return
        if width * classes**2 > MOST_DENSE_WEIGHTS:
            raise UserError(f"{width:,} columns and {classes:,} classes are too many for Burrows's Delta. Use cosine.")
        # |z - c| = 2 relu(z - c) + c - z, and the last term is the same for every class. So Delta is a network with a
        # hidden unit for each class and column, which can be saved and explained like any other.
        first = sparse.hstack([sparse.diags_array(scales)] * classes, format="csr", dtype=np.float32)
        ends = np.cumsum([0, *(block.shape[1] for block in train.blocks.values())])
        second = np.repeat(np.eye(classes, dtype=np.float32), width, axis=0) * np.float32(-2 * _SHARPNESS / width)
        self.state = {
            "kernels": {name: first[ends[i] : ends[i + 1]] for i, name in enumerate(train.blocks)},
            "bias": np.float32(-(means * scales + centroids).ravel()),
            "layers": [{"kernel": second, "bias": np.float32(-_SHARPNESS * centroids.mean(axis=1))}],
        }

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples.blocks)

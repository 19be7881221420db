"""Fits and runs a matrix head."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse

from lingtext.blocks import Block
from lingtext.data.dataset import Dataset, Features
from lingtext.heads import Examples, MatrixHead
from lingtext.storage import State, load_state, save_state
from lingtext.training.inputs import Ranking, class_weights, fit_scaling, scaled
from lingtext.training.metrics import merit, metric_of, score_outputs
from lingtext.training.reading import Reading


class MatrixModel:
    """A head with the scaling and the choice of columns that it was fitted under."""

    def __init__(self, head: MatrixHead, blocks: Sequence[Block], classes: int, columns: State) -> None:
        self.head, self.classes, self.columns = head, classes, columns
        self.reading = Reading()
        self.blocks = [block for block in blocks if block.name in columns]

    @classmethod
    def fit(cls, config: ConfigDict, head: MatrixHead, data: Dataset, ranking: Ranking | None) -> MatrixModel:
        train, columns = data.splits["train"], dict[str, State]()
        for block in head.blocks_among(data.blocks, config.model):
            if ranking is None or ranking.kept[block.name].any():
                kept = ranking and np.flatnonzero(ranking.kept[block.name])
                columns[block.name] = {"scaling": fit_scaling(train.matrix(block), block, config.model), "kept": kept}
        model = cls(head, data.blocks, len(data.labels), columns)
        dev = model.examples(data.splits["dev"]) if "dev" in data.splits else None

        def judge(scores: Callable[[Examples], np.ndarray]) -> float:
            assert dev is not None
            found = score_outputs(data.splits["dev"].labels, scores(dev), data.labels_of("dev"))
            return merit(found, metric_of(config))

        head.seed = config.seed
        head.fit(model._labelled(model.examples(train), train.labels, config), judge if dev else None)
        if dev:
            outputs = np.asarray(head.scores(dev), np.float32)
            model.reading = Reading().fitted(outputs, data.splits["dev"].labels, data.labels_of("dev"), config)
        return model

    def refit(self, config: ConfigDict, data: Dataset) -> None:
        """Learns from dev too, but for its rows with a label that train lacks."""
        train, dev = (self.examples(data.splits[name]) for name in ("train", "dev"))
        labels = data.splits["dev"].labels
        known = np.flatnonzero(labels < self.classes) if self.classes else np.arange(len(labels))
        blocks = {
            name: (sparse.vstack if sparse.issparse(block) else np.vstack)([block, dev.blocks[name][known]])
            for name, block in train.blocks.items()
        }
        labels = np.concatenate([data.splits["train"].labels, labels[known]])
        self.head.fit_again(self._labelled(Examples(blocks, self.classes), labels, config))

    def examples(self, features: Features) -> Examples:
        blocks = {}
        for block in self.blocks:
            its = self.columns[block.name]
            values = scaled(features.matrix(block), its["scaling"])
            blocks[block.name] = values if its["kept"] is None else values[:, its["kept"]]
        return Examples(blocks, self.classes)

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        return self.reading(np.asarray(self.head.scores(self.examples(features)), np.float32))

    def save(self, folder: Path) -> None:
        save_state(
            folder, {"columns": self.columns, "head": self.head.state, "reading": dataclasses.asdict(self.reading)}
        )

    @classmethod
    def load(cls, folder: Path, head: MatrixHead, blocks: Sequence[Block], classes: int) -> MatrixModel:
        saved = load_state(folder)
        head.state = saved["head"]
        model = cls(head, blocks, classes, saved["columns"])
        model.reading = Reading(**saved["reading"])
        return model

    def _labelled(self, examples: Examples, labels: np.ndarray, config: ConfigDict) -> Examples:
        weights = class_weights(labels, config.train.class_weights)[labels] if self.classes else np.ones_like(labels)
        return Examples(examples.blocks, self.classes, labels, weights)

"""Fits and runs a matrix head."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse

from lingtext.blocks import Block
from lingtext.data.dataset import Dataset, Features
from lingtext.data.labels import class_weights
from lingtext.heads import Examples, MatrixHead, adapting
from lingtext.heads.head import linear_scores
from lingtext.heads.ranking import Ranking
from lingtext.models.wiring import Inlet, Wiring
from lingtext.storage import State, load_state
from lingtext.training.metrics import merit, metric_of, score_outputs
from lingtext.training.reading import Reading
from lingtext.training.scaling import fit_scaling

if TYPE_CHECKING:
    from lingtext.training.continuing import Start

# With many classes, a sparse block keeps only so many of its commonest columns that its weights fit in memory.
_MOST_WEIGHTS = 30_000_000


class MatrixModel:
    """A head with the scaling and the choice of columns that it was fitted under."""

    step = None

    def __init__(self, head: MatrixHead, blocks: Sequence[Block], classes: int, columns: State) -> None:
        self.head, self.classes, self.columns = head, classes, columns
        self.reading = Reading()
        self.blocks = [block for block in blocks if block.name in columns]
        self._started_from: State | None = None

    @classmethod
    def fit(
        cls, config: ConfigDict, head: MatrixHead, data: Dataset, ranking: Ranking | None, start: Start | None = None
    ) -> MatrixModel:
        train, columns = data.splits["train"], dict[str, State]()
        for block in head.blocks_among(data.blocks, config.model):
            values, kept = train.matrix(block), np.flatnonzero(ranking.kept[block.name]) if ranking else None
            if not (ranking or start) and sparse.issparse(values) and block.width * len(data.labels) > _MOST_WEIGHTS:
                commonest = np.argsort(-np.bincount(values.indices, minlength=block.width), kind="stable")
                kept = np.sort(commonest[: _MOST_WEIGHTS // len(data.labels)])
            if kept is None or len(kept):
                columns[block.name] = {"scaling": fit_scaling(values, block, config.model), "kept": kept}
        model = cls(head, data.blocks, len(data.labels), columns)
        model._started_from = start.linear_state(columns, model.classes) if start else None
        examples = model._labelled(model.examples(train), train.labels, train.weights, data.labels, config)
        dev = model.examples(data.splits["dev"]) if "dev" in data.splits else None

        def judge(scores: Callable[[Examples], np.ndarray]) -> float:
            assert dev is not None
            found = score_outputs(data.splits["dev"].labels, scores(dev), data.labels_of("dev"))
            return merit(found, metric_of(config))

        head.seed = config.seed
        if model._started_from:
            costs = adapting.COSTS if dev else adapting.COSTS[1:2]
            states = {cost: adapting.adapted(model._started_from, examples, cost) for cost in costs}
            best = max(costs, key=lambda cost: judge(lambda rows: linear_scores(states[cost], rows)) if dev else 0)
            head.state, head.chosen = states[best], {"C": best}
        else:
            head.fit(examples, judge if dev else None)
        if dev:
            outputs = np.asarray(head.scores(dev), np.float32)
            model.reading = Reading().fitted(outputs, data.splits["dev"].labels, data.labels_of("dev"), config)
        return model

    def refit(self, config: ConfigDict, data: Dataset) -> None:
        """Learns from dev too, but for its rows with a label that train lacks."""
        train, dev = data.splits["train"], data.splits["dev"]
        if dev.labels.ndim == 2:
            dev = dev._replace(labels=dev.labels[:, : self.classes])
        elif self.classes and (dev.labels >= self.classes).any():
            dev = dev.take(dev.labels < self.classes)
        more = self.examples(dev).blocks
        blocks = {
            name: (sparse.vstack if sparse.issparse(block) else np.vstack)([block, more[name]])
            for name, block in self.examples(train).blocks.items()
        }
        labels, weights = np.concatenate([train.labels, dev.labels]), np.concatenate([train.weights, dev.weights])
        everything = self._labelled(Examples(blocks, self.classes), labels, weights, data.labels, config)
        if self._started_from:
            self.head.state = adapting.adapted(self._started_from, everything, self.head.chosen["C"])
        else:
            self.head.fit_again(everything)

    def examples(self, features: Features) -> Examples:
        inlets = {block.name: Inlet(block, 0, [], **self.columns[block.name]) for block in self.blocks}
        return Examples({name: inlet.values(features) for name, inlet in inlets.items()}, self.classes)

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        return self.reading(np.asarray(self.head.scores(self.examples(features)), np.float32))

    def wirings(self) -> list[Wiring]:
        """Its one, or none for a head that is not made of linear layers."""
        state = self.head.state
        if "kernels" not in state:
            return []
        inlets = [Inlet(b, 0, [state["kernels"][b.name]], **self.columns[b.name]) for b in self.blocks]
        layers = [(None, state["bias"]), *((each["kernel"], each["bias"]) for each in state.get("layers", []))]
        return [Wiring(inlets, layers, self.reading)]

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Follows a block that has been cut down to these columns."""
        its, kernels = self.columns[block], self.head.state["kernels"]
        its["scaling"] = {key: values[columns] for key, values in its["scaling"].items()}
        kernels[block] = kernels[block][columns if its["kept"] is None else np.isin(its["kept"], columns)]
        its["kept"] = None if its["kept"] is None else np.flatnonzero(np.isin(columns, its["kept"]))

    def state(self) -> State:
        return {"columns": self.columns, "weights": self.head.state, "reading": dataclasses.asdict(self.reading)}

    @classmethod
    def load(cls, folder: Path, head: MatrixHead, blocks: Sequence[Block], classes: int) -> MatrixModel:
        saved = load_state(folder)
        head.state = saved["weights"]
        model = cls(head, blocks, classes, saved["columns"])
        model.reading = Reading(**saved["reading"])
        return model

    def _labelled(self, rows: Examples, labels: Any, weights: Any, names: list[str], config: ConfigDict) -> Examples:
        if config.task == "classification":
            weights = weights * class_weights(labels, names, config.train.class_weights)[labels]
        return Examples(rows.blocks, self.classes, labels, weights)

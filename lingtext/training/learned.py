"""Blocks that a small network learns from the labels, alone, and that are then frozen.

Such a network all but knows its training rows by heart, so a head would trust the block too much. Those rows
therefore get their values from *fold models*, which have not seen them. The fold models share the whole model's
output layer, frozen, so that all their features mean the same.
"""

import dataclasses
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext.blocks import Block
from lingtext.data.dataset import Dataset, Features
from lingtext.data.flat_files import open_split, write_split
from lingtext.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.features.ngrams import NgramBag
from lingtext.features.sentiment import WordSentiment
from lingtext.features.words import Words
from lingtext.heads.networks import Regression, Softmax
from lingtext.storage import load_state
from lingtext.text.corpus import Corpus
from lingtext.training.clock import Clock


@dataclasses.dataclass
class Learned(Extractor):
    kind = "dense"
    epochs: int = 5
    learning_rate: float = 0.1
    folds: int = 4  # 0 gives training rows the whole model's values
    seed: int = 0

    def make_inputs(self) -> dict[str, Extractor]:
        """The extractors that its network reads."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Its network's config, by dotted key."""
        raise NotImplementedError

    def represent(self, weights: dict[str, Any], features: Features) -> np.ndarray:
        """float32 [texts, columns]"""
        raise NotImplementedError

    def starting_tables(self, inputs: Mapping[str, Extractor], tools: Mapping[str, Any]) -> dict[str, Any]:
        return {name: extractor.starting_table(tools) for name, extractor in inputs.items()}

    def check(self) -> None:
        if self.folds == 1 or self.epochs < 1 or not self.learning_rate > 0:
            raise UserError("folds must be 0 or at least 2, and epochs and learning_rate above 0.")
        for extractor in self.make_inputs().values():
            extractor.check()

    def needs(self) -> list[str]:
        return [need for extractor in self.make_inputs().values() for need in extractor.needs()]

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        inputs = self.make_inputs()
        for extractor in inputs.values():
            extractor.fit(shards, tools)

        def extract(corpus: Corpus) -> dict[str, Any]:
            return {name: each.transform(corpus) for name, each in inputs.items()}

        with tempfile.TemporaryDirectory() as folder:
            write_split(Path(folder, "train"), inputs, shards, extract)
            blocks, train = open_split(Path(folder, "train"))
            count = train.labels.shape[1] if train.labels.ndim == 2 else int(train.labels.max()) + 1
            classes = list(map(str, range(count))) if train.labels.dtype.kind == "i" else []
            self.state = {
                "inputs": {name: extractor.state for name, extractor in inputs.items()},
                "blocks": [dataclasses.asdict(block) for block in blocks],
                "classes": len(classes),
            }
            tables = self.starting_tables(inputs, tools)
            self.state["size"] = max((table.shape[1] for table in tables.values() if table is not None), default=0)
            folds = np.concatenate([corpus.folds(self.folds or 1) for corpus in shards])
            data = Dataset(blocks, classes, {"train": train}, tables)
            self.state["weights"], *self._fold_weights = self._train(data, folds)

    def transform(self, corpus: Corpus) -> np.ndarray:
        values = {name: extractor.transform(corpus) for name, extractor in self._inputs.items()}
        features = Features.of(self._blocks, values, corpus.lengths)
        if not len(corpus):
            return np.zeros((0, self.width), np.float32)
        if not (corpus.is_training and getattr(self, "_fold_weights", None)):
            return self.represent(self.state["weights"], features)
        block, folds = np.empty((len(corpus), self.width), np.float32), corpus.folds(self.folds)
        for fold in np.unique(folds):
            block[folds == fold] = self.represent(self._fold_weights[fold], features.take(folds == fold))
        return block

    def _train(self, data: Dataset, folds: np.ndarray) -> list[dict[str, Any]]:
        """The weights of the whole model, then of each fold model."""
        import jax

        from lingtext.training.loop import Loop

        loop = Loop(self._config, self._head, data, Clock())

        def trained(weights: dict[str, Any]) -> dict[str, Any]:
            state = loop.devices.put(loop.initial_state(jax.tree.map(np.array, weights)))
            for epoch in range(self.epochs):
                state = loop.train_epoch(state, epoch)
            return jax.tree.map(np.array, state["weights"])

        start = loop.starting_weights
        models = [trained(start)]
        start["params"]["layers"] = models[0]["params"]["layers"]
        factors = loop.objective["rates"]["factors"]["params"]
        factors["layers"] = jax.tree.map(np.zeros_like, factors["layers"])
        for fold in range(self.folds):
            if (folds == fold).all():
                models.append(start)
            else:
                loop.use_rows(np.flatnonzero(folds != fold))
                models.append(trained(start))
        return models

    @property
    def _head(self) -> Softmax | Regression:
        return Softmax() if self.state["classes"] else Regression()

    @property
    def _blocks(self) -> list[Block]:
        return [Block(**block) for block in self.state["blocks"]]

    @property
    def _config(self) -> ConfigDict:
        from lingtext import config as configs

        common = {"seed": self.seed, "train.learning_rate": self.learning_rate, "train.devices": 1}
        return configs.resolve({}, common | self.settings())

    @cached_property
    def _inputs(self) -> dict[str, Extractor]:
        inputs = self.make_inputs()
        for name, extractor in inputs.items():
            extractor.state = self.state["inputs"][name]
        return inputs


@EXTRACTORS.register("fasttext.v1")
@dataclasses.dataclass
class FastText(Learned):
    """fastText's supervised representation: the mean of a text's word and n-gram vectors."""

    size: int = 10
    orders: tuple[int, ...] = (1, 2)
    # The most n-grams with a vector. Only those in train get one, so nothing collides and no row goes unused.
    buckets: int = 10_000_000
    load: str = ""  # another run's pipeline/extractors/BLOCK, to use in place of training

    def check(self) -> None:
        super().check()
        if self.size < 1:
            raise UserError("size must be at least 1.")

    def files(self) -> Sequence[str]:
        if self.load and not Path(self.load, "state.json").is_file():
            raise UserError(f"{self.load} is not a fastText block that lingtext saved. fastText's .bin is not read.")
        return sorted(map(str, Path(self.load).iterdir())) if self.load else ()

    def make_inputs(self) -> dict[str, Extractor]:
        orders = tuple(self.state.get("orders", self.orders))
        return {"bag": NgramBag(orders=orders, limit=self.buckets, values="mean")}

    def settings(self) -> dict[str, Any]:
        train = {"train.l2": 0.0, "train.batch_size": 128, "train.steps_per_call": 16}
        return train | {"model.blocks.bag": {"embedding": self.size}}

    def starting_tables(self, inputs: Mapping[str, Extractor], tools: Mapping[str, Any]) -> dict[str, Any]:
        """Zeros, so that what a fold model never saw counts for nothing, as an unknown n-gram does."""
        return {"bag": np.zeros((inputs["bag"].width, self.size), np.float32)}

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        if self.load:
            self.state = load_state(Path(self.load))
            return
        super().fit(shards, tools)
        self.state["orders"] = self.orders
        del self.state["inputs"]["bag"]["names"]

    def represent(self, weights: dict[str, Any], features: Features) -> np.ndarray:
        return features.matrix(self._blocks[0]) @ weights["tables"]["bag"]

    def by_word(self, corpus: Corpus) -> np.ndarray:
        return self._inputs["bag"].by_word(corpus) @ self.state["weights"]["tables"]["bag"]

    @property
    def columns(self) -> list[str]:
        return [f"dimension {i + 1}" for i in range(self.state["size"])]


@EXTRACTORS.register("cnn.v1")
@dataclasses.dataclass
class PooledCnn(Learned):
    """lingCNN's pooled filters, over the config's word vectors and any lexicons."""

    learning_rate: float = 0.02
    widths: tuple[int, ...] = (2, 3, 4, 5)
    filters: int = 25
    lexicons: tuple[str, ...] = ()

    def check(self) -> None:
        super().check()
        if min(*self.widths, self.filters, len(self.widths)) < 1 or len(set(self.widths)) < len(self.widths):
            raise UserError("widths must be distinct and positive, and filters at least 1.")

    def make_inputs(self) -> dict[str, Extractor]:
        return {"words": Words(), **({"scores": WordSentiment(self.lexicons)} if self.lexicons else {})}

    def settings(self) -> dict[str, Any]:
        model = {"widths": self.widths, "filters": self.filters, "dropout": 0.5, "word_scaling": "rms"}
        size = {"vectors.size": self.state["size"]} if self.state["size"] else {}
        return size | {"train.batch_size": 50} | {f"model.{key}": value for key, value in model.items()}

    def represent(self, weights: dict[str, Any], features: Features) -> np.ndarray:
        return self._predictor(self._predictor.devices.put(weights), features)

    @property
    def columns(self) -> list[str]:
        return [f"width {width} filter {i + 1}" for width in sorted(self.widths) for i in range(self.filters)]

    @cached_property
    def _predictor(self) -> Any:
        from lingtext.models.network import Network, split
        from lingtext.training.devices import Devices
        from lingtext.training.networks import build_network
        from lingtext.training.steps import Predictor

        network = build_network(self._config, self._head, self._blocks, self.state["classes"])
        return Predictor(split(network)[0], Devices(1), Network.pooled)

"""Blocks that are the hidden layer of a small network, which is trained on the labels by itself and then frozen.

Such a network nearly memorises its training rows, so a head would trust the block too much. Those rows
therefore get their values from *fold models*, which have not seen them. The fold models share the whole model's
output layer, frozen, so that a column means the same in all of them.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.model_files import FEATURES, read_description, read_tree
from lingtext.core.once import built_once
from lingtext.core.storage import State, load_state
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.features.ngrams import NgramBag
from lingtext.features.sentiment import WordSentiment
from lingtext.features.values import Features, Scaler
from lingtext.features.words import Words
from lingtext.kernels.pooling import Tokens, convolve_and_pool
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Tools


class Recipe(NamedTuple):
    """A small network that an extractor wants trained."""

    inputs: Mapping[str, Extractor]  # the fitted extractors whose blocks it reads
    tables: Mapping[str, np.ndarray | None]  # the initial values of each block's embedding table
    overrides: Mapping[str, object]  # the network's config, by dotted key
    epochs: int
    folds: int


class Trained(NamedTuple):
    """The networks that a recipe gave."""

    blocks: list[Block]  # the blocks that the networks read
    classes: int  # 0 in regression
    weights: State  # from all the training rows
    fold_weights: list[State]  # each from the rows outside one fold


# Trains a recipe's network on labelled shards, and again without each fold. See `training.learned_blocks`.
TrainBlock = Callable[[Recipe, Iterable[Corpus]], Trained]


@dataclasses.dataclass
class Learned(Extractor):
    """The base class of blocks that are the hidden representation of a small supervised network."""

    kind = "dense"
    is_opaque = True
    epochs: int = 5
    learning_rate: float = 0.1
    folds: int = 4  # with 0, training rows get the values of the model that was trained on all of them
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.train_block: TrainBlock | None = None  # the pipeline sets it before `fit`

    def make_inputs(self) -> dict[str, Extractor]:
        """Returns new, unfitted extractors for the blocks that the network reads. The first has embeddings."""
        raise NotImplementedError

    def settings(self) -> dict[str, object]:
        """Returns the network's config, by dotted key."""
        raise NotImplementedError

    def represent(self, weights: State, features: Features) -> np.ndarray:
        """Returns the network's representation of each text, float32 [texts, columns]."""
        raise NotImplementedError

    def embeddings(self, first: Extractor, tools: Tools) -> np.ndarray | None:
        """Returns the initial embedding table of the first input, or None for a random one."""
        table = first.starting_table(tools)
        return table if isinstance(table, np.ndarray) else None

    def check(self) -> None:
        if self.folds == 1 or self.epochs < 1 or not self.learning_rate > 0:
            raise UserError("folds must be 0 or at least 2, and epochs and learning_rate above 0.")
        for extractor in self.make_inputs().values():
            extractor.check()

    def needs(self) -> list[str]:
        return [need for extractor in self.make_inputs().values() for need in extractor.needs()]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        inputs = self.make_inputs()
        for extractor in inputs.values():
            extractor.fit(shards, tools)
        name = next(iter(inputs))
        table = self.embeddings(inputs[name], tools)
        size = 0 if table is None else table.shape[1]
        overrides = {"seed": self.seed, "train.learning_rate": self.learning_rate} | self.settings()
        overrides |= {"vectors.size": size} if size else {}
        assert self.train_block
        trained = self.train_block(Recipe(inputs, {name: table}, overrides, self.epochs, self.folds), shards)
        self.state = {"inputs": {name: extractor.state for name, extractor in inputs.items()}, "size": size}
        self.state["blocks"] = list(map(dataclasses.asdict, trained.blocks))
        self.state |= {"classes": trained.classes, "weights": trained.weights}
        self._fold_weights = trained.fold_weights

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

    @property
    def _blocks(self) -> list[Block]:
        return [Block(**block) for block in self.state["blocks"]]

    @built_once
    def _inputs(self) -> dict[str, Extractor]:
        inputs = self.make_inputs()
        for name, extractor in inputs.items():
            extractor.state = self.state["inputs"][name]
        return inputs


@EXTRACTORS.register("fasttext.v1")
@dataclasses.dataclass
class FastText(Learned):
    """fastText's supervised representation: the mean of a text's word and n-gram vectors."""

    size: int = 10  # the dimension of the vectors
    orders: tuple[int, ...] = (1, 2)  # the lengths of the n-grams
    # The most n-grams with a vector. Only those in train get one, so nothing collides and no row goes unused.
    buckets: int = 10_000_000
    load: str = ""  # another run's pipeline/extractors/BLOCK, to use in place of training

    def check(self) -> None:
        super().check()
        if self.size < 1:
            raise UserError("size must be at least 1.")

    def files(self) -> Sequence[str]:
        return sorted(map(str, self._saved_in().iterdir())) if self.load else ()

    def _saved_in(self) -> Path:
        """Returns the folder that holds the block in `load`: its own, as INFODENS's -save writes, or a pipeline's."""
        path = Path(self.load)
        if (path / "state.json").is_file():
            return path
        if path.parent.name == "extractors" and (path.parents[1] / FEATURES).is_file():
            saved = read_description(path.parents[1], FEATURES)["blocks"].get(path.name, {})
            if saved.get("extractor") == "fasttext.v1":
                return path.parents[1]
        raise UserError(f"{self.load} is not a fastText block that lingtext saved. fastText's .bin is not read.")

    def make_inputs(self) -> dict[str, Extractor]:
        orders = tuple(self.state.get("orders", self.orders))
        return {"bag": NgramBag(orders=orders, limit=self.buckets, values="mean")}

    def settings(self) -> dict[str, object]:
        train = {"train.l2": 0.0, "train.batch_size": 128, "train.steps_per_call": 16}
        return train | {"model.blocks.bag": {"embedding": self.size}}

    def embeddings(self, first: Extractor, tools: Tools) -> np.ndarray:
        """Starts from zeros, so that an n-gram that a fold model never saw adds nothing, like an unknown one."""
        return np.zeros((first.width, self.size), np.float32)

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        if self.load:
            own, folder = Path(self.load), self._saved_in()
            self.state = load_state(own) if folder == own else read_tree(folder, FEATURES)["blocks"][own.name]["state"]
            return
        super().fit(shards, tools)
        self.state["orders"] = self.orders
        del self.state["inputs"]["bag"]["names"]

    def represent(self, weights: State, features: Features) -> np.ndarray:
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
    filters: int = 25  # for each width
    lexicons: tuple[str, ...] = ()

    def check(self) -> None:
        super().check()
        if min(*self.widths, self.filters, len(self.widths)) < 1 or len(set(self.widths)) < len(self.widths):
            raise UserError("widths must be distinct and positive, and filters at least 1.")

    def make_inputs(self) -> dict[str, Extractor]:
        return {"words": Words(), **({"scores": WordSentiment(self.lexicons)} if self.lexicons else {})}

    def settings(self) -> dict[str, object]:
        model = {"widths": self.widths, "filters": self.filters, "dropout": 0.5, "word_scaling": "rms"}
        return {"train.batch_size": 50} | {f"model.{key}": value for key, value in model.items()}

    def represent(self, weights: State, features: Features) -> np.ndarray:
        inputs = [weights["tables"]["words"][features.per_token["words"]]]
        if self.lexicons:
            inputs.append(Scaler(weights["fixed"]["scalers"]["scores"])(features.per_token["scores"]))
        layer = weights["params"]["convolution"]
        tokens = Tokens.without_words(features.lengths, np.hstack(inputs))
        pooled = convolve_and_pool(tokens, sorted(layer["kernels"].values(), key=len))
        return np.maximum(pooled.responses + layer["bias"], 0)

    @property
    def columns(self) -> list[str]:
        return [f"width {width} filter {i + 1}" for width in sorted(self.widths) for i in range(self.filters)]

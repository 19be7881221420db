"""Random features of the sizes that real ones have, and a random encoder. They need no tokenizer, lexicon or file."""

import json
from collections.abc import Mapping

import numpy as np

from lingtext.config import settings_of
from lingtext.core.blocks import Block
from lingtext.core.clock import Clock
from lingtext.core.settings import Task
from lingtext.core.storage import State
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features, Ragged
from lingtext.heads import NetworkHead, heads_of
from lingtext.models.transformer import Architecture
from lingtext.training.learner import Learner

CLASSES = 3
# lingCNN's inputs on SemEval's tweets, and the MLP's.
TOKENS = [Block("words", "ids", 25_000), Block("word_features", "token", 20), Block("sentence", "dense", 200)]
BAGS = [Block("ngrams", "sparse", 50_000), Block("sentence", "dense", 200)]
_LONGEST, _NON_ZEROS = 40, 60


def encoder_weights(architecture: Architecture) -> State:
    random = np.random.default_rng(0)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        return np.float32(name.endswith("scale")) + random.standard_normal(shape, np.float32) * np.float32(0.05)

    shapes = architecture.shapes().items()
    return {group: {name: draw(name, shape) for name, shape in arrays.items()} for group, arrays in shapes}


def encoder_block(architecture: Architecture) -> Block:
    return Block("encoder", "pieces", architecture.size, json.dumps(architecture._asdict()))


def pieces(random: np.random.Generator, rows: int, architecture: Architecture) -> np.ndarray:
    """Returns int32 [rows, positions], padded with -1."""
    ids = random.integers(architecture.pieces, size=(rows, architecture.positions), dtype=np.int32)
    return np.where(np.arange(ids.shape[1]) < random.integers(4, ids.shape[1] + 1, (rows, 1)), ids, np.int32(-1))


def _features(random: np.random.Generator, blocks: list[Block], rows: int, task: Task) -> Features:
    lengths = random.normal(23, 7, rows).clip(1, _LONGEST).astype(np.int32)

    def frequent_first(count: int, width: int) -> np.ndarray:
        return (width ** random.random(count)).astype(np.int32)  # Zipf's law

    def values(block: Block) -> np.ndarray | Ragged:
        if block.kind == "pieces":
            return pieces(random, rows, Architecture.of(block.architecture))
        if block.kind == "ids":
            return frequent_first(lengths.sum(), block.width)
        if block.kind == "sparse":
            offsets = np.append(0, random.integers(_NON_ZEROS // 2, _NON_ZEROS, rows).cumsum())
            return Ragged(offsets, frequent_first(offsets[-1], block.width), random.random(offsets[-1], np.float32))
        return random.standard_normal((lengths.sum() if block.kind == "token" else rows, block.width), np.float32)

    labels: dict[Task, np.ndarray] = {
        Task.CLASSIFICATION: random.integers(CLASSES, size=rows, dtype=np.int32),
        Task.MULTILABEL: random.integers(2, size=(rows, CLASSES), dtype=np.int8),
        Task.REGRESSION: random.standard_normal(rows, np.float32),
    }
    return Features.of(blocks, {block.name: values(block) for block in blocks}, lengths, labels[task])


def dataset(blocks: list[Block], rows: int, task: Task = Task.CLASSIFICATION) -> Dataset:
    """Returns a training split of this many rows, and a dev split of a third as many."""
    random, encoders = np.random.default_rng(0), [block for block in blocks if block.kind == "pieces"]
    splits = {name: _features(random, blocks, size, task) for name, size in (("train", rows), ("dev", rows // 3))}
    tables = {block.name: encoder_weights(Architecture.of(block.architecture)) for block in encoders}
    return Dataset(blocks, [] if task == Task.REGRESSION else list(map(str, range(CLASSES))), splits, tables)


def learner_on(data: Dataset, overrides: Mapping[str, object]) -> Learner:
    """Returns the learner of a config's one Flax head, on one device and with the resident feed."""
    settings = settings_of({}, {"train.feed": "resident", "train.devices": 1, "vectors.size": 60, **overrides})
    (head,) = heads_of(settings).values()
    assert isinstance(head, NetworkHead)
    return Learner(settings, head, data, Clock())

"""Which rows are train, dev and test."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict

from lingtext.data.sources import Row, Source, in_shards
from lingtext.errors import UserError
from lingtext.text.hashing import hash_strings


def sources(data: ConfigDict, columns: Sequence[str] = ()) -> dict[str, Source]:
    """The splits that the config names, train first."""
    names = {"train": data.train, "dev": data.dev, "test": data.test, **data.more_tests, "predict": data.predict}
    return {
        split: Source(name, data.text, "" if split == "predict" else data.label, columns)
        for split, name in names.items()
        if name
    }


def read_splits(
    data: ConfigDict, task: str = "classification", columns: Sequence[str] = ()
) -> dict[str, Iterator[Row]]:
    """Each split's rows, train first. Without a dev set of its own, part of train becomes one."""
    named = sources(data, columns)
    train = named.pop("train")
    splits: dict[str, Iterator[Row]] = {"train": train.examples()}
    if "dev" not in named and data.dev_share:
        is_dev = _draw_dev(train, data, by_class=task == "classification")
        splits["train"] = itertools.compress(train.examples(), ~is_dev)
        splits["dev"] = itertools.compress(train.examples(), is_dev)
    splits["train"] = itertools.islice(splits["train"], data.train_rows or None)
    return splits | {name: source.examples() if source.label else source.rows() for name, source in named.items()}


def training_texts(config: ConfigDict) -> Iterator[str]:
    """For a tokenizer to learn from. Nothing is read unless it asks."""
    if not config.data.train:
        raise UserError("This tokenizer learns from the training texts, so data.train must name them.")
    for row in read_splits(config.data, config.task)["train"]:
        yield row[0]


def _draw_dev(train: Source, data: ConfigDict, by_class: bool) -> np.ndarray:
    """bool [rows]: a seeded share of each class, with copies of a text on one side."""
    shards = [
        [hash_strings(pa.array([row[i] for row in shard], pa.string())) for i in (0, 1)]
        for shard in in_shards(train.examples(), data.shard_rows)
    ]
    texts, labels = np.concatenate(shards, axis=1)
    labels = labels if by_class else np.zeros_like(labels)
    _, first_row, group = np.unique(texts, return_index=True, return_inverse=True)
    chosen = np.zeros(len(first_row), bool)
    random = np.random.default_rng(data.split_seed)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels[first_row] == label))
        chosen[members[: min(max(1, round(len(members) * data.dev_share)), len(members) - 1)]] = True
    if not chosen.any():
        raise UserError(f"{train.name} has too few rows to hold out a dev set. Name one with --dev.")
    return chosen[group]

"""Which rows are train, dev and test."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict

from lingtext.data.sources import Source, in_shards
from lingtext.errors import UserError
from lingtext.text.hashing import hash_strings

Examples = Iterator[tuple[str, str]]


def held_out_sources(data: ConfigDict) -> dict[str, Source]:
    """The dev and test sets that the config names."""
    names = {"dev": data.dev, "test": data.test, **data.more_tests}
    return {split: Source(name, data.text, data.label) for split, name in names.items() if name}


def sources(data: ConfigDict) -> dict[str, Source]:
    return {"train": Source(data.train, data.text, data.label), **held_out_sources(data)}


def read_splits(data: ConfigDict) -> dict[str, Examples]:
    """Each split's examples, train first. Without a dev set of its own, part of train becomes one."""
    named = sources(data)
    train = named.pop("train")
    splits: dict[str, Examples] = {"train": train.examples()}
    if "dev" not in named:
        is_dev = _draw_dev(train, data)
        splits["train"] = itertools.compress(train.examples(), ~is_dev)
        splits["dev"] = itertools.compress(train.examples(), is_dev)
    splits["train"] = itertools.islice(splits["train"], data.train_rows or None)
    return splits | {name: source.examples() for name, source in named.items()}


def _draw_dev(train: Source, data: ConfigDict) -> np.ndarray:
    """bool [rows]: a seeded share of each class, with copies of a text on one side."""
    shards = [
        [hash_strings(pa.array(column, pa.string())) for column in zip(*shard, strict=True)]
        for shard in in_shards(train.examples(), data.shard_rows)
    ]
    texts, labels = np.concatenate(shards, axis=1)
    _, first_row, group = np.unique(texts, return_index=True, return_inverse=True)
    chosen = np.zeros(len(first_row), bool)
    random = np.random.default_rng(data.split_seed)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels[first_row] == label))
        chosen[members[: min(max(1, round(len(members) * data.dev_share)), len(members) - 1)]] = True
    if not chosen.any():
        raise UserError(f"{train.name} has too few rows to hold out a dev set. Name one with --dev.")
    return chosen[group]

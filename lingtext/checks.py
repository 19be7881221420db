"""Judges a config's values, before any data loads. Each message names the key, its value and what would do."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lingtext.config import flatten
from lingtext.data.sources import Source
from lingtext.data.splits import sources
from lingtext.data.store import Store
from lingtext.errors import UserError
from lingtext.features import EXTRACTORS
from lingtext.training.metrics import METRICS

log = logging.getLogger(__name__)

Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(choices)}"


def _at_least(least: int) -> Rule:
    return (lambda value: least <= value < math.inf), f"at least {least}"


_POSITIVE = (
    *("data.shard_rows", "text.skip_window", "model.filters"),
    *("train.batch_size", "train.max_epochs", "train.steps_per_call"),
    *(f"vectors.{key}" for key in ("size", "window", "min_count", "epochs", "threads")),
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_POSITIVE, _at_least(1)),
    **dict.fromkeys(
        ("data.train_rows", "data.split_seed", "train.l2", "train.patience", "train.devices"), _at_least(0)
    ),
    "seed": (lambda seed: 0 <= seed < 2**31, "from 0 to 2^31 - 1"),
    "task": _one_of("classification"),
    "data.train": (bool, "a file or a corpus's split"),
    "data.text": (bool, "one or more columns"),
    "data.dev_share": (lambda share: 0 < share < 1, "between 0 and 1"),
    "vectors.source": (
        lambda name: name in ("random", "skipgram") or Path(name).is_file(),
        "random, skipgram or a file",
    ),
    "model.widths": (
        lambda sizes: min(sizes, default=0) > 0 and len(set(sizes)) == len(sizes),
        "distinct and positive",
    ),
    "model.dropout": (lambda rate: 0 <= rate < 1, "at least 0 and below 1"),
    "model.word_scaling": _one_of("none", "maxabs", "rms"),
    "model.sentence_scaling": _one_of("none", "maxabs", "rms", "standard"),
    "train.optimizer": _one_of("adagrad", "adam", "sgd"),
    "train.learning_rate": (lambda rate: 0 < rate < math.inf, "above 0"),
    "train.metric": _one_of(*METRICS),
    "train.class_weights": _one_of("none", "balanced"),
    "train.feed": _one_of("direct", "tfdata", "resident"),
}


def check(config: ConfigDict) -> None:
    values = flatten(config.to_dict())
    for key, (holds, wanted) in _RULES.items():
        if not holds(values[key]):
            raise UserError(f"{key} is {values[key]!r}, but must be {wanted}.")
    for key, value in values.items():
        if key.startswith("features.") and type(value) is int and value < 0:
            raise UserError(f"{key} is {value}, but must be at least 0.")
    for name, source in config.data.more_tests.items():
        if not name.isidentifier() or name in ("train", "dev", "test") or not isinstance(source, str):
            raise UserError(
                f"data.more_tests.{name} must name a source, under a plain word that is not train, dev or test."
            )
    if config.vectors.source == "skipgram" and not config.vectors.texts:
        raise UserError("vectors.source is skipgram, so vectors.texts must name the text to train on.")

    model = config.model
    is_on = {"token": model.embeddings or model.word_features, "dense": model.sentence_features}
    if not any(is_on[EXTRACTORS[block.extractor].kind] for block in config.features.values()):
        raise _nothing_to_read()
    for source in [*sources(config.data).values(), *map(Source, config.vectors.texts)]:
        source.check_exists()


def check_against_store(config: ConfigDict, store: Store) -> None:
    """What only the data can show."""
    if not any(block.is_read_by(config.model) for block in store.blocks):
        raise _nothing_to_read()
    if config.train.metric == "f1_pos_neg" and not {"positive", "negative"} <= set(map(str.lower, store.labels)):
        raise UserError("train.metric is f1_pos_neg, which needs the labels positive and negative. Try macro_f1.")
    for start in store.starting_values().values():
        if (table := start.get("table")) is not None and table.shape[1] != config.vectors.size:
            raise UserError(f"vectors.size is {config.vectors.size}, but {config.vectors.source} has {table.shape[1]}.")
    for split in store.splits:
        if unseen := store.labels_of(split)[len(store.labels) :]:
            log.warning("%s has labels that train lacks, whose rows count as errors: %s", split, ", ".join(unseen[:10]))


def _nothing_to_read() -> UserError:
    return UserError(
        "The model has no input. Switch on model.embeddings, model.word_features or model.sentence_features "
        "for a block that is in features."
    )

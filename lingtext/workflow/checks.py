"""Checks a config's values before any data is loaded. Each message names the key, its value and what is allowed."""

import fnmatch
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.config import flatten
from lingtext.core.blocks import Block
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import DEFAULTS, Settings, Task
from lingtext.data.sources import Source
from lingtext.data.splits import sources
from lingtext.evaluation.metrics import METRICS
from lingtext.extraction.outside import outside_sources
from lingtext.extraction.store import Store
from lingtext.features.pipeline import Pipeline
from lingtext.heads import MatrixHead, NetworkHead, heads_of
from lingtext.inference.workdir import Workdir

log = logging.getLogger(__name__)

# A test of one setting's value, and the words for what it allows.
Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(choices)}"


def _at_least(least: int) -> Rule:
    return (lambda value: least <= value < math.inf), f"at least {least}"


_SPLITS = ("train", "dev", "test", "predict", "pretrain")
_POSITIVE = (
    *("data.shard_rows", "text.skip_window", "text.sentencepiece_size", "model.filters"),
    *("train.batch_size", "train.max_epochs", "train.steps_per_call", "hosts.count", "sweep.seeds", "pretrain.epochs"),
    *(f"limits.{key}" for key in DEFAULTS["limits"]),
    *(f"vectors.{key}" for key in ("size", "window", "min_count", "epochs", "threads")),
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_POSITIVE, _at_least(1)),
    **dict.fromkeys(
        ("data.train_rows", "data.split_seed", "train.l2", "train.patience", "train.devices"), _at_least(0)
    ),
    **dict.fromkeys(("train.min_steps", "train.max_examples", "train.save_minutes"), _at_least(0)),
    **dict.fromkeys(("sweep.trials", "sweep.minutes", "sweep.workers"), _at_least(0)),
    **dict.fromkeys(("train.warmup_epochs", "train.decay_epochs", "train.freeze_epochs"), _at_least(0)),
    **dict.fromkeys(("pretrain.rows", "pretrain.learning_rate", "pretrain.batch_size", "distil.rows"), _at_least(0)),
    **dict.fromkeys(("distil.weight", "distil.temperature"), (lambda value: 0 < value < math.inf, "above 0")),
    "train.window_mb": (lambda size: size > 0, "above 0"),
    "train.dtype": _one_of("float32", "bfloat16"),
    "distil.dtype": (lambda dtype: dtype in ("", "float32", "bfloat16"), "float32, bfloat16 or blank"),
    "seed": (lambda seed: 0 <= seed < 2**31, "from 0 to 2^31 - 1"),
    "data.train": (bool, "a file or a corpus's split"),
    "data.text": (bool, "one or more columns"),
    "data.dev_share": (lambda share: 0 <= share < 1, "at least 0 and below 1"),
    "vectors.source": (
        lambda name: name in ("random", "skipgram") or Path(name).is_file(),
        "random, skipgram or a file",
    ),
    "vectors.trainer": _one_of("gensim", "lingtext"),
    "model.widths": (
        lambda sizes: min(sizes, default=0) > 0 and len(set(sizes)) == len(sizes),
        "distinct and positive",
    ),
    "model.initial_filter_scale": (lambda scale: 0 < scale < math.inf, "above 0"),
    "model.dropout": (lambda rate: 0 <= rate < 1, "at least 0 and below 1"),
    "model.word_scaling": _one_of("none", "maxabs", "rms"),
    "model.sentence_scaling": _one_of("none", "maxabs", "rms", "standard"),
    "model.sparse_scaling": _one_of("none", "maxabs", "rms"),
    "train.optimizer": _one_of("adagrad", "adam", "sgd"),
    "train.learning_rate": (lambda rate: 0 < rate < math.inf, "above 0"),
    "train.adagrad_epsilon": (lambda epsilon: 0 < epsilon < math.inf, "above 0"),
    "train.class_weights": (
        lambda value: bool(re.fullmatch(r"none|balanced|([^=]+=\d*\.?\d+(,|$))+", value)),
        "none, balanced, or as in spam=3,ham=1",
    ),
    "data.test_share": (lambda share: 0 <= share < 1, "at least 0 and below 1"),
    "data.folds": (lambda folds: folds == 0 or folds >= 2, "0, or at least 2"),
    "train.feed": _one_of("direct", "tfdata", "resident"),
}


# The settings that shape a model's weights, and so cannot change under `start_from`.
_SHAPING = (
    *("task", "text.*", "features.*", "vectors.size", "model.*"),
    *("heads.*.head", "heads.*.hidden", "heads.*.blocks", "heads.*.costs"),
)


def check(settings: Settings) -> None:
    """Raises a UserError for the first setting that cannot work, or the first source that does not exist."""
    _check_values(settings)
    _check_combinations(settings)
    _check_blocks(settings)
    outside = [source for group in outside_sources(settings).values() for source in group]
    outside += map(Source, () if settings.start_from else settings.vectors.texts)
    for source in [*sources(settings).values(), *outside]:
        source.check_exists()


def _check_values(settings: Settings) -> None:
    values = flatten(settings.to_dict())
    rules = _RULES | {"train.metric": _one_of("auto", *METRICS[settings.task])}
    for key, value in values.items():
        group, option = key.partition(".")[0], key.rpartition(".")[2]
        if key.startswith(("model.blocks.", "train.rates.")) or (
            group in ("features", "heads") and type(value) in (int, float)
        ):
            if type(value) is int or group != "features":
                rules[key] = _at_least(-1 if option in ("layer", "rank") else 0)
        elif group == "heads" and option == "optimizer" and value:
            rules[key] = _RULES["train.optimizer"]
    for key, (holds, wanted) in rules.items():
        if not holds(values[key]):
            raise UserError(f"{key} is {values[key]!r}, but must be {wanted}.")
    for name, given in settings.data.more_tests.items():
        if not name.isidentifier() or name in _SPLITS or not isinstance(given, str):
            raise UserError(f"data.more_tests.{name} must name a source, under a plain word that no other split has.")


def _check_combinations(settings: Settings) -> None:
    if not 0 <= settings.data.fold <= settings.data.folds or (settings.data.group and settings.data.date):
        raise UserError("data.fold must be from 0 to data.folds, and only one of data.group and data.date can be set.")
    if settings.task != Task.CLASSIFICATION and settings.train.class_weights != "none":
        raise UserError(f"train.class_weights is for classification. In {settings.task}, weigh rows with data.weight.")
    if settings.data.label in settings.data.text:
        raise UserError(f"The column {settings.data.label!r} cannot be both the text and the label.")
    if not 0 <= settings.hosts.index < settings.hosts.count:
        raise UserError(f"hosts.index is {settings.hosts.index}, but must be from 0 to {settings.hosts.count - 1}.")
    if settings.hosts.count > 1 and not re.fullmatch(r".+:\d+", settings.hosts.coordinator):
        raise UserError("With several hosts, hosts.coordinator must be HOST:PORT on the first of them.")
    if bool(settings.distil.teacher) != bool(settings.distil.texts):
        raise UserError("Distillation needs both distil.teacher and distil.texts, the unlabelled text for it to label.")
    if settings.start_from:
        _check_start(settings)
    for group in (*settings.train.rates, *settings.train.freeze):
        if group not in (groups := (*settings.features, "convolution", "layers")):
            raise UserError(f"train.rates or train.freeze names {group!r}, but the groups are {', '.join(groups)}.")


def _check_blocks(settings: Settings) -> None:
    # Whether a token block holds ids or values shows only once it is extracted, so here it may be either.
    kinds = {name: extractor.kind for name, extractor in Pipeline(settings.text, settings.features).extractors.items()}
    blocks = [Block(name, kind, 0) for name, kind in kinds.items()]
    _check_heads(settings, blocks + [Block(block.name, "ids", 0) for block in blocks if block.kind == "token"])
    for name, options in settings.model.blocks.items():
        _check_is_block(f"model.blocks.{name}", name, settings)
        if (options.embedding and kinds[name] != "sparse") or (options.layer and kinds[name] == "token"):
            raise UserError(f"model.blocks.{name}: only sparse blocks have an embedding, and token blocks no layer.")


def check_against_store(settings: Settings, store: Store) -> None:
    """Makes the checks that need the extracted data, and warns about labels that look wrong."""
    _check_heads(settings, store.blocks)
    if settings.train.metric == "f1_pos_neg" and not {"positive", "negative"} <= set(map(str.lower, store.labels)):
        raise UserError("train.metric is f1_pos_neg, which needs the labels positive and negative. Try macro_f1.")
    for table in store.tables.values():
        if isinstance(table, np.ndarray) and table.shape[1] != settings.vectors.size:
            raise UserError(
                f"vectors.size is {settings.vectors.size}, but {settings.vectors.source} has {table.shape[1]}."
            )
    counts = store.survey["classes"]
    if settings.task == Task.CLASSIFICATION and len(counts) > max(30, store.survey["rows"]["train"] * 0.8):
        raise UserError("Nearly every row has a label of its own. Is --label an id, or a number for --task=regression?")
    if (
        settings.task == Task.CLASSIFICATION
        and len(counts) > 20
        and all(re.fullmatch(r"-?\d*\.?\d+", name) for name in counts)
        and any("." in name for name in counts)
    ):
        log.warning("The labels are numbers with decimals, each taken as a class. Did you mean --task=regression?")
    for split in store.splits:
        if split != "predict" and (unseen := store.unseen[split]):
            log.warning("%s has labels that train lacks, whose rows count as errors: %s", split, ", ".join(unseen[:10]))


def _check_start(settings: Settings) -> None:
    if settings.pretrain.data:
        raise UserError("pretrain.data is for a model that starts afresh, and does not go with start_from.")
    old = Workdir(settings.start_from).read(settings.plugins).settings
    before, now = flatten(old.to_dict()), flatten(settings.to_dict())
    for key in [*now, *(key for key in before if not key.startswith("heads."))]:
        if (
            key != "model.dropout"
            and any(fnmatch.fnmatchcase(key, pattern) for pattern in _SHAPING)
            and before.get(key) != now.get(key)
        ):
            raise UserError(
                f"{key} is {now.get(key)!r}, but must stay {before.get(key)!r} as in {settings.start_from}."
            )


def _check_heads(settings: Settings, blocks: list[Block]) -> None:
    for name, head in heads_of(settings).items():
        with naming(f"heads.{name}" if settings.heads else ""):
            head.check()
            if settings.task not in head.tasks:
                raise UserError(f"it is for {' and '.join(head.tasks)}, but task is {settings.task}.")
            if settings.hosts.count > 1 and isinstance(head, MatrixHead):
                raise UserError("only Flax heads train across hosts.")
            if settings.pretrain.data and isinstance(head, MatrixHead):
                raise UserError("only Flax heads can be pretrained. Try --config=fast.")
            if isinstance(head, MatrixHead) and (
                tuned := [b.name for b in blocks if b.kind == "pieces" and b.name in head.blocks]
            ):
                raise UserError(f"only a Flax head can tune {tuned[0]}. The extractor `encoder` is for any head.")
            if head.rank and (settings.task == Task.MULTILABEL or settings.start_from):
                raise UserError("rank needs one label for each row, and a model that starts afresh.")
            for block in head.blocks:
                _check_is_block("blocks", block, settings)
            if not head.blocks_among(blocks, settings.model):
                raise UserError(
                    "The model has no input. Switch on model.embeddings, model.word_features or "
                    "model.sentence_features for a block that is in features."
                )
            if (
                isinstance(head, NetworkHead)
                and len(head.candidates) > 1
                and not (settings.data.dev or settings.data.dev_share)
            ):
                raise UserError("it chooses among its settings on dev, and there is no dev set. Give it one setting.")


def _check_is_block(key: str, name: str, settings: Settings) -> None:
    if name not in settings.features:
        raise UserError(f"{key} names {name!r}, but the blocks in features are {', '.join(settings.features)}.")

"""Checks a config's values before any data is loaded. Each message names the key, its value and what is allowed."""

import logging
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.config import flatten, matches
from lingtext.config.derived_blocks import is_paired
from lingtext.core.blocks import Block
from lingtext.core.errors import UserError, naming
from lingtext.core.names import LONGEST_NAME, check_file_name, some_of
from lingtext.core.settings import DEFAULTS, Settings, Task
from lingtext.data.sources import Source
from lingtext.evaluation.metrics import METRICS
from lingtext.extraction.preflight import row_sources
from lingtext.extraction.store import Store
from lingtext.features.pipeline import Pipeline
from lingtext.heads import MatrixHead, NetworkHead, heads_of
from lingtext.heads.prototypes import Prototypes
from lingtext.heads.stack import Stack
from lingtext.inference.loading import run_of
from lingtext.workflow.claiming import saved_settings

log = logging.getLogger(__name__)

# A test of one setting's value, and the words for what it allows.
Rule = tuple[Callable[[Any], object], str]


def _one_of(*choices: str) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(choices)}"


def _at_least(least: int) -> Rule:
    return (lambda value: least <= value < math.inf), f"at least {least}"


_SPLITS = ("train", "dev", "test", "predict", "pretrain", "folds")
_COUNTS = (
    *("data.shard_rows", "text.skip_window", "text.sentencepiece_size", "model.filters"),
    *("train.batch_size", "train.max_epochs", "train.steps_per_call", "hosts.count", "sweep.seeds", "pretrain.epochs"),
    *(f"limits.{key}" for key in DEFAULTS["limits"]),
    *("vectors.size", "vectors.window", "vectors.min_count", "vectors.epochs"),
)
_POSITIVE = (
    *("distil.weight", "distil.temperature", "model.initial_filter_scale", "train.learning_rate"),
    "train.adagrad_epsilon",
)
_SHARES = ("data.dev_share", "data.test_share", "model.dropout")
_WEIGHTS = re.compile(r"none|auto|balanced|([^=]+=\d*\.?\d+(,|$))+")
# A number that has no rule here must be at least 0.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_COUNTS, _at_least(1)),
    **dict.fromkeys(_POSITIVE, (lambda value: 0 < value < math.inf, "above 0")),
    **dict.fromkeys(_SHARES, (lambda share: 0 <= share < 1, "at least 0 and below 1")),
    "seed": (lambda seed: 0 <= seed < 2**31, "from 0 to 2^31 - 1"),
    "data.train": (bool, "a file or a corpus's split"),
    "data.text": (bool, "one or more columns"),
    "data.pair": (
        lambda pair: len(pair) == len(set(pair)) in (0, 2),
        "two different columns, as in --pair=first,second",
    ),
    "data.chunk": (lambda words: words == 0 or words >= 10, "a number of words from 10, or 0 for whole texts"),
    "data.folds": (lambda folds: folds == 0 or folds >= 2, "0, or at least 2"),
    "vectors.source": (
        lambda name: name in ("random", "skipgram") or name.startswith("encoder:") or os.path.isfile(name),
        "random, skipgram, encoder:MODEL or a file",
    ),
    "model.widths": (
        lambda sizes: min(sizes, default=0) > 0 and len(set(sizes)) == len(sizes),
        "distinct and positive",
    ),
    "model.word_scaling": _one_of("none", "maxabs", "rms"),
    "model.sentence_scaling": _one_of("none", "maxabs", "rms", "standard"),
    "model.sparse_scaling": _one_of("none", "maxabs", "rms"),
    "train.optimizer": _one_of("adagrad", "adam", "sgd"),
    "train.class_weights": (_WEIGHTS.fullmatch, "none, auto, balanced, or as in spam=3,ham=1"),
    "train.window_mb": (lambda size: size > 0, "above 0"),
    "train.precision": (lambda share: 0 <= share < 1, "a share from 0 to below 1, such as 0.95"),
    "train.dtype": _one_of("float32", "bfloat16"),
    "train.feed": _one_of("direct", "tfdata", "resident"),
    "distil.dtype": (lambda dtype: dtype in ("", "float32", "bfloat16"), "float32, bfloat16 or blank"),
}
# The settings that may hold the name of a file.
_PATHS = (
    *("start_from", "distil.teacher", "text.sentencepiece_model", "heads.*.joblib"),
    *(f"features.*.{key}" for key in ("lexicons", "emoticons", "tagger", "arpa", "source", "load", "model")),
)
# The settings that shape a model's weights, and so cannot change under `start_from`.
_SHAPING = (
    *("task", "text.*", "features.*", "vectors.size", "model.*"),
    *("heads.*.head", "heads.*.hidden", "heads.*.blocks", "heads.*.costs"),
)


def check(settings: Settings) -> None:
    """Raises a UserError for the first setting that cannot work, or the first source that does not exist."""
    _check_values(settings)
    _check_names(settings)
    _check_combinations(settings)
    _check_blocks(settings)
    for source in [*row_sources(settings), *map(Source, () if settings.start_from else settings.vectors.texts)]:
        source.check_exists()


def _check_values(settings: Settings) -> None:
    rules = _RULES | {"train.metric": _one_of("auto", *METRICS[settings.task])}
    for key, value in flatten(settings.to_dict()).items():
        group, option = key.partition(".")[0], key.rpartition(".")[2]
        is_number = type(value) is int or (type(value) is float and group != "features")
        if group == "heads" and option == "optimizer" and value:
            rules[key] = rules["train.optimizer"]
        elif is_number and not key.startswith("sweep.over."):
            rules.setdefault(key, _at_least(-1 if option in ("layer", "rank") else 0))
        if key in rules and not rules[key][0](value):
            raise UserError(f"{key} is {value!r:.200}, but must be {rules[key][1]}.")


def _check_names(settings: Settings) -> None:
    """Checks every name that a file will get, so that none fails after training."""
    for group, names in (("features", settings.features), ("heads", settings.heads)):
        for name in names:
            check_file_name(group, name, LONGEST_NAME)
    for name, given in settings.data.more_tests.items():
        check_file_name("data.more_tests", name, LONGEST_NAME)
        if not name.isidentifier() or name in _SPLITS or not isinstance(given, str):
            raise UserError(f"data.more_tests.{name} must name a source, under a plain word that no other split has.")
    for key, value in flatten(settings.to_dict()).items():
        if matches(key, _PATHS):
            for path in value if isinstance(value, tuple) else [value]:
                check_file_name(key, str(path))


def _check_combinations(settings: Settings) -> None:
    if not 0 <= settings.data.fold <= settings.data.folds or (settings.data.group and settings.data.date):
        raise UserError("data.fold must be from 0 to data.folds, and only one of data.group and data.date can be set.")
    if settings.task != Task.CLASSIFICATION and settings.train.class_weights not in ("none", "auto"):
        raise UserError(f"train.class_weights is for classification. In {settings.task}, weigh rows with data.weight.")
    if settings.data.chunk and (settings.data.pair or settings.distil.teacher):
        raise UserError("--chunk goes with neither --pair nor a teacher, which both need whole texts.")
    if settings.data.none_label and settings.task != Task.CLASSIFICATION:
        instead = "may get no label anyway" if settings.task == Task.MULTILABEL else "gets a value"
        raise UserError(f"--none_label is for classification. In the task {settings.task}, a text {instead}.")
    has_dev = settings.data.dev or settings.data.dev_share or settings.data.split or settings.start_from
    if settings.data.none_label and not (
        has_dev or all(isinstance(head, Stack) for head in heads_of(settings).values())
    ):
        raise UserError("--none_label needs held-out rows, to see how sure the model is of texts in scope. Give --dev.")
    if settings.data.none_label != settings.data.none_label.strip():
        raise UserError(f"--none_label is {settings.data.none_label!r}, but a label has no space at either end.")
    if settings.task == Task.REGRESSION and settings.train.precision:
        raise UserError("train.precision is for labels, and a regression model gives values.")
    if settings.data.label in settings.data.text:
        raise UserError(f"The column {settings.data.label!r} cannot be both the text and the label.")
    if not 0 <= settings.hosts.index < settings.hosts.count:
        raise UserError(f"hosts.index is {settings.hosts.index}, but must be from 0 to {settings.hosts.count - 1}.")
    if settings.hosts.count > 1 and not re.fullmatch(r".+:\d+", settings.hosts.coordinator):
        raise UserError("With several hosts, hosts.coordinator must be HOST:PORT on the first of them.")
    if bool(settings.distil.teacher) != bool(settings.distil.texts):
        raise UserError("Distillation needs both distil.teacher and distil.texts, the unlabelled text for it to label.")
    compares = any(map(is_paired, settings.features.values()))
    whose = f"The model in {settings.start_from}" if settings.start_from else "This config"
    if compares and not settings.data.pair:
        raise UserError(f"{whose} compares two texts. Name their columns with --pair=COL,COL.")
    if settings.data.pair and not compares:
        raise UserError(f"{whose} does not compare two texts, so it does not go with --pair.")
    if settings.start_from:
        _check_start(settings)
    for group in (*settings.train.rates, *settings.train.freeze):
        if group not in (groups := (*settings.features, "convolution", "layers")):
            raise UserError(f"train.rates or train.freeze names {group!r}, but the groups are {', '.join(groups)}.")


def _check_blocks(settings: Settings) -> None:
    blocks = expected_blocks(Pipeline(settings.text, settings.features))
    kinds = {block.name: block.kind for block in blocks}
    _check_heads(settings, blocks)
    for name, options in settings.model.blocks.items():
        _check_is_block(f"model.blocks.{name}", name, settings)
        if (options.embedding and kinds[name] != "sparse") or (options.layer and kinds[name] == "token"):
            raise UserError(f"model.blocks.{name}: only sparse blocks have an embedding, and token blocks no layer.")


def expected_blocks(pipeline: Pipeline) -> list[Block]:
    """Describes the blocks before extraction. A token block is listed twice, since it may hold ids or values."""
    blocks = [Block(name, extractor.kind, 0) for name, extractor in pipeline.extractors.items()]
    return [Block(block.name, "ids", 0) for block in blocks if block.kind == "token"] + blocks


def check_against_store(settings: Settings, store: Store) -> None:
    """Makes the checks that need the extracted data, and warns about labels that look wrong."""
    _check_heads(settings, store.blocks)
    networks = [head for head in heads_of(settings).values() if isinstance(head, NetworkHead)]
    for block in (block for head in networks for block in head.blocks_among(store.blocks, settings.model)):
        if block.kind in ("dense", "sparse") and not block.width:
            raise UserError(f"features.{block.name} has no columns, so a Flax head cannot read it. Check its options.")
    if settings.train.metric == "f1_pos_neg" and not {"positive", "negative"} <= set(map(str.lower, store.labels)):
        raise UserError("train.metric is f1_pos_neg, which needs the labels positive and negative. Try macro_f1.")
    for size in (table.shape[1] for table in store.tables.values() if isinstance(table, np.ndarray)):
        if size != settings.vectors.size:
            raise UserError(f"vectors.size is {settings.vectors.size}, but {settings.vectors.source} has {size}.")
    # After start_from, the survey also lists old labels that no new row has. They are not counted.
    classes = [name for name, count in store.survey["classes"].items() if count and settings.task != Task.MULTILABEL]
    are_named = any(isinstance(head, Prototypes) for head in heads_of(settings).values())
    if len(classes) > max(30, len(store.splits["train"].labels) * 0.8) and not are_named:
        raise UserError("Nearly every row has a label of its own. Is --label an id, or a number for --task=regression?")
    if len(classes) > 20 and all(re.fullmatch(r"-?\d*\.?\d+", name) for name in classes) and "." in "".join(classes):
        log.warning("The labels are numbers with decimals, each taken as a class. Did you mean --task=regression?")
    for split in store.splits:
        if split != "predict" and (unseen := store.unseen[split]):
            name = f"Fold {settings.data.fold}" if settings.data.fold and split == "test" else split
            log.warning("%s has labels that train lacks, whose rows count as errors: %s", name, some_of(unseen, 10))


def _check_start(settings: Settings) -> None:
    if settings.pretrain.data:
        raise UserError("pretrain.data is for a model that starts afresh, and does not go with start_from.")
    old = saved_settings(run_of(Path(settings.start_from)))
    before, now = flatten(old.to_dict()), flatten(settings.to_dict())
    for key in [*now, *(key for key in before if not key.startswith("heads."))]:
        new, kept = now.get(key), before.get(key)
        if new != kept and key != "model.dropout" and matches(key, _SHAPING):
            raise UserError(f"{key} is {new!r}, but must stay {kept!r} as in {settings.start_from}.")


def _check_heads(settings: Settings, blocks: list[Block]) -> None:
    for name, head in heads_of(settings).items():
        with naming(f"heads.{name}" if settings.heads else ""):
            head.check()
            if settings.task not in head.tasks:
                raise UserError(f"it is for {' and '.join(head.tasks)}, but task is {settings.task}.")
            if isinstance(head, MatrixHead):
                if settings.hosts.count > 1:
                    raise UserError("only Flax heads train across hosts.")
                if settings.pretrain.data:
                    raise UserError("only Flax heads can be pretrained. Try --config=fast.")
                if tuned := [block.name for block in blocks if block.kind == "pieces" and block.name in head.blocks]:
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
            has_dev = settings.data.dev or settings.data.dev_share
            if isinstance(head, NetworkHead) and len(head.candidates) > 1 and not has_dev:
                raise UserError("it chooses among its settings on dev, and there is no dev set. Give it one setting.")


def _check_is_block(key: str, name: str, settings: Settings) -> None:
    if name not in settings.features:
        raise UserError(f"{key} names {name!r}, but the blocks in features are {', '.join(settings.features)}.")

"""Warns of what does not stop a run but could mislead its user: settings that do nothing, and scores that flatter."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from lingtext.config import flatten, matches
from lingtext.core.errors import notice
from lingtext.core.names import some_of
from lingtext.core.settings import BLOCK_SETTINGS, Settings, Task
from lingtext.evaluation.results import RunResults
from lingtext.features.pipeline import Pipeline
from lingtext.heads import NetworkHead, heads_of
from lingtext.heads.head import TRAIN_OVERRIDES
from lingtext.inference.loading import run_of
from lingtext.text.needs import NeedKind
from lingtext.workflow.checks import expected_blocks
from lingtext.workflow.claiming import saved_settings

log = logging.getLogger(__name__)

_FOR_CONVOLUTION = ("model.widths", "model.filters", "model.initial_filter_scale", "model.dropout")
_FOR_FLAX = (
    *(f"train.{key}" for key in (*TRAIN_OVERRIDES, "rates.*", "freeze*", "adagrad_epsilon", "l2", "min_steps")),
    *(f"train.{key}" for key in ("max_examples", "patience", "feed", "steps_per_call", "devices", "dtype")),
    *(f"model.blocks.*.{key}" for key in ("l2_factor", "layer", "embedding")),
    *("train.window_mb", "train.save_minutes", "log.profile", *_FOR_CONVOLUTION),
)


def warn_of_ignored_settings(settings: Settings) -> None:
    """Names each setting that has been changed, or that a sweep varies, and that no head of this run reads."""
    start = saved_settings(run_of(Path(settings.start_from))) if settings.start_from else Settings()
    usual = flatten(dict.fromkeys(settings.model.blocks, BLOCK_SETTINGS), "model.blocks.")
    usual |= {f"heads.{name}.dropout": getattr(type(head), "dropout", 0) for name, head in heads_of(settings).items()}
    usual |= flatten(start.to_dict())
    values = flatten(settings.to_dict())
    changed = {key.removeprefix("sweep.over.") for key in values if values[key] != usual.get(key)}
    for patterns, reason in _ignored(settings):
        if keys := sorted(key for key in changed if matches(key, patterns)):
            notice(f"{some_of(keys, 10)} {'has' if len(keys) == 1 else 'have'} no effect, since {reason}.")
            changed -= set(keys)


def _ignored(settings: Settings) -> Iterator[tuple[Sequence[str], str]]:
    """Yields patterns of the keys that this run does not read, each group with the reason."""
    heads, pipeline = heads_of(settings), Pipeline(settings.text, settings.features)
    networks = {name: head for name, head in heads.items() if isinstance(head, NetworkHead)}
    read = {name: head.blocks_among(expected_blocks(pipeline), settings.model) for name, head in heads.items()}
    convolved = {block.name for name in networks for block in read[name] if block.kind in ("ids", "token")}

    if not networks:
        yield _FOR_FLAX, f"this run has no Flax head, only {some_of(list(heads))}"
    if not convolved:
        yield _FOR_CONVOLUTION, "there is no convolution, which takes a Flax head and a token block"
    for key in TRAIN_OVERRIDES:
        if all(getattr(head, key) for head in networks.values()):
            yield [f"train.{key}"], f"every Flax head has its own {key}, under heads.NAME"
    if all(head.training(settings.train).optimizer != "adagrad" for head in networks.values()):
        yield ["train.adagrad_epsilon"], "no head is trained with AdaGrad"
    yield [f"heads.{name}.dropout" for name in networks if not any(networks[name].hidden)], "there is no hidden layer"
    for kind, key in {"token": "word_scaling", "dense": "sentence_scaling", "sparse": "sparse_scaling"}.items():
        if not any(block.kind == kind for blocks in read.values() for block in blocks):
            yield [f"model.{key}"], f"no head reads a {kind} block"
    # A matrix head counts the ids of a token block, and does not look up their vectors.
    others = [name for name, extractor in pipeline.extractors.items() if extractor.kind != "token"]
    if not convolved and not any(need.kind == NeedKind.VECTORS for name in others for need in pipeline.needs_of[name]):
        yield ["vectors.*"], "no head or block uses word vectors"
    if settings.task == Task.REGRESSION:
        yield ["train.tune_offsets"], "regression has no classes"


def warn_about_scores(settings: Settings, results: RunResults) -> None:
    """Says where a finished run's scores mean less than they seem to, or show that it has learnt nothing."""
    for split, data in results["data"].items():
        if seen := data.get("seen"):
            affected = "and any confidences that dev has calibrated " if split == "dev" else ""
            groups = ", or are in a group with one" if settings.data.group else ""
            log.warning(
                f"{seen:,} of the {data['rows']:,} texts of {split} are ones that {settings.start_from} was trained or "
                f"selected on{groups}, so the scores on {split} {affected}may be too high."
            )
    if not (dev := results["splits"].get("dev")):
        return
    if settings.start_from and "seen" not in results["data"]["dev"]:
        log.warning(
            f"{settings.start_from} keeps no record of its training texts. If dev has some of them, the scores on dev "
            "and any confidences that it has calibrated are too high. Start from a work folder, or give --dev a file "
            "of new texts."
        )
    if settings.task == Task.REGRESSION:
        return
    in_train = {
        label: rows for label, rows in results["check"]["classes"].items() if rows or label != settings.data.none_label
    }
    in_dev = {label: scores["examples"] for label, scores in dev["classes"].items() if scores["examples"]}
    if settings.start_from and (covered := len(in_dev.keys() & in_train)) < len(in_train):
        log.warning(f"Dev has {covered} of the model's {len(in_train)} labels, so its scores say nothing of the rest.")
    elif settings.task == Task.CLASSIFICATION and len(in_dev) > 1:
        majority = max(in_train, key=in_train.__getitem__)
        if (dev["accuracy"] or 0) <= in_dev.get(majority, 0) / dev["examples"]:
            log.warning("On dev, this model is no more accurate than always giving the majority class.")

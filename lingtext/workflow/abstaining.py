"""`train.precision`: gives each trained head the lowest threshold at which that share of its answers is right."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from lingtext.core import hosts
from lingtext.core.errors import UserError, naming
from lingtext.core.model_files import read_description, write_description
from lingtext.core.settings import Settings
from lingtext.evaluation import thresholds
from lingtext.evaluation.results import HeadResults
from lingtext.evaluation.scored import ScoredSplit
from lingtext.extraction.dataset import Dataset
from lingtext.workdir.folder import FOLDS, Workdir
from lingtext.workflow.folds import Train, calibration_of, can_cross_validate, folds_needed, pooled, train_folds

log = logging.getLogger(__name__)

# With fewer dev rows than this, folds are trained until they have scored twice as many.
_ENOUGH_ROWS = 1000


def add_thresholds(
    settings: Settings,
    by_head: dict[str, HeadResults],
    data: Dataset,
    folder: Workdir,
    train: Train,
) -> None:
    """Saves each head's threshold, and adds to its results. Without `train.precision`, it removes any earlier one."""
    heads = [name for name in by_head if folder.head(name).model.exists()]
    for name in heads:
        _set_threshold(folder.head(name).model, None)
    if not (wanted := settings.train.precision):
        return
    origin, held_out = _held_out(settings, {name: by_head[name] for name in heads}, data, folder, train)
    for name, scored in held_out.items():
        candidates, bounds = thresholds.precision_bounds(scored)
        if bounds.max() < wanted:
            log.warning(
                f"No threshold shows a precision of {wanted:g} on the {len(scored.gold):,} held-out rows, so the head "
                f"{name} will give no labels. The most that they show is {np.floor(1000 * bounds.max()) / 1000:g}. Run "
                "this again with a lower --precision, which keeps the trained model, or label more rows."
            )
        threshold = float(candidates[bounds >= wanted].min(initial=1.0))
        _set_threshold(folder.head(name).model, threshold)
        scores = thresholds.score_at(threshold, scored)
        by_head[name]["threshold"] = {**scores, "wanted": wanted, "chosen_on": origin, "examples": len(scored.gold)}
        for split, split_scores in by_head[name]["splits"].items():
            split_scores["at_threshold"] = thresholds.score_at(threshold, folder.scored(name, split, split_scores))


def _set_threshold(model: Path, threshold: float | None) -> None:
    if (saved := read_description(model))["decision"]["threshold"] != threshold:
        write_description(model, saved | {"decision": saved["decision"] | {"threshold": threshold}})


def _held_out(
    settings: Settings,
    by_head: dict[str, HeadResults],
    data: Dataset,
    folder: Workdir,
    train: Train,
) -> tuple[str, dict[str, ScoredSplit]]:
    """Returns where the held-out rows come from, and each head's outputs for them."""
    devs = {name: results["splits"]["dev"] for name, results in by_head.items() if "dev" in results["splits"]}
    dev_rows = max((scores["examples"] for scores in devs.values()), default=0)
    pooled_folds = {name: results["splits"][FOLDS] for name, results in by_head.items() if FOLDS in results["splits"]}
    may_fold = bool(pooled_folds) or (can_cross_validate(settings) and hosts.count == 1 and not settings.data.fold)
    # A dev set that the user has picked may differ from train on purpose, so folds of train cannot stand in for it.
    is_picked = settings.data.dev or settings.data.date or settings.data.split
    if dev_rows and (dev_rows >= _ENOUGH_ROWS or is_picked or not may_fold):
        return "dev", {name: folder.scored(name, "dev", scores) for name, scores in devs.items()}
    if not may_fold:
        raise UserError("train.precision needs held-out rows, and this run has no dev set. Name one with --dev.")
    if pooled_folds:
        return FOLDS, {name: folder.scored(name, FOLDS, scores) for name, scores in pooled_folds.items()}
    log.info("Dev is too small to choose a threshold on, so it is chosen by cross-validation.")
    with tempfile.TemporaryDirectory() as scratch, naming("Choosing a threshold for train.precision"):
        count = folds_needed(2 * _ENOUGH_ROWS, len(data.gold("train")) + dev_rows)
        folds = train_folds(settings, count, Path(scratch), train)
        return FOLDS, {
            name: pooled(folds, [fold.scored(name, calibration_of(folder, name), data.labels) for fold in folds])
            for name in by_head
        }

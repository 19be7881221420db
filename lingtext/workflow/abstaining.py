"""`train.precision`: gives each trained head the lowest threshold at which that share of its answers is right."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.evaluation import thresholds
from lingtext.evaluation.results import HeadResults
from lingtext.extraction.dataset import Dataset
from lingtext.inference.workdir import Workdir
from lingtext.training import hosts
from lingtext.workflow.folds import Folds, Train, calibration_of, can_cross_validate

log = logging.getLogger(__name__)

# With fewer dev rows than this, folds are trained until they have scored twice as many.
_ENOUGH_ROWS = 1000


def add_thresholds(
    settings: Settings, by_head: dict[str, HeadResults], data: Dataset, folder: Workdir, train: Train
) -> None:
    """Saves each head's threshold, and adds to its results. Without `train.precision`, it removes any earlier one."""
    heads = [name for name in by_head if folder.head(name).model.exists()]
    for name in heads:
        (folder.head(name).model / thresholds.FILE).unlink(missing_ok=True)
    if not (wanted := settings.train.precision):
        return
    origin, gold, logits = _held_out(settings, heads, data, folder, train)
    for name in heads:
        candidates, bounds = thresholds.precision_bounds(gold, logits[name], settings.task)
        if bounds.max() < wanted:
            log.warning(
                f"No threshold shows a precision of {wanted:g} on the {len(gold):,} held-out rows, so the head {name} "
                f"will give no labels. The most that they show is {np.floor(1000 * bounds.max()) / 1000:g}. Run this "
                "again with a lower --precision, which keeps the trained model, or label more rows."
            )
        threshold = float(candidates[bounds >= wanted].min(initial=1.0))
        thresholds.save_threshold(folder.head(name).model, threshold)
        scores = thresholds.score_at(threshold, gold, logits[name], settings.task)
        by_head[name]["threshold"] = {**scores, "wanted": wanted, "chosen_on": origin, "examples": len(gold)}
        for split, split_scores in by_head[name]["splits"].items():
            outputs = np.load(folder.head(name).predictions / f"{split}.npy")
            split_scores["at_threshold"] = thresholds.score_at(
                threshold, data.splits[split].labels, outputs, settings.task
            )


def _held_out(
    settings: Settings, heads: list[str], data: Dataset, folder: Workdir, train: Train
) -> tuple[str, np.ndarray, dict[str, np.ndarray]]:
    """Returns where the held-out rows come from, their gold labels, and each head's logits for them."""
    dev, may_fold = data.splits.get("dev"), can_cross_validate(settings) and hosts.count == 1
    # A dev set that the user has picked may differ from train on purpose, so folds of train cannot stand in for it.
    is_picked = settings.data.dev or settings.data.date or settings.data.split
    if dev and (len(dev.labels) >= _ENOUGH_ROWS or is_picked or not may_fold):
        return "dev", dev.labels, {name: np.load(folder.head(name).predictions / "dev.npy") for name in heads}
    if not may_fold:
        raise UserError("train.precision needs held-out rows, and this run has no dev set. Name one with --dev.")
    log.info("Dev is too small to choose a threshold on, so it is chosen by cross-validation.")
    with tempfile.TemporaryDirectory() as scratch:
        folds = Folds.of_training_rows(settings, Path(scratch), data.labels)
        runs = list(folds.trained(settings, train, folds.needed_for(2 * _ENOUGH_ROWS)))
        logits = {name: np.vstack([run.outputs(name, calibration_of(folder, name)) for run in runs]) for name in heads}
    return "folds", folds.gold[np.concatenate([run.rows for run in runs])], logits

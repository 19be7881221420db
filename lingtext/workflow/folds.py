"""Cross-validation: each labelled row is scored by a whole run, features and all, that never saw it.

`data.folds` reports these scores, and `audit` judges labels by them. `train.precision` and `auto` use them in place of
a dev set that is too small.
"""

import contextlib
import dataclasses
import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from lingtext.config import settings_of
from lingtext.core.model_files import read_description
from lingtext.core.settings import Settings, Task, Tree
from lingtext.data.drawing import TEST
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import loosely
from lingtext.evaluation.results import RunResults
from lingtext.evaluation.scored import ScoredSplit
from lingtext.heads import MatrixHead, heads_of
from lingtext.workdir.folder import Workdir, read_record

log = logging.getLogger(__name__)

COUNT = 5  # the number of folds where the user has named none


class Train(Protocol):
    """`workflow.run.run`, which this module cannot import, since a run uses it."""

    def __call__(
        self, config: Settings, workdir: Path, store_folder: Path | None = None, *, always_relearn: bool = False
    ) -> RunResults: ...


def can_cross_validate(settings: Settings) -> bool:
    """Returns false if the model also learns from elsewhere, which may hold a fold's rows and is slow to repeat."""
    return not (settings.start_from or settings.distil.teacher or settings.pretrain.data)


def folds_needed(wanted: int, rows: int) -> int:
    """Returns how many of COUNT folds of so many `rows` it takes to score the `wanted` number, or else COUNT."""
    return min(COUNT, math.ceil(COUNT * wanted / rows))


@dataclasses.dataclass
class Fold:
    """One finished run, whose test set is a fold."""

    workdir: Workdir
    settings: Settings
    results: RunResults
    rows: np.ndarray  # the positions of its test rows among the labelled rows of data.train

    def scored(self, head: str, calibration: Calibration | None = None, labels: Sequence[str] = ()) -> ScoredSplit:
        """Returns a head's outputs for `rows`.

        A matrix head's raw outputs have much the same scale in every fold, whereas a temperature that was fitted on a
        few dev rows is noisy. So a `calibration` that is given, for these `labels`, takes the place of the fold's own.
        A network's scale depends on its best epoch, so it always keeps its own.
        """
        scored = self.workdir.scored(head, "test", self.results["heads"][head]["splits"]["test"])
        found = heads_of(self.settings)[head]
        is_replaced = isinstance(found, MatrixHead) and found.can_be_saved and scored.task != Task.REGRESSION
        if not (calibration and is_replaced):
            return scored
        own, positions = calibration_of(self.workdir, head), {label: i for i, label in enumerate(labels)}
        places = [positions.get(label, -1) for label in scored.labels[: scored.outputs.shape[1]]]
        shift, offsets = (
            np.append(np.broadcast_to(values, len(labels)), 0).astype(np.float32)[places]
            for values in (calibration.shift, calibration.offsets)
        )
        raw = (scored.outputs - np.array(own.shift, np.float32)) / np.float32(own.scale)
        return dataclasses.replace(scored, outputs=raw * np.float32(calibration.scale) + shift, offsets=offsets)


def calibration_of(workdir: Workdir, head: str) -> Calibration:
    saved = read_description(workdir.head(head).model)
    return Calibration(**saved["calibration"], offsets=saved["decision"]["offsets"])


def train_fold(settings: Settings, number: int, folder: Path, train: Train, is_kept: bool = False) -> Fold:
    """Trains one fold, counted from 1, in a subfolder of `folder`.

    A fold that `is_kept` is the user's: it resumes, keeps its features in the cache, and learns from all its rows.
    Any other starts afresh, and is trained as the settings would train a model.
    """
    changes: Tree = {"data.folds": settings.data.folds or COUNT, "data.fold": number, "train.precision": 0.0}
    changes |= {"data.test": "", "data.more_tests": {}, "data.predict": "", "log.report": False}
    changes |= {f"heads.{name}.joblib": "" for name, options in settings.heads.items() if "joblib" in options}
    heads = heads_of(settings).values()
    is_tuned = settings.train.tune_offsets or settings.start_from or settings.data.none_label
    if not is_tuned and all(isinstance(head, MatrixHead) and not head.needs_dev for head in heads):
        changes["data.dev_share"] = 0.0
    of_fold = settings_of(settings, changes | {"log.tensorboard": False}, import_plugins=False)
    workdir, store = Workdir(folder / str(number)), None if is_kept else folder / "store"
    if store:
        shutil.rmtree(workdir.path, ignore_errors=True)
        shutil.rmtree(store, ignore_errors=True)
    with warnings_only():
        results = train(of_fold, workdir.path, store, always_relearn=is_kept)
    return Fold(workdir, of_fold, results, np.flatnonzero(read_record(workdir.parts) == TEST))


def train_folds(settings: Settings, count: int, folder: Path, train: Train, is_kept: bool = False) -> list[Fold]:
    """Trains the first `count` folds."""
    folds = []
    for number in range(1, count + 1):
        log.info("Fold %d of %d.", number, count)
        folds.append(train_fold(settings, number, folder, train, is_kept))
    return folds


def pooled(folds: Sequence[Fold], parts: Sequence[ScoredSplit], labels: Sequence[str] = ()) -> ScoredSplit:
    """Joins what was scored in each fold, in the order of the rows in data.train."""
    return pooled_rows(folds[0].settings, [fold.rows for fold in folds], parts, labels)


def pooled_rows(
    settings: Settings, rows: Sequence[np.ndarray], parts: Sequence[ScoredSplit], labels: Sequence[str] = ()
) -> ScoredSplit:
    """Does `pooled`, given the positions of each fold's rows.

    Each fold names a class by the spelling that is commonest in its own rows, so they are all given one spelling: that
    in `labels`, or else the first fold's.
    """
    key = loosely if settings.data.merge_labels else str
    names = {key(label): label for each in reversed([labels, *(part.labels for part in parts)]) for label in each}
    renamed = [dataclasses.replace(part, labels=[names[key(label)] for label in part.labels]) for part in parts]
    return ScoredSplit.pooled(renamed, np.argsort(np.concatenate(rows)), labels)


@contextlib.contextmanager
def warnings_only() -> Iterator[None]:
    """Keeps a run within a run from describing its rows, its folder and its epochs."""
    logger = logging.getLogger("lingtext")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)

"""Out-of-fold predictions: each labelled row is scored by a whole run, features and all, that never saw it.

`audit` judges labels by them. `train.precision` and `auto` use them in place of a dev set that is too small.
"""

import contextlib
import dataclasses
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lingtext.config import settings_of
from lingtext.core.errors import UserError
from lingtext.core.settings import DataSettings, Settings, Task
from lingtext.core.storage import load_state
from lingtext.data.splits import read_splits
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import Labels
from lingtext.evaluation.results import RunResults
from lingtext.features.pipeline import Pipeline
from lingtext.heads import MatrixHead, heads_of
from lingtext.inference.workdir import Workdir

log = logging.getLogger(__name__)

COUNT = 5
# `train_and_evaluate`, which this module cannot import, since a run uses it.
Train = Callable[[Settings, Path, Path], RunResults]

# The columns that the folds' file has besides the user's own, whose names they must not take.
_TEXT, _LABEL, _ROW = "lingtext_text", "lingtext_label", "lingtext_row"
_NEVER = -30.0  # the logit of a label that a fold's training rows lack


def can_cross_validate(settings: Settings) -> bool:
    """Returns false if the model also learns from elsewhere, which may hold a fold's rows and is slow to repeat."""
    return not (settings.start_from or settings.distil.teacher or settings.pretrain.data)


def extra_columns(settings: Settings) -> list[str]:
    """Returns the columns that folds need besides the text and the label. Any weights come last."""
    read = Pipeline(settings.text, settings.features).data_columns
    return [*read, *filter(None, [settings.data.group, settings.data.weight])]


@dataclasses.dataclass
class Fold:
    """One finished run, and the rows that were held out of it."""

    rows: np.ndarray  # positions among all the rows
    workdir: Workdir
    settings: Settings
    best_head: str
    labels: Sequence[str]  # the columns of `outputs`, which are the same for every fold

    def outputs(self, head: str, calibration: Calibration | None = None) -> np.ndarray:
        """Returns a head's logits for `rows`, [rows, labels], or its values [rows, 1].

        A matrix head's raw outputs have much the same scale in every fold, whereas a temperature that was fitted on a
        few dev rows is noisy. So a `calibration` that is given takes the place of the fold's own. A network's scale
        depends on its best epoch, so it always keeps its own.
        """
        outputs = np.load(self.workdir.head(head).predictions / "test.npy")
        if self.settings.task == Task.REGRESSION:
            return outputs
        replaces = isinstance(found := heads_of(self.settings)[head], MatrixHead) and found.can_be_saved
        if calibration and replaces:
            own = calibration_of(self.workdir, head)
            outputs = (outputs - np.array(own.shift)) / own.scale
        places = {label: i for i, label in enumerate(self.workdir.saved()["labels"])}
        padded = np.pad(outputs, [(0, 0), (0, 1)], constant_values=_NEVER)
        aligned = padded[:, [places.get(label, -1) for label in self.labels]]
        return calibration(aligned) if calibration and replaces else aligned


def calibration_of(workdir: Workdir, head: str) -> Calibration:
    return Calibration(**load_state(workdir.head(head).model)["reading"])


class Folds:
    """Labelled rows, copied to a scratch folder and dealt to folds as `data.folds` deals them.

    So copies of a text, and the rows of a group, share a fold. A class with only one text is in no fold.

    Attributes:
        labels: The names of the classes, starting with any that were given as `known`.
        gold: Every row's label, as the metrics take it.
    """

    def __init__(self, settings: Settings, tables: Iterable[pa.Table], folder: Path, known: Sequence[str] = ()) -> None:
        """`tables` are as a `Source` gives them with `extra_columns`. If labels are `known`, only they are scored."""
        texts, cells, *extras = pa.concat_tables(tables).columns
        encoder = Labels(settings, settings.data.train)
        encoded = encoder.encode(cells.combine_chunks())
        self.labels = encoder.names(known)
        self._scored_labels = known or self.labels
        self.gold = encoder.renumber(encoded, self.labels)
        # Each label gets one spelling, so that all the folds name their classes alike.
        if settings.task == Task.CLASSIFICATION:
            cells = pa.array(self.labels).take(self.gold)
        elif settings.task == Task.MULTILABEL:
            names = np.array(self.labels)
            cells = pa.array([json.dumps(names[row > 0].tolist(), ensure_ascii=False) for row in self.gold])
        columns = {_TEXT: texts, _LABEL: cells, _ROW: np.arange(len(texts))}
        self._folder, path = folder, folder / "training rows.parquet"
        pq.write_table(pa.table(columns | dict(zip(extra_columns(settings), extras, strict=True))), path)

        kept = ("merge_labels", "weight", "group", "deduplicate", "dev_share", "split_seed", "shard_rows")
        data = {key: getattr(settings.data, key) for key in kept}
        self._data = DataSettings(train=str(path), text=(_TEXT,), label=_LABEL, folds=COUNT, **data)
        try:
            held_out = [read_splits(self._settings(settings, fold), [_ROW])["test"] for fold in range(COUNT)]
        except UserError:
            raise UserError(f"{settings.data.train} has too few rows or groups for {COUNT} folds.") from None
        self._rows = [pa.concat_tables(tables).column(2).cast(pa.int64()).to_numpy() for tables in held_out]

    @classmethod
    def of_training_rows(cls, settings: Settings, folder: Path, known: Sequence[str] = ()) -> Self:
        """Takes the rows of `data.train` that a run learns from or is tuned on, which leaves out any test rows."""
        columns = extra_columns(settings)
        splits = read_splits(settings, columns[:-1] if settings.data.weight else columns)
        names = ["train", "dev"] if "dev" in splits and not settings.data.dev else ["train"]
        return cls(settings, (table for name in names for table in splits[name]), folder, known)

    def needed_for(self, rows: int) -> int:
        """Returns how many folds it takes to score this many rows, or else the number of all the folds."""
        return min(COUNT, 1 + int(np.searchsorted(np.cumsum(list(map(len, self._rows))), rows)))

    def trained(self, settings: Settings, train: Train, count: int = COUNT) -> Iterator[Fold]:
        """Trains the first `count` folds with these settings."""
        for fold in range(count):
            log.info("Fold %d of %d.", fold + 1, count)
            yield self.train(fold, settings, train)

    def train(self, fold: int, settings: Settings, train: Train) -> Fold:
        """Trains one fold, counted from 0. Any earlier run of that fold is deleted."""
        of_fold, workdir = self._settings(settings, fold), Workdir(self._folder / f"fold {fold + 1}")
        for folder in (workdir.path, store := self._folder / "store"):
            shutil.rmtree(folder, ignore_errors=True)
        with _warnings_only():
            results = train(of_fold, workdir.path, store)
        return Fold(self._rows[fold], workdir, of_fold, results["head"], self._scored_labels)

    def _settings(self, settings: Settings, fold: int) -> Settings:
        changes = {"data.fold": fold + 1, "train.precision": 0.0, "log.report": False, "log.tensorboard": False}
        return settings_of(dataclasses.replace(settings, data=self._data), changes, import_plugins=False)


@contextlib.contextmanager
def _warnings_only() -> Iterator[None]:
    """Keeps a fold from describing its rows and its folder, which are scratch files that the user never sees."""
    logger = logging.getLogger("lingtext")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)

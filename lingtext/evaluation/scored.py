"""A model's outputs on held-out rows, beside the truth: what every score, interval and comparison is computed from."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import scipy

from lingtext.core.settings import Task
from lingtext.evaluation import resampling
from lingtext.evaluation.labels import position_of
from lingtext.evaluation.metrics import (
    RowMeans,
    Scores,
    answers_of,
    metrics_in,
    none_scores,
    range_of,
    ranking_scores,
    score_answers,
)
from lingtext.text.identity import RowKeys

_RESAMPLES = 400
# With fewer rows or groups than these, a score says next to nothing.
FEWEST_ROWS, FEWEST_GROUPS = 20, 5
NEVER = -1e4  # the logit of a label that a model lacks


class Kinship(NamedTuple):
    """How the rows of a held-out split are related, to each other and to the rows that the model learnt from."""

    units: np.ndarray  # uint64 [rows], equal within a group, or without groups for the copies of a row
    is_copy: np.ndarray  # bool [rows]: whether the model was trained or selected on a row that reads the same
    in_known_group: np.ndarray  # bool [rows]: whether it was trained or selected on a row of the same group
    has_groups: bool = False

    @classmethod
    def of(cls, keys: RowKeys, record: np.ndarray | None = None) -> Self:
        """Describes rows by their keys, and by the record of the model that scores them, if it keeps one."""
        record = keys.rows[:0] if record is None else record
        units = keys.rows if keys.groups is None else np.where(keys.groups == 0, keys.rows, keys.groups)
        return cls(units, keys.repeat(record), keys.share_a_group(record), keys.groups is not None)

    @classmethod
    def of_new_rows(cls, units: np.ndarray, has_groups: bool = False) -> Self:
        return cls(units, np.zeros(len(units), bool), np.zeros(len(units), bool), has_groups)


@dataclasses.dataclass
class ScoredSplit:
    """The outputs of one head on one split, with the gold labels.

    Attributes:
        task: The run's task.
        texts: A digest of the split's texts, which shows whether two runs were scored on the same rows.
        labels: The names of the classes. Empty in regression.
        gold: Class ids [rows], 0 or 1 [rows, labels] in the multilabel task, or values [rows] in regression.
        outputs: Calibrated logits [rows, classes], or values [rows, 1].
        offsets: What the decision rule adds to the logits, in any shape that broadcasts to theirs.
        kinship: The rows' groups and copies. Without it, they count as independent and new.
        none_label: The label for texts of no class, if the model has one.
    """

    task: Task
    texts: str
    labels: list[str]
    gold: np.ndarray
    outputs: np.ndarray
    offsets: np.ndarray | Sequence[float] = (0.0,)
    kinship: Kinship | None = None
    none_label: str = ""

    @classmethod
    def pooled(cls, parts: Sequence[ScoredSplit], order: np.ndarray, known: Sequence[str] = ()) -> Self:
        """Joins the rows of several folds, and puts them in `order`. The classes are all of theirs and the `known`."""
        labels = sorted({*known, *(label for part in parts for label in part.labels)})
        golds, outputs, offsets = zip(*(part._in_columns(labels) for part in parts), strict=True)  # noqa: SLF001
        gold, logits, added = (np.concatenate(arrays)[order] for arrays in (golds, outputs, offsets))
        kinships, kinship = [part.kinship for part in parts if part.kinship], None
        if len(kinships) == len(parts):
            *by_row, has_groups = zip(*kinships, strict=True)
            kinship = Kinship._make([*(np.concatenate(arrays)[order] for arrays in by_row), any(has_groups)])
        return cls(
            parts[0].task, "", labels, gold, logits, added if added.any() else (0.0,), kinship, parts[0].none_label
        )

    @cached_property
    def answers(self) -> np.ndarray:
        """What the model gives each row, in the form of `gold`."""
        return answers_of(self.outputs + np.asarray(self.offsets, np.float32), len(self.labels), self.task)

    @cached_property
    def _row_means(self) -> RowMeans:
        if self.task == Task.MULTILABEL:
            return ranking_scores(self.gold, self.outputs)
        return {} if self.none is None else none_scores(self.gold, self.answers, self.none)

    @cached_property
    def none(self) -> int | None:
        """The position of `none_label` in `labels`."""
        return position_of(self.none_label, self.labels)

    def at(self, threshold: float) -> Self:
        """Returns a copy in which a multilabel model gives the labels that reach this probability."""
        cutoff = np.nextafter(np.float32(scipy.special.logit(threshold)), np.float32(-np.inf))
        return dataclasses.replace(self, offsets=(-float(cutoff),))

    def probabilities(self) -> np.ndarray:
        """Returns float64 [rows, classes]."""
        logits = self.outputs.astype(np.float64)
        return scipy.special.expit(logits) if self.task == Task.MULTILABEL else scipy.special.softmax(logits, axis=1)

    def truth(self) -> list[str] | list[set[str]] | list[float]:
        """Returns each row's gold label by name, its set of labels in the multilabel task, or its value."""
        if self.task == Task.MULTILABEL:
            return [{self.labels[i] for i in np.flatnonzero(row)} for row in self.gold]
        return self.gold.tolist() if self.task == Task.REGRESSION else [self.labels[i] for i in self.gold]

    def scores(self, rows: np.ndarray | slice) -> Scores:
        """Scores some of the rows.

        Args:
            rows: Row numbers, which may repeat, or a slice.

        Returns:
            A dict of the task's metrics.
        """
        scores = score_answers(self.gold[rows], self.answers[rows], self.labels, self.task, self.none)
        for metric, values in self._row_means.items():
            counted = values[rows][np.isfinite(values[rows])]
            scores[metric] = float(counted.mean()) if len(counted) else None
        return scores

    def summary(self) -> Scores:
        """Returns the scores of all the rows with their 95% intervals, and those of the rows that are new."""
        scores = self.scores(slice(None))
        units, is_copy, in_known_group, has_groups = self.kinship or Kinship.of_new_rows(np.arange(len(self.gold)))
        if has_groups:
            scores["groups"] = len(np.unique(units))
        if self.none_label:
            scores["none_label"] = self.none_label
        scores["intervals"] = {}
        if scores.get("groups", FEWEST_GROUPS) >= FEWEST_GROUPS:
            (samples,), count = resampling.resampled([self.tally()], units, _RESAMPLES, np.random.default_rng(0))
            for metric in metrics_in([scores]) if count > 1 else ():
                if len(values := samples[metric][np.isfinite(samples[metric])]):
                    ends = resampling.interval(values, scores[metric] or 0, count)
                    scores["intervals"][metric] = np.clip(ends, *range_of(metric)).tolist()
        if is_copy.any():
            scores["copies"] = int(is_copy.sum())
            if not is_copy.all():
                scores["without_copies"] = metrics_of(self, np.flatnonzero(~is_copy))
        if in_known_group.any():
            scores["in_known_groups"] = int(in_known_group.sum())
            if (is_new := ~(in_known_group | is_copy)).any():
                scores["in_new_groups"] = metrics_of(self, np.flatnonzero(is_new))
        return scores

    def tally(self) -> resampling.Tally:
        """Returns the rows in the form that is resampled."""
        return resampling.Tally(self.gold, self.answers, self.labels, self.task, self._row_means, self.none)

    def _in_columns(self, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the gold labels, the outputs and the offsets, for a list of classes that includes these."""
        offsets = np.broadcast_to(np.asarray(self.offsets, np.float32), self.outputs.shape)
        if self.task == Task.REGRESSION:
            return self.gold, self.outputs, offsets
        positions = {label: i for i, label in enumerate(labels)}
        places = np.array([positions[label] for label in self.labels])

        def spread(values: np.ndarray, missing: float) -> np.ndarray:
            wide = np.full((len(values), len(labels)), missing, values.dtype)
            wide[:, places[: values.shape[1]]] = values
            return wide

        gold = spread(self.gold, 0) if self.task == Task.MULTILABEL else places[self.gold]
        return gold, spread(self.outputs, NEVER), spread(offsets, 0)


def metrics_of(scored: ScoredSplit, rows: np.ndarray) -> Scores:
    """Returns the scores of the rows with these numbers, without tables such as the scores of each class."""
    return cast(Scores, {key: value for key, value in scored.scores(rows).items() if not isinstance(value, dict)})


def too_few(scores: Scores) -> str:
    """Returns the size of a split that is too small to judge a model by, as in "3 rows", or else an empty string."""
    for count, fewest, noun in (
        (scores["examples"], FEWEST_ROWS, "row"),
        (scores.get("groups", FEWEST_GROUPS), FEWEST_GROUPS, "group"),
    ):
        if count < fewest:
            return f"{count} {noun}{'s' * (count != 1)}"
    return ""

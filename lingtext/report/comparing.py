"""Tests whether one model is better than another, by a paired bootstrap over the rows that both were scored on."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Task
from lingtext.core.storage import read_json
from lingtext.evaluation.metrics import METRICS, Scores, score, score_outputs
from lingtext.evaluation.results import RunResults
from lingtext.inference.workdir import Workdir

_RESAMPLES = 2000


@dataclasses.dataclass
class Scored:
    """The outputs of one head of a finished run on one split, with the gold labels.

    Attributes:
        task: The run's task.
        texts: A digest of the split's texts, which shows whether two runs were scored on the same rows.
        labels: The names of the classes. Empty in regression.
        gold: Class ids [rows], 0 or 1 [rows, labels] in the multilabel task, or values [rows] in regression.
        outputs: Logits [rows, classes], or values [rows, 1].
    """

    task: Task
    texts: str
    labels: list[str]
    gold: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, path: str | Path, split: str, head: str | None = None) -> Scored:
        """Reads the outputs that a finished run saved.

        Args:
            path: The run's work folder.
            split: A held-out split, such as "dev" or "test".
            head: The head's name. The default is the best on dev.

        Returns:
            That head's outputs on that split.

        Raises:
            UserError: The folder holds no finished run, or the run has no such head or split.
        """
        folder, results = Workdir(path), finished(path)
        if (head := head or results["head"]) not in results["heads"]:
            raise UserError(f"{path} has no head {head!r}. It has {', '.join(results['heads'])}.")
        if split not in results["splits"]:
            raise UserError(f"{path} was not scored on {split!r}, but on {', '.join(results['splits']) or 'nothing'}.")
        task, labels = Task(folder.saved()["config"]["task"]), list(results["splits"][split].get("classes", []))
        arrays = (np.load(place / f"{split}.npy") for place in (folder.gold, folder.head(head).predictions))
        return cls(task, results["data"][split]["texts"], labels, *arrays)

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
        if self.task == Task.CLASSIFICATION:  # spares each resample a copy of the logits
            return score(self.gold[rows], self._predicted[rows], self.labels)
        return score_outputs(self.gold[rows], self.outputs[rows], self.labels, self.task)

    def __post_init__(self) -> None:
        self._predicted = self.outputs.argmax(axis=1)


class Difference(NamedTuple):
    """One metric of two models, and how sure the difference between them is."""

    first: float
    second: float
    low: float  # the two ends of the 95% interval of second - first
    high: float
    p: float  # two-sided: how often chance alone would give a difference this large


def finished(path: str | Path) -> RunResults:
    """Returns the results in a work folder, or raises a UserError if it has none."""
    folder = Workdir(path)
    folder.saved()
    if not folder.results_file.exists():
        raise UserError(f"{path} has no results: it is an export, or a run that has not ended.")
    return read_json(folder.results_file)


def compare(first: Sequence[Scored], second: Sequence[Scored]) -> dict[str, Difference]:
    """Compares two models by a paired bootstrap.

    Args:
        first: One run, or several runs of one config with different seeds.
        second: The same for the other model.

    Returns:
        For each metric a named tuple: the mean scores `first` and `second`, the ends `low` and `high` of the 95%
        interval of their difference (second minus first), and the two-sided p-value `p`.

    Raises:
        UserError: The runs were not all scored on the same rows and labels.
    """
    return {metric: difference(*scores.T) for metric, scores in bootstrap([first, second]).items()}


def bootstrap(recipes: Sequence[Sequence[Scored]], resamples: int = _RESAMPLES) -> dict[str, np.ndarray]:
    """Returns each recipe's mean score over its seeds, by metric, as [1 + resamples, recipes].

    A recipe is the runs of one config. Row 0 has the observed scores. Each resample draws the same rows for all the
    recipes, and also draws each recipe's seeds, so that a lucky seed proves nothing.
    """
    first, *others = (run for seeds in recipes for run in seeds)
    if any((run.task, run.texts, run.truth()) != (first.task, first.texts, first.truth()) for run in others):
        raise UserError("A paired test needs the same rows and labels, and these runs were scored on different ones.")
    metrics, random = METRICS[first.task], np.random.default_rng(0)

    def mean(seeds: Sequence[Scored], rows: np.ndarray | slice) -> np.ndarray:
        """Returns the mean of each metric over the seeds, with NaN where one is undefined."""
        found = [run.scores(rows) for run in seeds]
        return np.array([[scores[name] for name in metrics] for scores in found], float).mean(axis=0)

    scores = [[mean(seeds, slice(None)) for seeds in recipes]]
    for _ in range(resamples):
        rows = random.integers(len(first.gold), size=len(first.gold))
        scores.append(
            [mean([seeds[i] for i in random.integers(len(seeds), size=len(seeds))], rows) for seeds in recipes]
        )
    by_metric = zip(metrics, np.array(scores).transpose(2, 0, 1), strict=True)
    return {name: table[np.isfinite(table).all(axis=1)] for name, table in by_metric if np.isfinite(table[0]).all()}


def difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """Summarises the difference between two columns of a table from `bootstrap`."""
    seen, drawn = second[0] - first[0], second[1:] - first[1:]
    # Moved to a mean difference of 0, the resamples stand for two models that are equally good.
    as_large = int((np.abs(drawn - seen) >= abs(seen) - 1e-12).sum())
    low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
    return Difference(float(first[0]), float(second[0]), low, high, (as_large + 1) / (len(drawn) + 1))

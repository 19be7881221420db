"""Whether one model is really better than another: a paired bootstrap over the rows that both were scored on."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Task
from lingtext.core.storage import read_json
from lingtext.evaluation.metrics import METRICS, score, score_outputs
from lingtext.inference.workdir import Workdir

_RESAMPLES = 2000


@dataclasses.dataclass
class Scored:
    """What one head of a finished run made of one split."""

    task: Task
    texts: str  # their digest
    labels: list[str]
    gold: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, path: str | Path, split: str, head: str | None = None) -> Scored:
        folder, results = Workdir(path), finished(path)
        if (head := head or results["head"]) not in results["heads"]:
            raise UserError(f"{path} has no head {head!r}. It has {', '.join(results['heads'])}.")
        if split not in results["splits"]:
            raise UserError(f"{path} was not scored on {split!r}, but on {', '.join(results['splits']) or 'nothing'}.")
        task, labels = folder.saved()["config"]["task"], list(results["splits"][split].get("classes", []))
        arrays = (np.load(place / f"{split}.npy") for place in (folder.gold, folder.head(head).predictions))
        return cls(task, results["data"][split]["texts"], labels, *arrays)

    def truth(self) -> list[Any]:
        """Each row's gold label or labels by name, or its value."""
        if self.gold.ndim == 2:
            return [{self.labels[i] for i in np.flatnonzero(row)} for row in self.gold]
        return [self.labels[i] for i in self.gold] if self.labels else self.gold.tolist()

    def scores(self, rows: Any) -> dict[str, Any]:
        if self.task == Task.CLASSIFICATION:  # spares each resample a copy of the logits
            return score(self.gold[rows], self._predicted[rows], self.labels)
        return score_outputs(self.gold[rows], self.outputs[rows], self.labels)

    def __post_init__(self) -> None:
        self._predicted = self.outputs.argmax(axis=1)


class Difference(NamedTuple):
    first: float
    second: float
    low: float  # of the 95% interval of second - first
    high: float
    p: float  # two-sided: how often chance alone would give a difference this large


def finished(path: str | Path) -> dict[str, Any]:
    folder = Workdir(path)
    folder.saved()
    if not folder.results_file.exists():
        raise UserError(f"{path} has no results: it is an export, or a run that has not ended.")
    return read_json(folder.results_file)


def compare(first: Sequence[Scored], second: Sequence[Scored]) -> dict[str, Difference]:
    """By metric. Each side is one run, or several seeds of a recipe."""
    return {metric: difference(*scores.T) for metric, scores in bootstrap([first, second]).items()}


def bootstrap(recipes: Sequence[Sequence[Scored]]) -> dict[str, np.ndarray]:
    """By metric, [1 + resamples, recipes]: each one's mean over its seeds, first as it is and then on each resample.

    A resample draws the same rows for all, and each recipe's seeds too, so that a lucky seed proves nothing.
    """
    first, *others = (run for seeds in recipes for run in seeds)
    if any((run.task, run.texts, run.truth()) != (first.task, first.texts, first.truth()) for run in others):
        raise UserError("A paired test needs the same rows and labels, and these runs were scored on different ones.")
    metrics, random = METRICS[first.task], np.random.default_rng(0)

    def mean(seeds: Sequence[Scored], rows: Any) -> np.ndarray:
        """[metrics], with NaN where one is undefined."""
        found = [run.scores(rows) for run in seeds]
        return np.array([[scores[name] for name in metrics] for scores in found], float).mean(axis=0)

    scores = [[mean(seeds, slice(None)) for seeds in recipes]]
    for _ in range(_RESAMPLES):
        rows = random.integers(len(first.gold), size=len(first.gold))
        scores.append(
            [mean([seeds[i] for i in random.integers(len(seeds), size=len(seeds))], rows) for seeds in recipes]
        )
    by_metric = zip(metrics, np.array(scores).transpose(2, 0, 1), strict=True)
    return {name: its[np.isfinite(its).all(axis=1)] for name, its in by_metric if np.isfinite(its[0]).all()}


def difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """From two columns of `bootstrap`."""
    seen, drawn = second[0] - first[0], second[1:] - first[1:]
    # Moved to a mean difference of 0, the resamples stand for two models that are equally good.
    as_large = int((np.abs(drawn - seen) >= abs(seen) - 1e-12).sum())
    low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
    return Difference(float(first[0]), float(second[0]), low, high, (as_large + 1) / (len(drawn) + 1))

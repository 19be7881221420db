"""The report of a finished run: its curves, calibration, confusions and worst errors."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.data import survey
from lingtext.evaluation.caveats import caveats
from lingtext.evaluation.metrics import metrics_in
from lingtext.evaluation.results import RunResults
from lingtext.evaluation.scored import ScoredSplit
from lingtext.evaluation.thresholds import threshold_curve
from lingtext.extraction.store import Store
from lingtext.report.analysis import Analysis
from lingtext.report.charts import Chart, chart
from lingtext.report.html import write_page

_MOST_CLASSES_IN_MATRIX = 30
_ERRORS, _LONGEST_TEXT = 20, 600


class _Error(NamedTuple):
    row: int
    gold: str
    predicted: str
    figure: str  # the prediction's probability, or in regression its error


def write_report(
    path: Path,
    settings: Settings,
    results: RunResults,
    store: Store,
    split: str | None,
    scored: ScoredSplit | None,
    analysis: Analysis | None,
) -> None:
    """Writes report.html. `scored` is the best head's `split`. Both are None if no rows were held out."""
    values: dict[str, Any] = {"curves": _curves(results), "metrics": metrics_in(results["splits"].values())}
    if split and scored:
        values["scores"] = results["splits"][split]
        values["charts"], errors = _CHARTS_AND_ERRORS[settings.task](scored)
        if settings.task != Task.REGRESSION:
            values["charts"] += _by_threshold(scored)
        if settings.log.report_texts:
            texts = store.cells(split, store.firsts(split)[[error.row for error in errors]])[0].to_pylist()
            values["errors"] = [(_shortened(text), *error[1:]) for text, error in zip(texts, errors, strict=True)]
        if settings.task == Task.CLASSIFICATION:
            values["matrix"] = _confusion_matrix(scored.gold, scored.answers, scored.labels)
    values |= {"survey": survey.describe(store.survey, settings.log.report_texts), "texts": settings.log.report_texts}
    values["caveats"] = caveats(results, settings.data.dev)
    write_page(path, "report.html", results=results, split=split, analysis=analysis, **values)


def _curves(results: RunResults) -> list[Chart]:
    """Returns a Flax head's curves over epochs, or a matrix head's curve over the number of training rows."""
    metric, curves = results["metric"], []
    if history := results.get("history"):
        epochs = [record["epoch"] for record in history]
        curves.append(chart("Training loss", "epoch", epochs, [record["loss"] for record in history]))
        if history[0]["dev"]:
            curves.append(chart(f"Dev {metric}", "epoch", epochs, [record["dev"][metric] or 0.0 for record in history]))
    elif curve := results.get("learning_curve"):
        rows, scores = zip(*curve, strict=True)
        curves.append(chart(f"Dev {metric}", "training rows", rows, scores))
    return curves


def _by_threshold(scored: ScoredSplit) -> list[Chart]:
    """Returns charts of the precision and the coverage that each `--threshold` gives."""
    curve = threshold_curve(scored)
    thresholds = [point["threshold"] for point in curve]
    return [
        chart("Precision against threshold", "threshold", thresholds, [point["precision"] or 0.0 for point in curve]),
        chart("Coverage against threshold", "threshold", thresholds, [point["coverage"] for point in curve]),
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _confusion_matrix(gold: np.ndarray, predicted: np.ndarray, labels: list[str]) -> list[tuple[str, list[int], int]]:
    """Returns a row for each of the commonest classes: its name, its counts by predicted class, and its size."""
    support = np.bincount(gold, minlength=len(labels))
    commonest = np.sort(np.argsort(-support, kind="stable")[:_MOST_CLASSES_IN_MATRIX])
    return [
        (labels[i], np.bincount(predicted[gold == i], minlength=len(labels))[commonest].tolist(), max(support[i], 1))
        for i in commonest
    ]


def _reliability(confidence: np.ndarray, right: np.ndarray, sureness: np.ndarray, correct: np.ndarray) -> list[Chart]:
    """Returns a calibration chart, in bins of equal size, and a chart of accuracy against coverage.

    The first is drawn from each probability and whether it came true: `confidence` and `right`. The second answers
    rows in the order of their `sureness`, and `correct` says which of them are right.
    """
    bins = np.array_split(np.argsort(confidence), min(10, 1 + len(confidence) // 30))
    means = [[float(values[rows].mean()) for rows in bins] for values in (confidence, right)]
    error = np.average(np.abs(np.subtract(means[0], means[1])), weights=list(map(len, bins)))
    counts = np.unique(np.ceil(np.linspace(0.05, 1, 20) * len(correct)).astype(int).clip(1, len(correct)))
    running = np.cumsum(correct[np.argsort(-sureness, kind="stable")])[counts - 1] / counts
    return [
        chart(
            f"Calibration: share that is right (mean gap {error:.3f})", "probability given", means[0], means[1], True
        ),
        chart(
            "Accuracy against coverage",
            "share answered, surest first",
            (counts / len(correct)).tolist(),
            running.tolist(),
        ),
    ]


def _for_classification(scored: ScoredSplit) -> tuple[list[Chart], list[_Error]]:
    gold, given, labels = scored.gold, scored.answers, scored.labels
    confidence = scored.probabilities()[np.arange(len(given)), given]
    wrong = np.flatnonzero(given != gold)
    worst = wrong[np.argsort(-confidence[wrong])[:_ERRORS]]
    errors = [_Error(row, labels[gold[row]], labels[given[row]], f"{confidence[row]:.3f}") for row in worst]
    return _reliability(confidence, given == gold, confidence, given == gold), errors


def _for_multilabel(scored: ScoredSplit) -> tuple[list[Chart], list[_Error]]:
    gold, labels, probabilities = scored.gold, scored.labels, scored.probabilities()
    known, given = gold[:, : probabilities.shape[1]] > 0, scored.answers[:, : probabilities.shape[1]]
    mistaken = (given != known) * np.where(given, probabilities, 1 - probabilities)
    correct = (scored.answers == (gold > 0)).all(axis=1)

    def listed(is_given: np.ndarray) -> str:
        return ", ".join(labels[i] for i in np.flatnonzero(is_given))

    worst = [row for row in np.argsort(-mistaken.max(axis=1))[:_ERRORS] if not correct[row]]
    errors = [_Error(row, listed(gold[row]), listed(given[row]), f"{mistaken[row].max():.3f}") for row in worst]
    sureness = np.abs(scored.outputs + np.asarray(scored.offsets)).min(axis=1)
    return _reliability(probabilities.ravel(), known.ravel(), sureness, correct), errors


def _for_regression(scored: ScoredSplit) -> tuple[list[Chart], list[_Error]]:
    gold, values = scored.gold, scored.answers.astype(np.float64)
    bins = np.array_split(np.argsort(values), min(10, len(values)))
    means = [[float(series[rows].mean()) for rows in bins] for series in (values, gold)]
    worst = np.argsort(-np.abs(values - gold))[:_ERRORS]
    errors = [_Error(row, f"{gold[row]:.4g}", f"{values[row]:.4g}", f"{values[row] - gold[row]:+.3g}") for row in worst]
    return [chart("Calibration: mean true value", "value predicted", means[0], means[1], True)], errors


# Each returns charts and the worst errors.
_CHARTS_AND_ERRORS = {
    Task.CLASSIFICATION: _for_classification,
    Task.MULTILABEL: _for_multilabel,
    Task.REGRESSION: _for_regression,
}

"""The report of a finished run: its curves, calibration, confusions and worst errors."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from lingtext.core.settings import Settings, Task
from lingtext.data import survey
from lingtext.evaluation.metrics import metrics_in
from lingtext.extraction.store import Store
from lingtext.report.charts import chart
from lingtext.report.html import write_page

_MOST_CLASSES_IN_MATRIX = 30
_ERRORS, _LONGEST_TEXT = 20, 600


def write_report(
    path: Path,
    settings: Settings,
    results: dict[str, Any],
    store: Store,
    split: str | None,
    outputs: Any,
    analysis: dict[str, Any] | None,
) -> None:
    """`outputs` are the best head's on `split`, which is None where nothing was held out."""
    metric, history = results["metric"], results.get("history", [])
    values: dict[str, Any] = {"curves": [], "metrics": metrics_in(results["splits"].values())}
    if history:
        epochs = [record["epoch"] for record in history]
        values["curves"].append(chart("Training loss", "epoch", epochs, [record["loss"] for record in history]))
        if history[0]["dev"]:
            values["curves"].append(chart(f"Dev {metric}", "epoch", epochs, [r["dev"][metric] or 0.0 for r in history]))
    elif curve := results.get("learning_curve"):
        rows, merits = zip(*curve, strict=True)
        values["curves"].append(chart(f"Dev {metric}", "training rows", rows, merits))
    if split:
        gold, scores = store.splits[split].labels, results["splits"][split]
        describe = _of_values if settings.task == Task.REGRESSION else _of_labels if gold.ndim == 2 else _of_classes
        values["charts"], errors = describe(gold, outputs.astype(np.float64), store.labels_of(split))
        if settings.log.report_texts:
            texts = store.cells(split, np.array([row for row, *_ in errors], int))[0].to_pylist()
            values["errors"] = [
                (t[:_LONGEST_TEXT] + "…" * (len(t) > _LONGEST_TEXT), *e[1:]) for t, e in zip(texts, errors, strict=True)
            ]
        values["scores"] = scores
        if settings.task == Task.CLASSIFICATION:
            support, given = np.bincount(gold, minlength=len(scores["classes"])), outputs.argmax(axis=1)
            commonest = np.sort(np.argsort(-support, kind="stable")[:_MOST_CLASSES_IN_MATRIX])
            counts = [np.bincount(given[gold == i], minlength=len(support))[commonest].tolist() for i in commonest]
            names = [store.labels_of(split)[i] for i in commonest]
            values["matrix"] = list(zip(names, counts, support[commonest].clip(1), strict=True))
    summary = survey.describe(store.survey)
    write_page(
        path,
        "report.html",
        results=results,
        split=split,
        analysis=analysis,
        survey=summary,
        texts=settings.log.report_texts,
        **values,
    )


def _reliability(confidence: np.ndarray, right: np.ndarray, sureness: np.ndarray, correct: np.ndarray) -> list[dict]:
    """Calibration in bins of equal size; and accuracy when only the surest rows are answered."""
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


def _of_classes(gold: np.ndarray, logits: np.ndarray, labels: list[str]) -> tuple[list[dict], list[tuple]]:
    """Charts, and for each of the worst errors its row, the truth, the prediction and a figure."""
    given, confidence = logits.argmax(axis=1), special.softmax(logits, axis=1).max(axis=1)
    wrong = np.flatnonzero(given != gold)
    worst = wrong[np.argsort(-confidence[wrong])[:_ERRORS]]
    errors = [(row, labels[gold[row]], labels[given[row]], f"{confidence[row]:.3f}") for row in worst]
    return _reliability(confidence, given == gold, confidence, given == gold), errors


def _of_labels(gold: np.ndarray, logits: np.ndarray, labels: list[str]) -> tuple[list[dict], list[tuple]]:
    known = gold[:, : logits.shape[1]] > 0
    mistaken = ((logits > 0) != known) * np.abs(logits)
    correct = ~mistaken.any(axis=1) & ~gold[:, logits.shape[1] :].any(axis=1)

    def listed(marks: np.ndarray) -> str:
        return ", ".join(labels[i] for i in np.flatnonzero(marks))

    worst = [row for row in np.argsort(-mistaken.max(axis=1))[:_ERRORS] if not correct[row]]
    errors = [
        (row, listed(gold[row]), listed(logits[row] > 0), f"{special.expit(mistaken[row].max()):.3f}") for row in worst
    ]
    return _reliability(special.expit(logits).ravel(), known.ravel(), np.abs(logits).min(axis=1), correct), errors


def _of_values(gold: np.ndarray, outputs: np.ndarray, _: list[str]) -> tuple[list[dict], list[tuple]]:
    values = outputs[:, 0]
    bins = np.array_split(np.argsort(values), min(10, len(values)))
    means = [[float(each[rows].mean()) for rows in bins] for each in (values, gold)]
    worst = np.argsort(-np.abs(values - gold))[:_ERRORS]
    errors = [(row, f"{gold[row]:.4g}", f"{values[row]:.4g}", f"{values[row] - gold[row]:+.3g}") for row in worst]
    return [chart("Calibration: mean true value", "value predicted", means[0], means[1], True)], errors

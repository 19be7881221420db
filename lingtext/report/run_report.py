"""The report of a finished run: how good the model is, its mistakes, what it relies on, and what to try next."""

from pathlib import Path
from typing import Any

import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.core.wording import counted, natural_order, percent, quoted, readable
from lingtext.data import survey
from lingtext.evaluation.caveats import caveats
from lingtext.evaluation.metrics import Scores, format_score, metrics_in
from lingtext.evaluation.results import RunResults
from lingtext.evaluation.scored import ScoredSplit
from lingtext.evaluation.thresholds import threshold_curve
from lingtext.extraction.store import Store
from lingtext.inference.explanation import Explanation, Reason, Span, parts_of
from lingtext.pages.charts import Chart, chart
from lingtext.pages.rendering import write_page
from lingtext.report.advice import advice_for
from lingtext.report.analysis import Analysis
from lingtext.report.mistakes import Example, confusions_in, examples_of, verdict_on
from lingtext.text.parts import split_columns

_MOST_CLASSES_IN_MATRIX, _MOST_CLASSES_LISTED, _COSTLIEST = 20, 30, 10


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
    confusions, has_texts = confusions_in(scored) if scored else [], settings.log.report_texts
    if split and scored:
        values["scores"] = scores = results["splits"][split]
        values |= {"summary": _summary(settings, results, split, scored), "charts": _trust(scored)}
        values |= {"ranges": _errors_by_range(scored)} if scored.task == Task.REGRESSION else _by_class(scores, scored)
        values["mistakes"] = [
            (kind.title, [_shown(each, kind.output, settings, store, scored, analysis) for each in examples])
            for kind, examples in examples_of(confusions if has_texts else [], store, split)
        ]
    values |= {"survey": survey.describe(store.survey, has_texts), "texts": has_texts, "is_chunked": bool(store.pieces)}
    values |= {"caveats": caveats(results, settings.data.dev), "confusions": confusions}
    values["advice"] = advice_for(settings, results, split, confusions, analysis)
    write_page(path, "report.html", results=results, split=split, analysis=analysis, **values)


def _summary(settings: Settings, results: RunResults, split: str, scored: ScoredSplit) -> str:
    """Says how good the model is, beside an answer that needs no model, and on which rows that was measured."""
    scores, data = results["splits"][split], settings.data
    source = getattr(data, split)
    origin = f"of {Path(source).name}" if source else "that were held out of the training file"
    rows = f"On the {counted(scores['examples'], 'row')} {origin} ({split})"
    if scored.task == Task.REGRESSION:
        constant = np.abs(scored.gold - np.median(scored.gold)).mean()
        found = f"the model's value is off by {format_score(scores['mae'], 'mae')} on average"
        return f"{rows}, {found}. Always giving their median would be off by {readable(constant, digits=4)}."
    if scored.task == Task.MULTILABEL:
        right, given, true = ((scored.gold > 0) & (scored.answers > 0)).sum(), scored.answers.sum(), scored.gold.sum()
        found = (
            f"{percent(right / given)} of the labels that the model gives are right" if given else "it gives no label"
        )
        return f"{rows}, {found}, and it finds {percent(right / max(true, 1))} of the true ones."
    sizes = np.bincount(scored.gold)
    constant = (
        f"Always giving {quoted(scored.labels[sizes.argmax()])} would be right for {percent(sizes.max() / sizes.sum())}"
    )
    return f"{rows}, the model's label is right for {percent(scores['accuracy'] or 0)}. {constant}."


def _shown(
    example: Example, output: int, settings: Settings, store: Store, scored: ScoredSplit, analysis: Analysis | None
) -> tuple[Explanation, list[str]]:
    """Returns a mistake as an explanation, which may have only its text, and the lines that go under that."""
    (text, *cells), (others, own) = example.cells, split_columns(store.pipeline().data_columns)
    spans, reasons = (analysis.get("mistakes", {}) if analysis else {}).get(f"{example.row} {output}", ([], []))
    explanation = Explanation(text, scored.labels[output] if scored.labels else None, None, 0, 0, [], [])
    explanation.spans, explanation.reasons = list(map(Span._make, spans)), list(map(Reason._make, reasons))
    explanation.parts = parts_of(text, settings.data.text, cells[len(others) :][: len(own)])
    columns = "; ".join(f"{name}: {quoted(cell)}" for name, cell in zip(others, cells, strict=False))
    return explanation, list(filter(None, [columns, verdict_on(scored, example.row, output)]))


def _by_class(scores: Scores, scored: ScoredSplit) -> dict[str, Any]:
    """Returns the tables of classes. With many, the matrix is left out and the costliest classes come first."""
    classes = sorted(scores["classes"].items(), key=lambda item: natural_order(item[0]))
    found: dict[str, Any] = {"classes": classes}
    if len(classes) > _MOST_CLASSES_LISTED:
        found["costliest"] = sorted(classes, key=lambda item: item[1]["examples"] * ((item[1]["recall"] or 0) - 1))[
            :_COSTLIEST
        ]
    if scored.task == Task.CLASSIFICATION and len(scored.labels) <= _MOST_CLASSES_IN_MATRIX:
        order = sorted(range(len(scored.labels)), key=lambda label: natural_order(scored.labels[label]))
        rows = [np.bincount(scored.answers[scored.gold == label], minlength=len(order))[order] for label in order]
        found["matrix"] = [
            (scored.labels[i], row.tolist(), max(row.sum(), 1)) for i, row in zip(order, rows, strict=True)
        ]
    return found


def _errors_by_range(scored: ScoredSplit) -> list[list[str]]:
    gold, errors, table = scored.gold, scored.answers.astype(np.float64) - scored.gold, []
    scale = np.abs(errors).mean()
    for rows in np.array_split(np.argsort(gold, kind="stable"), min(5, len(gold))):
        span = " to ".join(dict.fromkeys(readable(value, scale) for value in gold[rows[[0, -1]]]))
        sizes = readable(errors[rows].mean(), scale, signed=True), readable(np.abs(errors[rows]).mean(), scale)
        table.append([span, f"{len(rows):,}", *sizes])
    return table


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


def _reliability(confidence: np.ndarray, right: np.ndarray, sureness: np.ndarray, correct: np.ndarray) -> list[Chart]:
    """Returns a calibration chart, in bins of equal size, and a chart of accuracy against coverage.

    The first is drawn from each probability and whether it came true: `confidence` and `right`. The second answers
    rows in the order of their `sureness`, and `correct` says which of them are right.
    """
    count = min(10, 1 + len(confidence) // 30)
    cuts = np.arange(count) * len(confidence) // count
    bins = np.split(np.argpartition(confidence, cuts), cuts[1:])  # with many labels, a sort would take seconds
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


def _trust(scored: ScoredSplit) -> list[Chart]:
    """Returns the charts that show how far the model's probabilities or values can be trusted."""
    gold, given = scored.gold, scored.answers
    if scored.task == Task.REGRESSION:
        bins = np.array_split(np.argsort(given), min(10, len(given)))
        means = [[float(series[rows].mean()) for rows in bins] for series in (given, gold)]
        return [chart("Calibration: mean true value", "value predicted", means[0], means[1], True)]
    probabilities = scored.probabilities()
    if scored.task == Task.CLASSIFICATION:
        confidence = probabilities[np.arange(len(given)), given]
        return _reliability(confidence, given == gold, confidence, given == gold) + _by_threshold(scored)
    known, correct = gold[:, : probabilities.shape[1]] > 0, (given == (gold > 0)).all(axis=1)
    sureness = np.abs(scored.outputs + np.asarray(scored.offsets)).min(axis=1)
    return _reliability(probabilities.ravel(), known.ravel(), sureness, correct) + _by_threshold(scored)

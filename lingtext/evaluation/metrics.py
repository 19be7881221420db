"""Metrics. Those of classification run from 0 to 1, and a metric that the data leaves undefined is None."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

import numpy as np

from lingtext.core.settings import Settings, Task

Metric = Literal["accuracy", "micro_f1", "macro_f1", "macro_recall", "f1_pos_neg", "pearson", "mae", "mse"]

# The metrics that can choose the best epoch and head. Each task's first is its default.
METRICS: dict[Task, tuple[Metric, ...]] = {
    Task.CLASSIFICATION: ("macro_f1", "accuracy", "macro_recall", "f1_pos_neg"),
    Task.MULTILABEL: ("micro_f1", "macro_f1", "macro_recall", "accuracy"),
    Task.REGRESSION: ("mse", "mae", "pearson"),
}
PERCENTAGES: tuple[Metric, ...] = ("accuracy", "micro_f1", "macro_f1", "macro_recall", "f1_pos_neg")
_RESAMPLES = 400
_MOST_CLASSES_FOR_CONFUSION = 500  # the matrix grows with the square of their number


class ClassScores(TypedDict):
    precision: float | None
    recall: float | None
    f1: float | None
    examples: int


class Confusion(TypedDict):
    labels: list[str]
    counts: list[list[int]]  # a row for each gold label, and a column for each predicted one


class AtThreshold(TypedDict):
    """The scores of a model that gives only the labels whose probability reaches a threshold."""

    threshold: float
    precision: float | None  # the share of the given labels that are right
    recall: float | None  # the share of the true labels that are given
    coverage: float  # the share of the texts that get a label


class Scores(TypedDict, total=False):
    """The scores of one split. It has `examples`, the metrics of its task, and `classes` except in regression."""

    examples: int
    accuracy: float | None
    micro_f1: float | None
    macro_f1: float | None
    macro_recall: float | None
    f1_pos_neg: float | None
    pearson: float | None
    mae: float | None
    mse: float | None
    classes: dict[str, ClassScores]
    confusion: Confusion
    intervals: dict[Metric, list[float]]  # the two ends of each 95% bootstrap interval
    at_threshold: AtThreshold  # only with a threshold, which the other scores ignore


def metric_of(settings: Settings) -> Metric:
    """Returns the metric that chooses the best epoch and head. The settings must have been checked."""
    return next(metric for metric in METRICS[settings.task] if settings.train.metric in (metric, "auto"))


def higher_is_better(value: float | None, metric: str) -> float:
    """Returns a metric's value in a form to maximise: errors are negated, and an undefined value is the worst."""
    if value is None:
        return -np.inf
    return -value if metric in ("mse", "mae") else value


def score_outputs(gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str], task: Task) -> Scores:
    """Scores logits [rows, classes] or values [rows, 1]. `labels` may end with some that the model never saw."""
    if task == Task.REGRESSION:
        return _score_regression(gold, outputs[:, 0])
    if task == Task.MULTILABEL:
        predicted = np.pad(outputs > 0, [(0, 0), (0, gold.shape[1] - outputs.shape[1])])
        return _score_multilabel(gold > 0, predicted, labels)
    return score(gold, outputs.argmax(axis=1), labels)


def score_with_intervals(gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str], task: Task) -> Scores:
    """Returns `score_outputs` with each metric's 95% bootstrap interval over the rows."""
    scores, random = score_outputs(gold, outputs, labels, task), np.random.default_rng(0)
    samples: list[Scores] = []
    if task == Task.CLASSIFICATION:  # resampling the confusion matrix is the same as resampling rows, and far quicker
        cells, sizes = np.unique(gold.astype(np.int64) * len(labels) + outputs.argmax(axis=1), return_counts=True)
        truths, guesses = np.divmod(cells, len(labels))
        for counts in random.multinomial(len(gold), sizes / len(gold), _RESAMPLES):
            right = np.bincount(truths, counts * (truths == guesses), len(labels))
            support, guessed = (np.bincount(ids, counts, len(labels)) for ids in (truths, guesses))
            samples.append({**_by_class(right, support, guessed, labels), "accuracy": right.sum() / len(gold)})
    else:
        draws = (random.integers(len(gold), size=len(gold)) for _ in range(_RESAMPLES))
        samples = [score_outputs(gold[rows], outputs[rows], labels, task) for rows in draws]
    scores["intervals"] = {}
    for metric in dict.fromkeys(itertools.chain(*METRICS.values())):
        values = [value for sample in samples if (value := sample.get(metric)) is not None]
        if values and scores.get(metric) is not None:
            scores["intervals"][metric] = np.quantile(values, [0.025, 0.975]).tolist()
    return scores


def _score_multilabel(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> Scores:
    """Scores two bool matrices [rows, labels]. Accuracy is the share of rows whose labels are all right."""
    right, support, guessed = (gold & predicted).sum(axis=0), gold.sum(axis=0), predicted.sum(axis=0)
    accuracy, micro = (gold == predicted).all(axis=1).mean(), _ratio(2 * right.sum(), support.sum() + guessed.sum())
    by_class = _by_class(right, support, guessed, labels)
    return {"examples": len(gold), "accuracy": float(accuracy), "micro_f1": micro, **by_class, "f1_pos_neg": None}


def _score_regression(gold: np.ndarray, predicted: np.ndarray) -> Scores:
    errors = predicted.astype(np.float64) - gold
    varies = np.ptp(gold) > 0 and np.ptp(predicted) > 0
    return {
        "examples": len(gold),
        "pearson": float(np.corrcoef(gold, predicted)[0, 1]) if varies else None,
        "mae": float(np.abs(errors).mean()),
        "mse": float((errors**2).mean()),
    }


def score(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> Scores:
    """Scores classification. `gold` and `predicted` hold positions in `labels`."""
    count = len(labels)
    right, support, guessed = (np.bincount(ids, minlength=count) for ids in (gold[gold == predicted], gold, predicted))
    scores: Scores = {"examples": len(gold), "accuracy": _ratio(right.sum(), len(gold))}
    scores |= _by_class(right, support, guessed, labels)
    if count > _MOST_CLASSES_FOR_CONFUSION:
        return scores
    confusion = np.bincount(gold.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    return {**scores, "confusion": {"labels": list(labels), "counts": confusion.tolist()}}


def _by_class(right: np.ndarray, support: np.ndarray, guessed: np.ndarray, labels: Sequence[str]) -> Scores:
    """Returns the per-class and macro scores, from each class's correct, gold and predicted counts."""
    counts = zip(labels, right.tolist(), support.tolist(), guessed.tolist(), strict=False)
    classes: dict[str, ClassScores] = {
        label: {
            "precision": _ratio(correct, predicted),
            "recall": _ratio(correct, gold),
            "f1": _ratio(2 * correct, gold + predicted),
            "examples": int(gold),
        }
        for label, correct, gold, predicted in counts
    }
    # SemEval's official metric leaves out the neutral class's F1, but mistakes on neutral rows still lower it.
    polar = [scores["f1"] for label, scores in classes.items() if label.lower() in ("positive", "negative")]
    return {
        "macro_f1": _mean([scores["f1"] for scores in classes.values()]),
        "macro_recall": _mean([scores["recall"] for scores in classes.values()]),
        "f1_pos_neg": _mean(polar) if len(polar) == 2 and None not in polar else None,
        "classes": classes,
    }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def format_score(value: float | None, metric: str = "accuracy") -> str:
    return "-" if value is None else f"{100 * value:.2f}" if metric in PERCENTAGES else f"{value:.4g}"


def metrics_in(splits: Iterable[Scores]) -> list[Metric]:
    """Returns the metrics that are defined for any of the splits, in the order in which tables show them."""
    defined = {metric for scores in splits for metric, value in scores.items() if value is not None}
    order: tuple[Metric, ...] = (*PERCENTAGES, "pearson", "mae", "mse")
    return [metric for metric in order if metric in defined]

"""Metrics. Those of classification run from 0 to 1, and a metric that the data leaves undefined is None."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict, cast, get_args

import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.core.wording import readable
from lingtext.evaluation.labels import position_of

Metric = Literal[
    "accuracy",
    "micro_f1",
    "macro_f1",
    "macro_recall",
    "f1_pos_neg",
    "in_scope_accuracy",
    "none_recall",
    "p_at_1",
    "p_at_3",
    "p_at_5",
    "ndcg_at_5",
    "pearson",
    "mae",
    "mse",
]
# Metrics that are a mean over rows: each row's value, or NaN where the row does not count.
RowMeans = dict[Metric, np.ndarray]

# The metrics that can choose the best epoch and head. Each task's first is its default.
METRICS: dict[Task, tuple[Metric, ...]] = {
    Task.CLASSIFICATION: ("macro_f1", "accuracy", "macro_recall", "f1_pos_neg"),
    Task.MULTILABEL: ("micro_f1", "macro_f1", "macro_recall", "accuracy"),
    Task.REGRESSION: ("mse", "mae", "pearson"),
}
_ORDER: tuple[Metric, ...] = get_args(Metric)  # in which tables show them
PERCENTAGES = tuple(metric for metric in _ORDER if metric not in METRICS[Task.REGRESSION])
_RANKS: dict[Metric, int] = {"p_at_1": 1, "p_at_3": 3, "p_at_5": 5}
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
    groups: int  # only where the rows have groups, which the intervals then resample
    accuracy: float | None
    micro_f1: float | None
    macro_f1: float | None
    macro_recall: float | None
    f1_pos_neg: float | None
    none_label: str  # only for a model that has one, like the next two
    in_scope_accuracy: float | None  # of the rows whose true label is another
    none_recall: float | None  # the share of the rows of no class that get the none label
    p_at_1: float | None  # in the multilabel task: the share of each text's likeliest labels that are true
    p_at_3: float | None
    p_at_5: float | None
    ndcg_at_5: float | None  # the same with more weight on the first ranks, as a share of the best possible
    pearson: float | None
    mae: float | None
    mse: float | None
    classes: dict[str, ClassScores]
    confusion: Confusion
    intervals: dict[Metric, list[float]]  # the two ends of each 95% bootstrap interval
    at_threshold: AtThreshold  # only with a threshold
    copies: int  # the rows that repeat one that the model was trained or selected on, if there are any
    without_copies: "Scores"  # the metrics of the other rows, if there are both
    in_known_groups: int  # the rows whose group the model was trained or selected on, if there are any
    in_new_groups: "Scores"  # the metrics of the rows that are neither these nor copies, if there are both
    before_refit: bool  # true for dev if the saved model went on to learn from it, after these scores


def metric_of(settings: Settings) -> Metric:
    """Returns the metric that chooses the best epoch and head. The settings must have been checked."""
    return next(metric for metric in METRICS[settings.task] if settings.train.metric in (metric, "auto"))


def higher_is_better(value: float | None, metric: str) -> float:
    """Returns a metric's value in a form to maximise: errors are negated, and an undefined value is the worst."""
    if value is None:
        return -np.inf
    return -value if metric in ("mse", "mae") else value


def range_of(metric: str) -> tuple[float, float]:
    """Returns the lowest and the highest value that a metric can take."""
    return -1 if metric == "pearson" else 0, np.inf if metric in ("mse", "mae") else 1


def score_outputs(
    gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str], task: Task, none_label: str = ""
) -> Scores:
    """Scores margins [rows, classes] or values [rows, 1]. `labels` may end with some that the model never saw."""
    return score_answers(gold, answers_of(outputs, len(labels), task), labels, task, position_of(none_label, labels))


def answers_of(outputs: np.ndarray, labels: int, task: Task) -> np.ndarray:
    """Turns margins or values into the form of the gold labels: class ids, bool [rows, labels], or values."""
    if task == Task.MULTILABEL:
        return np.pad(outputs > 0, [(0, 0), (0, labels - outputs.shape[1])])
    return outputs[:, 0] if task == Task.REGRESSION else outputs.argmax(axis=1)


def score_answers(
    gold: np.ndarray, answers: np.ndarray, labels: Sequence[str], task: Task, none: int | None = None
) -> Scores:
    """Scores what `answers_of` returns."""
    if task == Task.REGRESSION:
        return _score_regression(gold, answers)
    if task == Task.MULTILABEL:
        return _score_multilabel(gold > 0, answers, labels)
    return score(gold, answers, labels, none)


def highest_columns(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the columns of each row's `count` highest values, the highest first, as [rows, count]."""
    columns = np.argpartition(-values, count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, np.argsort(-np.take_along_axis(values, columns, axis=1), axis=1), axis=1)


def ranking_scores(gold: np.ndarray, logits: np.ndarray) -> RowMeans:
    """Scores the order of each row's labels. P@k is left out for a k that takes in every label."""
    depth = min(max(_RANKS.values()), logits.shape[1])
    first = highest_columns(logits, depth)
    hits, gains = np.take_along_axis(gold, first, axis=1) > 0, 1 / np.log2(np.arange(max(_RANKS.values())) + 2)
    best = np.append(np.nan, gains.cumsum())[gold.sum(axis=1).clip(0, len(gains))]  # undefined without a true label
    found: RowMeans = {metric: hits[:, :k].mean(axis=1) for metric, k in _RANKS.items() if k < logits.shape[1]}
    return found | {"ndcg_at_5": hits @ gains[:depth] / best}


def none_scores(gold: np.ndarray, answers: np.ndarray, none: int) -> RowMeans:
    """Scores the rows of the class `none`, and the other rows, apart from each other."""
    is_right, is_none = gold == answers, gold == none
    return {
        "in_scope_accuracy": np.where(is_none, np.nan, is_right),
        "none_recall": np.where(is_none, is_right, np.nan),
    }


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


def score(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str], none: int | None = None) -> Scores:
    """Scores classification. `gold` and `predicted` hold positions in `labels`."""
    count = len(labels)
    right, support, guessed = (np.bincount(ids, minlength=count) for ids in (gold[gold == predicted], gold, predicted))
    scores: Scores = {"examples": len(gold), "accuracy": _ratio(right.sum(), len(gold))}
    scores |= _by_class(right, support, guessed, labels, none)
    if count > _MOST_CLASSES_FOR_CONFUSION:
        return scores
    confusion = np.bincount(gold.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    return {**scores, "confusion": {"labels": list(labels), "counts": confusion.tolist()}}


def _by_class(
    right: np.ndarray, support: np.ndarray, guessed: np.ndarray, labels: Sequence[str], none: int | None = None
) -> Scores:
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
    averages = class_averages(right, support, guessed, labels, none)
    means = {metric: None if np.isnan(value) else float(value) for metric, value in averages.items()}
    return cast(Scores, {**means, "classes": classes})


def class_averages(
    right: np.ndarray, support: np.ndarray, guessed: np.ndarray, labels: Sequence[str], none: int | None = None
) -> dict[Metric, np.ndarray]:
    """Returns the metrics that are means over classes, from counts [..., classes]. An undefined one is NaN.

    The class `none` counts only if it has true rows. Otherwise one text that is turned away would give it an F1 of 0.
    """
    # SemEval's official metric leaves out the neutral class's F1, but mistakes on neutral rows still lower it.
    polar = [i for i, label in enumerate(labels) if label.lower() in ("positive", "negative")]
    with np.errstate(invalid="ignore"):
        f1, recall = 2 * right / (support + guessed), right / support
        if none is not None:
            f1[..., none] = np.where(support[..., none] > 0, f1[..., none], np.nan)
        return {
            "macro_f1": np.nansum(f1, axis=-1) / np.isfinite(f1).sum(axis=-1),
            "macro_recall": np.nansum(recall, axis=-1) / np.isfinite(recall).sum(axis=-1),
            "f1_pos_neg": f1[..., polar].mean(axis=-1) if len(polar) == 2 else np.full(f1.shape[:-1], np.nan),
        }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def format_score(value: float | None, metric: str = "accuracy") -> str:
    return "-" if value is None else f"{100 * value:.2f}" if metric in PERCENTAGES else readable(value, digits=4)


def metrics_in(splits: Iterable[Scores]) -> list[Metric]:
    """Returns the metrics that are defined for any of the splits, in the order in which tables show them."""
    defined = {metric for scores in splits for metric, value in scores.items() if value is not None}
    return [metric for metric in _ORDER if metric in defined]

"""Scores, from 0 to 1 in classification. One that the data leaves undefined is None."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lingtext.core.settings import Settings

# Those that can choose the best epoch and head, by task. The first is the default.
METRICS = {
    "classification": ("macro_f1", "accuracy", "macro_recall", "f1_pos_neg"),
    "multilabel": ("micro_f1", "macro_f1", "macro_recall", "accuracy"),
    "regression": ("mse", "mae", "pearson"),
}
PERCENTAGES = ("accuracy", "micro_f1", "macro_f1", "macro_recall", "f1_pos_neg")
_RESAMPLES = 400
_MOST_CLASSES_FOR_CONFUSION = 500  # its size is their square


def metric_of(settings: Settings) -> str:
    return METRICS[settings.task][0] if settings.train.metric == "auto" else settings.train.metric


def merit(scores: dict[str, Any], metric: str) -> float:
    """The metric, turned so that higher is better."""
    return -np.inf if scores[metric] is None else -scores[metric] if metric in ("mse", "mae") else scores[metric]


def score_outputs(gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """From logits [rows, classes], or from values [rows, 1] where there are no `labels`."""
    if gold.ndim == 2:
        return score_marks(gold > 0, np.pad(outputs > 0, [(0, 0), (0, gold.shape[1] - outputs.shape[1])]), labels)
    return score(gold, outputs.argmax(axis=1), labels) if labels else score_values(gold, outputs[:, 0])


def score_with_intervals(gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """With each metric's 95% bootstrap interval over the rows."""
    scores, random = score_outputs(gold, outputs, labels), np.random.default_rng(0)
    if labels and gold.ndim == 1:  # drawing the confusion matrix's cells is drawing rows, and far quicker
        cells, sizes = np.unique(gold.astype(np.int64) * len(labels) + outputs.argmax(axis=1), return_counts=True)
        truths, guesses = np.divmod(cells, len(labels))
        samples = []
        for counts in random.multinomial(len(gold), sizes / len(gold), _RESAMPLES):
            right = np.bincount(truths, counts * (truths == guesses), len(labels))
            support, guessed = (np.bincount(by, counts, len(labels)) for by in (truths, guesses))
            samples.append(_by_class(right, support, guessed, labels) | {"accuracy": right.sum() / len(gold)})
    else:
        draws = (random.integers(len(gold), size=len(gold)) for _ in range(_RESAMPLES))
        samples = [score_outputs(gold[rows], outputs[rows], labels) for rows in draws]
    defined = {
        metric: [sample[metric] for sample in samples if sample[metric] is not None]
        for metric in dict.fromkeys(itertools.chain(*METRICS.values()))
        if scores.get(metric) is not None
    }
    return scores | {
        "intervals": {m: np.quantile(each, [0.025, 0.975]).tolist() for m, each in defined.items() if each}
    }


def score_marks(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """Both are bool [rows, labels]. Accuracy is the share of rows whose labels are all right."""
    right, support, guessed = (gold & predicted).sum(axis=0), gold.sum(axis=0), predicted.sum(axis=0)
    accuracy, micro = (gold == predicted).all(axis=1).mean(), _ratio(2 * right.sum(), support.sum() + guessed.sum())
    by_class = _by_class(right, support, guessed, labels) | {"f1_pos_neg": None}
    return {"examples": len(gold), "accuracy": float(accuracy), "micro_f1": micro, **by_class}


def score_values(gold: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    errors = predicted.astype(np.float64) - gold
    varies = np.ptp(gold) > 0 and np.ptp(predicted) > 0
    return {
        "examples": len(gold),
        "pearson": float(np.corrcoef(gold, predicted)[0, 1]) if varies else None,
        "mae": float(np.abs(errors).mean()),
        "mse": float((errors**2).mean()),
    }


def score(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """`gold` and `predicted` are positions in `labels`. The confusion matrix has a row per gold label."""
    count = len(labels)
    right, support, guessed = (np.bincount(ids, minlength=count) for ids in (gold[gold == predicted], gold, predicted))
    scores = {"examples": len(gold), "accuracy": _ratio(right.sum(), len(gold))}
    scores |= _by_class(right, support, guessed, labels)
    if count > _MOST_CLASSES_FOR_CONFUSION:
        return scores
    confusion = np.bincount(gold.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    return scores | {"confusion": {"labels": list(labels), "counts": confusion.tolist()}}


def _by_class(right: Any, support: Any, guessed: Any, labels: Sequence[str]) -> dict[str, Any]:
    right, support, guessed = right.tolist(), support.tolist(), guessed.tolist()
    classes = {
        label: {
            "precision": _ratio(right[i], guessed[i]),
            "recall": _ratio(right[i], support[i]),
            "f1": _ratio(2 * right[i], support[i] + guessed[i]),
            "examples": int(support[i]),
        }
        for i, label in enumerate(labels)
    }
    # SemEval's official metric leaves out the neutral class's own F1, but not its errors.
    polar = [each["f1"] for label, each in classes.items() if label.lower() in ("positive", "negative")]
    return {
        "macro_f1": _mean([each["f1"] for each in classes.values()]),
        "macro_recall": _mean([each["recall"] for each in classes.values()]),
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


def metrics_in(splits: Iterable[Mapping[str, Any]]) -> list[str]:
    defined = {metric for scores in splits for metric, value in scores.items() if value is not None}
    return [metric for metric in (*PERCENTAGES, "pearson", "mae", "mse") if metric in defined]

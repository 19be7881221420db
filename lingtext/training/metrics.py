"""Scores, from 0 to 1 in classification. One that the data leaves undefined is None."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

# Those that can choose the best epoch and head, by task. The first is the default.
METRICS = {
    "classification": ("macro_f1", "accuracy", "macro_recall", "f1_pos_neg"),
    "regression": ("mse", "mae", "pearson"),
}


def metric_of(config: ConfigDict) -> str:
    return METRICS[config.task][0] if config.train.metric == "auto" else config.train.metric


def merit(scores: dict[str, Any], metric: str) -> float:
    """The metric, turned so that higher is better."""
    return -np.inf if scores[metric] is None else -scores[metric] if metric in ("mse", "mae") else scores[metric]


def score_outputs(gold: np.ndarray, outputs: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """From logits [rows, classes], or from values [rows, 1] where there are no `labels`."""
    return score(gold, outputs.argmax(axis=1), labels) if labels else score_values(gold, outputs[:, 0])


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
    confusion = np.bincount(gold.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    right, support, guessed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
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
        "examples": len(gold),
        "accuracy": _ratio(right.sum(), len(gold)),
        "macro_f1": _mean([each["f1"] for each in classes.values()]),
        "macro_recall": _mean([each["recall"] for each in classes.values()]),
        "f1_pos_neg": _mean(polar) if len(polar) == 2 and None not in polar else None,
        "classes": classes,
        "confusion": {"labels": list(labels), "counts": confusion.tolist()},
    }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))

"""The loss of each task, in NumPy, for the small problems that L-BFGS solves."""

import numpy as np
from scipy import special


def loss_and_slopes(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted sum over rows, and its gradient [rows, outputs]. The labels' type and shape tell the task."""
    if labels.dtype.kind == "f":
        slopes = outputs - labels[:, None]
        losses = slopes[:, 0] ** 2 / 2
    elif labels.ndim == 2:
        losses, slopes = (np.logaddexp(0, outputs) - labels * outputs).sum(axis=1), special.expit(outputs) - labels
    else:
        logs, rows = special.log_softmax(outputs, axis=1), np.arange(len(labels))
        losses, slopes = -logs[rows, labels], np.exp(logs)
        slopes[rows, labels] -= 1
    return float(weights @ losses), slopes * weights[:, None]

"""The loss of each task, in NumPy, for the small problems that L-BFGS solves."""

import numpy as np
from scipy import special

from lingtext.core.settings import Task


def loss_and_gradient(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task
) -> tuple[float, np.ndarray]:
    """Returns the weighted sum of the rows' losses, and its gradient with respect to `outputs` [rows, outputs]."""
    if task == Task.REGRESSION:
        gradient = outputs - labels[:, None]
        losses = gradient[:, 0] ** 2 / 2
    elif task == Task.MULTILABEL:
        losses, gradient = (np.logaddexp(0, outputs) - labels * outputs).sum(axis=1), special.expit(outputs) - labels
    else:
        logs, rows = special.log_softmax(outputs, axis=1), np.arange(len(labels))
        losses, gradient = -logs[rows, labels], np.exp(logs)
        gradient[rows, labels] -= 1
    return float(weights @ losses), gradient * weights[:, None]

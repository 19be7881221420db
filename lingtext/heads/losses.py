"""The loss of each task, in NumPy, for the small problems that L-BFGS solves."""

import numpy as np

from lingtext.core.settings import Task


def loss_and_gradient(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task
) -> tuple[float, np.ndarray]:
    """Returns the weighted sum of the rows' losses, and its gradient with respect to `outputs` [rows, outputs]."""
    if task == Task.CLASSIFICATION:
        gold = np.arange(len(labels)), labels
        gradient = outputs - outputs.max(axis=1, keepdims=True)
        losses = -gradient[gold]
        sums = np.exp(gradient, out=gradient).sum(axis=1)
        losses += np.log(sums)
        gradient[gold] -= sums
        gradient *= (weights / sums)[:, None]
    else:
        if task == Task.REGRESSION:
            gradient = outputs - labels[:, None]
            losses = gradient[:, 0] ** 2 / 2
        else:
            powers = np.exp(-np.abs(outputs))  # several times as quick as `expit` and `logaddexp`
            gradient = np.where(outputs > 0, 1, powers) / (1 + powers) - labels
            losses = (np.log(1 + powers) + outputs.clip(0) - labels * outputs).sum(axis=1)
        gradient *= weights[:, None]
    return float(np.sum(weights * losses, dtype=np.float64)), gradient

"""The top model of a stack, which combines the outputs of its members into logits or a value."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from lingtext.core.settings import Task
from lingtext.heads.losses import loss_and_gradient

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000
_MOST_OUTPUTS_TO_CROSS = 20
# Both penalties are added to a loss that is summed over rows, so they matter less the more rows there are.
_TRUST_PENALTY = 1.0
_CROSS_PENALTY = 30.0


class Blend(NamedTuple):
    trust: np.ndarray  # [members]: each member's weight, at least 0
    across: np.ndarray  # [members, outputs, classes]: weights between classes; empty if there are too many classes
    bias: np.ndarray  # [classes]

    def part(self, member: int, outputs: np.ndarray) -> np.ndarray:
        """Returns what one member's outputs [rows, outputs] add to the logits or values [rows, classes]."""
        weighted = _by_class(outputs, len(self.bias)) * float(self.trust[member])
        return weighted + outputs @ self.across[member].astype(outputs.dtype) if self.across.size else weighted


def _by_class(outputs: np.ndarray, classes: int) -> np.ndarray:
    """Expands a binary model's single output into two logits of opposite sign."""
    return outputs if outputs.shape[-1] == classes else np.concatenate([-outputs, outputs], axis=-1)


def fit_blend(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task, may_cross: bool = True
) -> Blend:
    """Fits a blend to the members' `outputs` [rows, members, outputs]. Regression labels must be standardised.

    `may_cross` allows weights between classes, so that a high score for one star can count towards two stars.
    With few rows those weights stay near 0.
    """
    return _fit(outputs, labels, weights, task, cross=may_cross and 2 < outputs.shape[2] <= _MOST_OUTPUTS_TO_CROSS)[0]


def held_out_loss(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task) -> float:
    """Returns the loss of one member's outputs [rows, outputs] at their best scale. It is less noisy than accuracy."""
    return _fit(outputs[:, None], labels, weights, task, cross=False)[1]


def _fit(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task, cross: bool) -> tuple[Blend, float]:
    _, members, size = outputs.shape
    sample = slice(None, None, 1 + len(labels) // min(_MOST_ROWS, _MOST_CELLS // size))
    outputs, labels, weights = outputs[sample].astype(np.float64), labels[sample], weights[sample]
    classes, equal_trust = (1, 1 / members) if task == Task.REGRESSION else (max(size, 2), 2 / members)
    by_member = _by_class(outputs, classes).swapaxes(0, 1).reshape(members, -1)  # [members, rows * classes]
    crossed = outputs.reshape(len(outputs), members * size)[:, : members * size * cross]

    def unpack(values: np.ndarray) -> Blend:
        trust, bias, across = np.split(values, [members, members + classes])
        return Blend(trust, across.reshape(members, size * cross, classes), bias)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        trust, across, bias = unpack(values)
        logits = (trust @ by_member).reshape(-1, classes) + crossed @ across.reshape(-1, classes) + bias
        loss, errors = loss_and_gradient(logits, labels, weights, task)
        gradient = [by_member @ errors.ravel(), errors.sum(axis=0), (crossed.T @ errors).ravel()]
        offsets = values - start
        return (loss + penalties @ offsets**2 / 2) / total, (np.concatenate(gradient) + penalties * offsets) / total

    sizes = [members, classes, members * size * classes * cross]
    start, penalties = np.repeat([equal_trust, 0, 0], sizes), np.repeat([_TRUST_PENALTY, 1, _CROSS_PENALTY], sizes)
    total = max(len(labels), 1)
    bounds = optimize.Bounds(np.repeat([0, -np.inf, -np.inf], sizes), np.inf)
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return unpack(found.x), found.fun

"""The top model of a stack, which combines the outputs of its members into logits or a value."""

from typing import NamedTuple

import numpy as np

from lingtext.core.settings import Task
from lingtext.heads.losses import loss_and_gradient
from lingtext.kernels.products import scale_columns

MOST_OUTPUTS_TO_CROSS = 20
_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000
# The penalties are added to a loss that is summed over rows, so they matter less the more rows there are.
_TRUST_PENALTY, _BIAS_PENALTY, _CROSS_PENALTY = 1.0, 1.0, 30.0


class Blend(NamedTuple):
    trust: np.ndarray  # [members]: each member's weight, at least 0
    across: np.ndarray  # [members, outputs, classes]: weights between classes; empty if there are too many classes
    bias: np.ndarray  # [classes]
    scales: np.ndarray | None = None  # [classes]: a factor on all the members' outputs, in the multilabel task

    def part(self, member: int, outputs: np.ndarray, classes: np.ndarray | slice, scale: float = 1.0) -> np.ndarray:
        """Returns what `scale` times one member's outputs [rows, outputs] add to the logits or values [rows, classes].

        Without weights between classes, the outputs may be those of only some `classes`. They may be overwritten.
        """
        trust = float(self.trust[member])
        if self.across.size:
            weights = (self.across[member] + trust * np.eye(len(self.bias))) * scale
            return outputs @ weights.astype(outputs.dtype)
        if self.scales is None:
            outputs *= trust * scale
        else:
            outputs = np.ascontiguousarray(outputs)
            scale_columns(outputs, (trust * scale * self.scales[classes]).astype(np.float32))
        is_pair = (outputs.shape[1], len(self.bias)) == (1, 2)  # its one output gives two logits of opposite sign
        return np.hstack([-outputs, outputs]) if is_pair else outputs


def fit_blend(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task, may_cross: bool = True
) -> Blend:
    """Fits a blend to the members' `outputs` [rows, members, outputs]. Regression labels must be standardised.

    `may_cross` allows weights between classes, so that a high score for one star can count towards two stars.
    With few rows those weights stay near 0.
    """
    cross = may_cross and 2 < outputs.shape[2] <= MOST_OUTPUTS_TO_CROSS
    return _fit(outputs, labels, weights, task, cross, tolerance=1e-7)[0]


def held_out_loss(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task) -> float:
    """Returns the loss of one member's outputs [rows, outputs] at their best scale. It is less noisy than accuracy."""
    return _fit(outputs[:, None], labels, weights, task, cross=False, tolerance=1e-5)[1]


def _fit(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task, cross: bool, tolerance: float
) -> tuple[Blend, float]:
    from scipy import optimize  # slow to import, and checking a config does not need it

    _, members, size = outputs.shape
    sample = slice(None, None, 1 + len(labels) // min(_MOST_ROWS, _MOST_CELLS // size))
    labels, weights = labels[sample], weights[sample].astype(np.float32)
    classes, equal_trust = (1, 1 / members) if task == Task.REGRESSION else (max(size, 2), 2 / members)
    # [members, classes, rows]. With the rows last, NumPy's inner loops are long however few the classes are.
    inputs = np.ascontiguousarray(outputs[sample].transpose(1, 2, 0), np.float32)
    crossed, total = inputs[:, : size * cross], max(len(labels), 1)
    if task == Task.CLASSIFICATION:  # a softmax ignores what all the logits share
        inputs = inputs - inputs.mean(axis=1, keepdims=True) if size > 1 else np.hstack([-inputs, inputs])
    means, crossed_means = (values.sum(axis=2, dtype=np.float64) / total for values in (inputs, crossed))
    sizes = [members, classes, members * size * classes * cross]
    start = np.repeat([equal_trust, 0, 0], sizes)
    penalties = np.repeat([_TRUST_PENALTY, _BIAS_PENALTY, _CROSS_PENALTY], sizes)
    # L-BFGS takes far fewer steps on a well-conditioned problem. So its variables are rescaled to about equal
    # curvature, and its biases are those for centred inputs, which do not depend on the other weights.
    variances = np.einsum("mcr,mcr->mc", inputs, inputs, dtype=np.float64) / total - means**2
    units = np.full(len(start), np.sqrt(classes))
    units[:members] = 1 / np.sqrt(variances.mean(axis=1).clip(0) + _TRUST_PENALTY / total)

    def split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        trust, bias, across = np.split(values, [members, members + classes])
        return trust, across.reshape(members, size * cross, classes), bias

    def parameters(variables: np.ndarray) -> np.ndarray:
        trust, across, bias = split(values := variables * units)
        bias -= np.einsum("m,mc->c", trust, means) + np.einsum("moc,mo->c", across, crossed_means)
        return values

    def objective(variables: np.ndarray) -> tuple[float, np.ndarray]:
        trust, across, bias = split((values := parameters(variables)).astype(np.float32))
        logits = np.einsum("m,mcr->cr", trust, inputs)
        logits += bias[:, None]
        if cross:
            logits += np.tensordot(across, crossed, ([0, 1], [0, 1]))
        loss, errors = loss_and_gradient(logits.T, labels, weights, task)
        by_trust, by_across, by_bias = split(gradient := penalties * (values - start))
        by_bias += errors.sum(axis=0)
        by_trust += (np.einsum("mcr,rc->mc", inputs, errors) - means * by_bias).sum(axis=1)
        by_across += crossed @ errors - crossed_means[..., None] * by_bias
        return (loss + np.sum(penalties * (values - start) ** 2) / 2) / total, gradient * units / total

    first = start.astype(float)
    split(first)[2][:] = equal_trust * means.sum(axis=0)
    bounds = optimize.Bounds(np.repeat([0, -np.inf, -np.inf], sizes), np.inf)
    found = optimize.minimize(objective, first / units, jac=True, method="L-BFGS-B", bounds=bounds, tol=tolerance)
    return Blend(*split(parameters(found.x))), found.fun

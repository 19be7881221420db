"""The top of a stack: from each block's outputs to logits or a value."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from lingtext.heads.losses import loss_and_slopes

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000
_MOST_OUTPUTS_TO_CROSS = 20
# Both weigh against the loss summed over rows, so they matter less the more rows there are.
_TRUST_PENALTY = 1.0
_CROSS_PENALTY = 30.0


class Blend(NamedTuple):
    trust: np.ndarray  # [blocks], from 0
    mixes: np.ndarray  # [blocks, outputs, classes]: the trust on the diagonal, plus the terms across classes
    bias: np.ndarray  # [classes]


def fit_blend(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, may_cross: bool = True) -> Blend:
    """`outputs` are [rows, blocks, outputs], and values among the `labels` are standardised.

    Terms across classes let a high score for one star count towards two stars. With few rows they stay near 0.
    """
    return _fit(outputs, labels, weights, cross=may_cross and 2 < outputs.shape[2] <= _MOST_OUTPUTS_TO_CROSS)[0]


def held_out_loss(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The loss of one block's outputs [rows, outputs] at their best scale. It is steadier than accuracy."""
    return _fit(outputs[:, None], labels, weights, cross=False)[1]


def _fit(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, cross: bool) -> tuple[Blend, float]:
    _, blocks, size = outputs.shape
    is_value, every = (
        labels.dtype.kind == "f",
        slice(None, None, 1 + len(labels) // min(_MOST_ROWS, _MOST_CELLS // size)),
    )
    flat, labels, weights = outputs[every].reshape(-1, blocks * size).astype(np.float64), labels[every], weights[every]
    # One output for two classes raises the second's logit and lowers the first's.
    diagonal = np.eye(size) if is_value or size > 1 else np.array([[-1.0, 1.0]])
    classes, usual = diagonal.shape[1], (1 if is_value else 2) / blocks

    def unpack(values: np.ndarray) -> Blend:
        trust, bias, across = np.split(values, [blocks, blocks + classes])
        return Blend(trust, trust[:, None, None] * diagonal + (across.reshape(blocks, size, -1) if cross else 0), bias)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        blend = unpack(values)
        loss, errors = loss_and_slopes(flat @ blend.mixes.reshape(-1, classes) + blend.bias, labels, weights)
        by_mix = (flat.T @ errors).reshape(blocks, size, classes)
        gradient = [(by_mix * diagonal).sum(axis=(1, 2)), errors.sum(axis=0), by_mix.ravel() if cross else np.zeros(0)]
        offsets = values - start
        return (loss + penalties @ offsets**2 / 2) / total, (np.concatenate(gradient) + penalties * offsets) / total

    sizes = [blocks, classes, blocks * size * classes * cross]
    start, penalties = np.repeat([usual, 0, 0], sizes), np.repeat([_TRUST_PENALTY, 1, _CROSS_PENALTY], sizes)
    total = max(len(labels), 1)
    bounds = optimize.Bounds(np.repeat([0, -np.inf, -np.inf], sizes), np.inf)
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return unpack(found.x), found.fun

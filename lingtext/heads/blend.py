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
    across: np.ndarray  # [blocks, outputs, classes], or empty: many classes could not afford their square
    bias: np.ndarray  # [classes]

    def part(self, block: int, outputs: np.ndarray) -> np.ndarray:
        """What one block's outputs [rows, outputs] add to the logits or values [rows, classes]."""
        own = _by_class(outputs, len(self.bias)) * float(self.trust[block])
        return own + outputs @ self.across[block].astype(outputs.dtype) if self.across.size else own


def _by_class(outputs: np.ndarray, classes: int) -> np.ndarray:
    """One output for two classes raises the second's logit and lowers the first's."""
    return outputs if outputs.shape[-1] == classes else np.concatenate([-outputs, outputs], axis=-1)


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
    every = slice(None, None, 1 + len(labels) // min(_MOST_ROWS, _MOST_CELLS // size))
    outputs, labels, weights = outputs[every].astype(np.float64), labels[every], weights[every]
    classes, usual = (1, 1 / blocks) if labels.dtype.kind == "f" else (max(size, 2), 2 / blocks)
    by_block = _by_class(outputs, classes).swapaxes(0, 1).reshape(blocks, -1)  # [blocks, rows * classes]
    crossed = outputs.reshape(len(outputs), blocks * size)[:, : blocks * size * cross]

    def unpack(values: np.ndarray) -> Blend:
        trust, bias, across = np.split(values, [blocks, blocks + classes])
        return Blend(trust, across.reshape(blocks, size * cross, classes), bias)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        trust, across, bias = unpack(values)
        logits = (trust @ by_block).reshape(-1, classes) + crossed @ across.reshape(-1, classes) + bias
        loss, errors = loss_and_slopes(logits, labels, weights)
        gradient = [by_block @ errors.ravel(), errors.sum(axis=0), (crossed.T @ errors).ravel()]
        offsets = values - start
        return (loss + penalties @ offsets**2 / 2) / total, (np.concatenate(gradient) + penalties * offsets) / total

    sizes = [blocks, classes, blocks * size * classes * cross]
    start, penalties = np.repeat([usual, 0, 0], sizes), np.repeat([_TRUST_PENALTY, 1, _CROSS_PENALTY], sizes)
    total = max(len(labels), 1)
    bounds = optimize.Bounds(np.repeat([0, -np.inf, -np.inf], sizes), np.inf)
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return unpack(found.x), found.fun

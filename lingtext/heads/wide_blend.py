"""Blends for many classes or labels. They learn from the few cells of [rows, classes] that decide what a text gets."""

import numpy as np
from scipy import special

from lingtext.core.settings import Task
from lingtext.heads.blend import Blend
from lingtext.heads.losses import loss_and_gradient

_RIVALS, _MOST_CELLS = 3, 100_000
# On what sets one class or label apart from the others of its size. As in `blend`, the loss is summed over rows.
_CLASS_BIAS_PENALTY, _LABEL_BIAS_PENALTY, _LABEL_SCALE_PENALTY = 100.0, 4.0, 25.0
_NEWTON_STEPS = 8


def blend_classes(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, searched: np.ndarray, sizes: np.ndarray
) -> Blend:
    """Fits a blend to each row's few likeliest classes, and then its temperature to all of them.

    Over many classes, most of the cross-entropy is about the order of the unlikely ones, and a blend that minimises it
    is less accurate than its best member.

    Args:
        outputs: The members' outputs, [rows, members, searched classes].
        labels: [rows], each row's class as a position in `searched`.
        weights: [rows].
        searched: The classes that `outputs` are for, which may be a sample.
        sizes: The total weight of each of all the classes.
    """
    from scipy import optimize  # slow to import, and checking a config does not need it

    members, logs = outputs.shape[1], np.log1p(sizes) - np.log1p(sizes)[searched].mean()
    rivals = np.argpartition(-outputs.sum(axis=1), _RIVALS - 1, axis=1)[:, :_RIVALS]
    rows, places = np.nonzero(rivals == labels[:, None])
    inputs = outputs[rows[:, None], :, rivals[rows]].astype(np.float64)  # [rows, rivals, members]
    classes, total = searched[rivals[rows]], max(len(rows), 1)
    start = np.repeat([2 / members, 0], [members, 1 + len(sizes)])
    penalties = np.repeat([1, _CLASS_BIAS_PENALTY], [members + 1, len(sizes)])

    def bias_of(values: np.ndarray) -> np.ndarray:
        return values[members] * logs + values[members + 1 :]

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ values[:members] + bias_of(values)[classes]
        loss, errors = loss_and_gradient(logits, places, weights[rows], Task.CLASSIFICATION)
        by_bias, moved = np.bincount(classes.ravel(), errors.ravel(), len(sizes)), values - start
        gradient = np.concatenate([np.einsum("rk,rkm->m", errors, inputs), [by_bias @ logs], by_bias])
        return (loss + penalties @ moved**2 / 2) / total, (gradient + penalties * moved) / total

    bounds = optimize.Bounds(np.repeat([0, -np.inf], [members, 1 + len(sizes)]), np.inf)
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
    trust, bias, sample = found[:members], bias_of(found), slice(None, None, 1 + len(labels) // 2000)
    logits = np.einsum("rmc,m->rc", outputs[sample], trust) + bias[searched]

    def loss_at(power: float) -> float:
        loss = loss_and_gradient(logits * np.exp(power), labels[sample], weights[sample], Task.CLASSIFICATION)[0]
        return loss + power**2

    scale = np.exp(optimize.minimize_scalar(loss_at, bounds=(-3, 3), options={"xatol": 0.01}).x)
    return Blend(trust * scale, np.zeros(0), bias * scale)


def blend_labels(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, searched: np.ndarray, sizes: np.ndarray
) -> Blend:
    """Fits a blend with a scale and a bias for each label, to `outputs` [rows, members, labels] and 0 or 1 `labels`.

    Both first follow from the label's frequency, by a rule that all the labels fit together. Each label then departs
    from that rule as far as its own rows bear out, so a rare one borrows nearly all from the rest. The arguments
    are for the `searched` labels, which may be a sample, and `sizes` has the number of rows of each of all the labels.
    """
    from scipy import optimize

    members = outputs.shape[1]
    logs = np.log1p(sizes) - np.average(np.log1p(sizes), weights=sizes + 1e-9)
    rows, columns, shares = _telling_cells(outputs.sum(axis=1), labels)
    inputs, truth = outputs[rows, :, columns].astype(np.float64), labels[rows, columns]
    columns, log = searched[columns], logs[searched[columns]]
    shares, start = shares * weights[rows], np.repeat([2 / members, 0], [members, 3])

    def logits_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each cell's logit, and the scale and the blended output that it is made of."""
        scales, blended = np.exp(values[members] * logs)[columns], inputs @ values[:members]
        return scales * blended + values[members + 1] + values[members + 2] * log, scales, blended

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        (logits, scales, blended), moved = logits_of(values), values - start
        loss, errors = loss_and_gradient(logits[:, None], truth[:, None], shares, Task.MULTILABEL)
        scaled = errors[:, 0] * scales
        gradient = np.append(scaled @ inputs, [(scaled * blended) @ log, errors.sum(), errors[:, 0] @ log])
        return (loss + moved @ moved / 2) / len(labels), (gradient + moved) / len(labels)

    bounds = optimize.Bounds([0] * members + [-1, -np.inf, -np.inf], [np.inf] * members + [1, np.inf, np.inf])
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    stretch, shift = _own_corrections(logits_of(found)[0], truth, shares, columns, len(sizes))
    bias = (found[members + 1] + found[members + 2] * logs) * stretch + shift
    return Blend(found[:members], np.zeros(0), bias, np.exp(found[members] * logs) * stretch)


def _telling_cells(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the rows, the columns and the weights of cells that stand for all of [rows, labels].

    They are the true ones, the false ones with the highest scores, and a sample of the other false ones.
    """
    share = min(1.0, _MOST_CELLS / 2 / scores.size)
    is_sure = (labels > 0) | (scores >= np.quantile(scores[:: 1 + scores.size // 1_000_000], 1 - share))
    rows, columns = np.nonzero(is_sure | (np.random.default_rng(0).random(scores.shape, np.float32) < share))
    return rows, columns, np.where(is_sure[rows, columns], 1, 1 / share)


def _own_corrections(
    logits: np.ndarray, truth: np.ndarray, weights: np.ndarray, columns: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a factor and a shift for each label's logits, from Newton's method on all the labels at once."""
    stretch, shift = np.ones(count), np.zeros(count)
    centred = logits + 1  # around the logit where thresholds tend to lie, which a factor then leaves in place
    for _ in range(_NEWTON_STEPS):
        probabilities = special.expit(centred * stretch[columns] + shift[columns] - 1)
        errors, slopes = weights * (probabilities - truth), weights * probabilities * (1 - probabilities)
        terms = errors * centred, errors, slopes * centred**2, slopes * centred, slopes
        by_stretch, by_shift, a, b, c = np.array([np.bincount(columns, term, count) for term in terms], float)
        by_stretch, a = by_stretch + _LABEL_SCALE_PENALTY * (stretch - 1), a + _LABEL_SCALE_PENALTY
        by_shift, c = by_shift + _LABEL_BIAS_PENALTY * shift, c + _LABEL_BIAS_PENALTY
        # Long steps are cut short, since Newton's method overshoots where the probabilities are extreme.
        stretch = (stretch - ((c * by_stretch - b * by_shift) / (a * c - b * b)).clip(-0.3, 0.3)).clip(0)
        shift -= ((a * by_shift - b * by_stretch) / (a * c - b * b)).clip(-1, 1)
    return stretch, shift + stretch - 1

"""Turns a head's raw outputs into calibrated logits, or into values in the labels' units.

Class weights and tuned offsets are there to change which label is given, and must not change the probabilities. So they
are kept apart, as offsets. A logit plus its label's offset is a *margin*, and the margins decide the labels.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.labels import class_weights
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs

_OFFSETS = sorted(np.arange(-6, 7) / 4, key=abs)  # ties go to the smallest
_MOST_ROWS, _MOST_CELLS = 20_000, 2_000_000
# On the square of each fitted shift. It is added to a loss that is summed over rows, so it counts only if they are few.
_SHIFT_PENALTY = 4.0


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Selects the outputs of one of a head's candidates, and returns `outputs * scale + shift`.

    Saved models and checkpoints hold its fields under the key "reading".
    """

    candidates: int = 1
    candidate: int = 0
    scale: float = 1.0  # the inverse temperature, or in regression the labels' standard deviation
    shift: Sequence[float] = (0.0,)  # one for each class or for all, or in regression the labels' mean
    offsets: Sequence[float] = (0.0,)  # one for each class or for all

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        chosen = outputs.reshape(len(outputs), self.candidates, -1)[:, self.candidate]
        return chosen * np.float32(self.scale) + np.array(self.shift, np.float32)

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        return self(outputs) + np.array(self.offsets, np.float32)

    def favouring(self, offsets: np.ndarray) -> Calibration:
        """Returns a copy for outputs that are too high by `offsets`, as `favour_of` gives them."""
        if not offsets.any():
            return self
        return dataclasses.replace(self, shift=(-offsets).tolist(), offsets=offsets.tolist())

    def fitted(self, outputs: np.ndarray, gold: np.ndarray, labels: Sequence[str], settings: Settings) -> Calibration:
        """Returns a copy that is calibrated on dev, with any offsets that the settings ask for."""
        if settings.task == Task.REGRESSION:
            return self
        margins = self.margins(outputs)
        count = margins.shape[1]
        groups = []  # each marks the labels whose margins move together
        if settings.train.tune_cutoff and settings.task == Task.MULTILABEL:
            groups.append(np.ones(count, bool))
        if settings.train.tune_offsets:
            groups += [*np.eye(count, dtype=bool)] * 2  # two rounds of coordinate ascent
        # Without weights or offsets the likeliest label must be the one given, so only the temperature is fitted.
        expected_shift = np.zeros(count) + self.shift if groups or any(self.offsets) else None
        scale, shift = _scale_and_shift(margins, gold, settings.task, expected_shift)
        if expected_shift is None:
            return dataclasses.replace(self, scale=scale)
        metric, tuned = metric_of(settings), np.zeros(count)

        def score(moved: np.ndarray) -> float:
            return higher_is_better(score_outputs(gold, margins * scale + moved, labels, settings.task)[metric], metric)

        for group in groups:
            tuned = max((np.where(group, offset, tuned) for offset in _OFFSETS), key=score)
        return dataclasses.replace(self, scale=scale, shift=shift.tolist(), offsets=(tuned - shift).tolist())


def favour_of(settings: Settings, gold: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Returns how much `train.class_weights` raise each class's logit, [classes], given the training labels."""
    if settings.task != Task.CLASSIFICATION or settings.train.class_weights == "none":
        return np.zeros(1)
    logs = np.log(class_weights(gold, labels, settings.train.class_weights).clip(1e-3), dtype=np.float64)
    return logs - logs.mean()


def _scale_and_shift(
    margins: np.ndarray, gold: np.ndarray, task: Task, expected_shift: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Returns the factor and the shift [classes] that minimise the cross-entropy of the labels that the model has.

    The shift is kept near `expected_shift`, and is 0 without one.
    """
    from scipy import optimize  # slow to import, and prediction does not need it

    count, is_single = margins.shape[1], task == Task.CLASSIFICATION
    start = np.zeros(count) if expected_shift is None else expected_shift
    rows = np.flatnonzero(gold < count) if is_single else np.arange(len(gold))
    rows = rows[:: 1 + len(rows) // min(_MOST_ROWS, _MOST_CELLS // count)]
    # [classes, rows], so that NumPy's inner loops are long however few the classes are.
    inputs = np.ascontiguousarray(margins[rows].T, np.float64)
    is_right = np.arange(count)[:, None] == gold[rows] if is_single else gold[rows, :count].T > 0
    if is_single:
        inputs -= inputs.mean(axis=0)
    if not len(rows) or (spread := float(np.sqrt(np.mean(inputs**2)))) < 1e-9:
        return 1.0, start
    inputs /= spread
    # Platt's label smoothing, so that a small dev set with no mistakes does not make the model certain.
    smoothing = 1 / ((len(rows) if is_single else inputs.size) + 2)
    targets = np.where(is_right, 1 - smoothing, smoothing / (count - 1 if is_single else 1))

    def objective(variables: np.ndarray) -> tuple[float, np.ndarray]:
        factor, moved = np.exp(variables[0]), variables[1:]
        logits = inputs * factor + (start + moved)[:, None]
        if is_single:
            logits -= logits.max(axis=0)
            sums = (powers := np.exp(logits)).sum(axis=0)
            loss, errors = np.log(sums).sum(), powers / sums - targets
        else:
            loss, errors = np.logaddexp(0, logits).sum(), special.expit(logits) - targets
        loss += _SHIFT_PENALTY * np.sum(moved**2) / 2 - np.einsum("cr,cr", targets, logits)
        gradient = np.append(factor * np.einsum("cr,cr", errors, inputs), errors.sum(axis=1) + _SHIFT_PENALTY * moved)
        return loss / len(rows), gradient / len(rows)

    bounds = [(-3.0, 4.0)] + [(0.0, 0.0) if expected_shift is None else (-np.inf, np.inf)] * count
    first = np.append(np.log(spread).clip(-1, 2), np.zeros(count))
    found = optimize.minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    return float(np.exp(found[0]) / spread), start + found[1:]

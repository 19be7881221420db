"""Turns a head's raw outputs into calibrated logits, or into values in the labels' units.

Class weights and tuned offsets are there to change which label is given, and must not change the probabilities. So they
are kept apart, as offsets. A logit plus its label's offset is a *margin*, and the margins decide the labels.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from lingtext.core.settings import Settings, Task
from lingtext.evaluation import offsets as choosing
from lingtext.evaluation.labels import class_weights, position_of
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs

_OFFSETS = sorted(np.arange(-6, 7) / 4, key=abs)  # ties go to the smallest
_MOST_ROWS, _MOST_CELLS = 20_000, 2_000_000
# The bounds on the logarithm of the logits' spread, and the steps that find it to within a thousandth.
_POWERS, _HALVINGS = (-3.0, 4.0), 12
# On the square of each fitted shift. It is added to a loss that is summed over rows, so it counts only if they are few.
_SHIFT_PENALTY = 4.0
# A dev set of this size alone sets the margin of the none label, since it is the more like new texts.
_ROWS_FOR_NONE = 500

# Raw outputs [rows, outputs], and the rows' gold labels.
HeldOut = tuple[np.ndarray, np.ndarray]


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

    def fitted(
        self,
        dev: HeldOut | None,
        labels: Sequence[str],
        settings: Settings,
        out_of_fold: HeldOut | None = None,
        searched: np.ndarray | None = None,
    ) -> Calibration:
        """Returns a copy that is calibrated on any dev set, with the offsets that the settings ask for.

        `out_of_fold` are training rows, on which the head has calibrated itself. They help to choose the offsets.
        If they have only some labels, `searched` is bool [labels], and the others get their median cut-off.
        """
        if settings.task == Task.REGRESSION or not (dev or out_of_fold):
            return self
        train, is_multilabel = settings.train, settings.task == Task.MULTILABEL
        has_cutoffs = is_multilabel and (train.tune_cutoff or train.tune_offsets)
        scaled = (
            self._scaled(*dev, settings.task, train.tune_offsets or (has_cutoffs and not out_of_fold)) if dev else self
        )
        # Class weights are part of the margins, which the offsets that are chosen here add to.
        if out_of_fold and searched is not None:
            return scaled.with_cutoffs(dev, out_of_fold, searched, train.metric) if has_cutoffs else scaled
        held_out = [(scaled.margins(outputs), gold) for outputs, gold in filter(None, (out_of_fold, dev))]
        count = held_out[0][0].shape[1]
        margins = np.concatenate([margins for margins, _ in held_out])
        gold = np.concatenate([gold[:, :count] if is_multilabel else gold for _, gold in held_out])
        none, added = position_of(settings.data.none_label, labels[:count]), np.zeros(count)
        if has_cutoffs:
            added += choosing.for_labels(margins, gold, train.metric)
        elif train.tune_offsets and not is_multilabel:
            added += _best_on_grid(margins, gold, labels, settings)
        elif train.class_weights == "auto" and not is_multilabel:
            added += choosing.for_classes(margins, gold, labels, train.metric, none)
        if none is not None:
            margins, gold = held_out[-1] if len(held_out[-1][1]) >= _ROWS_FOR_NONE else (margins, gold)
            added[none] += choosing.for_none(margins + added, gold, none)
        return dataclasses.replace(scaled, offsets=(added + scaled.offsets).tolist()) if added.any() else scaled

    def with_cutoffs(self, dev: HeldOut | None, out_of_fold: HeldOut, searched: np.ndarray, metric: str) -> Calibration:
        """Returns a copy with a cut-off for each label, from rows that have only those where `searched` is true."""
        zeros, columns = np.zeros(len(searched)), np.flatnonzero(searched)
        held_out = [out_of_fold, *([(dev[0][:, columns], dev[1][:, columns])] if dev else [])]
        outputs, gold = map(np.concatenate, zip(*held_out, strict=True))
        margins = outputs * np.float32(self.scale) + (zeros + self.shift + self.offsets)[columns].astype(np.float32)
        added = zeros + np.median(own := choosing.for_labels(margins, gold, metric))
        added[columns] = own
        return dataclasses.replace(self, offsets=(added + self.offsets).tolist())

    def _scaled(self, outputs: np.ndarray, gold: np.ndarray, task: Task, may_shift: bool) -> Calibration:
        """Returns a copy whose probabilities fit these rows, and which gives the same labels as this one."""
        margins = self.margins(outputs)
        # Without weights or offsets the likeliest label must be the one given, so only the temperature is fitted.
        if not (may_shift or any(self.offsets)):
            return dataclasses.replace(self, scale=_scale_and_shift(margins, gold, task, None)[0])
        scale, shift = _scale_and_shift(margins, gold, task, np.zeros(margins.shape[1]) + self.shift)
        return dataclasses.replace(self, scale=scale, shift=shift.tolist(), offsets=(-shift).tolist())


def _best_on_grid(margins: np.ndarray, gold: np.ndarray, labels: Sequence[str], settings: Settings) -> np.ndarray:
    """Returns an offset for each class, from two rounds of coordinate ascent on the run's metric."""
    metric, tuned = metric_of(settings), np.zeros(margins.shape[1])

    def score(moved: np.ndarray) -> float:
        return higher_is_better(score_outputs(gold, margins + moved, labels, settings.task)[metric], metric)

    for is_moved in [*np.eye(len(tuned), dtype=bool)] * 2:
        tuned = max((np.where(is_moved, offset, tuned) for offset in _OFFSETS), key=score)
    return tuned


def favour_of(settings: Settings, gold: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Returns how much `train.class_weights` raise each class's logit, [classes], given the training labels."""
    if settings.task != Task.CLASSIFICATION or settings.train.class_weights in ("none", "auto"):
        return np.zeros(1)
    logs = np.log(class_weights(gold, labels, settings.train.class_weights).clip(1e-3), dtype=np.float64)
    return logs - logs.mean()


def _scale_and_shift(
    margins: np.ndarray, gold: np.ndarray, task: Task, expected_shift: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Returns the factor and the shift [classes] that minimise the cross-entropy of the labels that the model has.

    The shift is kept near `expected_shift`, and is 0 without one.
    """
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
            loss, errors = np.logaddexp(0, logits).sum(), scipy.special.expit(logits) - targets
        loss += _SHIFT_PENALTY * np.sum(moved**2) / 2 - np.einsum("cr,cr", targets, logits)
        gradient = np.append(factor * np.einsum("cr,cr", errors, inputs), errors.sum(axis=1) + _SHIFT_PENALTY * moved)
        return loss / len(rows), gradient / len(rows)

    if expected_shift is None:  # the slope has one sign change, and finding it spares the import of SciPy's optimizers
        return float(np.exp(_root(lambda power: objective(np.append(power, start))[1][0], *_POWERS)) / spread), start
    bounds, first = [_POWERS] + [(-np.inf, np.inf)] * count, np.append(np.log(spread).clip(-1, 2), np.zeros(count))
    options = {"method": "L-BFGS-B", "bounds": bounds, "options": {"ftol": 1e-7}}
    found = scipy.optimize.minimize(objective, first, jac=True, **options).x
    return float(np.exp(found[0]) / spread), start + found[1:]


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    """Returns, by bisection, about where a function turns from negative to positive, or else the nearer bound."""
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) < 0 else (low, middle)
    return (low + high) / 2

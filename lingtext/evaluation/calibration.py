"""Turns a head's raw outputs into calibrated logits, or into values in the labels' units."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs

_OFFSETS = sorted(np.arange(-6, 7) / 4, key=abs)  # ties go to the smallest
_CALIBRATION_ROWS = 20_000


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Selects the outputs of one of a head's candidates, and returns `outputs * scale + shift`.

    Saved models and checkpoints hold its fields under the key "reading".
    """

    candidates: int = 1
    candidate: int = 0
    scale: float = 1.0  # the inverse temperature, or in regression the labels' standard deviation
    shift: Sequence[float] = (0.0,)  # an offset for each class, or in regression the labels' mean

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        chosen = outputs.reshape(len(outputs), self.candidates, -1)[:, self.candidate]
        return chosen * np.float32(self.scale) + np.array(self.shift, np.float32)

    def fitted(self, outputs: np.ndarray, gold: np.ndarray, labels: Sequence[str], settings: Settings) -> Calibration:
        """Returns a copy with the temperature fitted on dev, and any offsets that the settings ask for."""
        if settings.task == Task.REGRESSION:
            return self
        tempered = dataclasses.replace(self, scale=_inverse_temperature(self(outputs), gold, settings.task))
        count = outputs.shape[1] // self.candidates
        groups = []  # each marks the labels whose logits move together
        if settings.train.tune_cutoff and settings.task == Task.MULTILABEL:
            groups.append(np.ones(count, bool))
        if settings.train.tune_offsets:
            groups += [*np.eye(count, dtype=bool)] * 2  # two rounds of coordinate ascent
        if not groups:
            return tempered
        logits, metric, shift = tempered(outputs), metric_of(settings), np.zeros(count)

        def score(moved: np.ndarray) -> float:
            return higher_is_better(score_outputs(gold, logits + moved, labels, settings.task)[metric], metric)

        for group in groups:
            shift = max((np.where(group, offset, shift) for offset in _OFFSETS), key=score)
        return dataclasses.replace(tempered, shift=shift.tolist())


def _inverse_temperature(logits: np.ndarray, gold: np.ndarray, task: Task) -> float:
    """Returns the factor for the logits that minimises cross-entropy. Labels that the model lacks are left out."""
    from scipy import optimize  # slow to import, and prediction does not need it

    rows = np.flatnonzero(gold < logits.shape[1]) if task == Task.CLASSIFICATION else np.arange(len(gold))
    rows = rows[:: 1 + len(rows) // _CALIBRATION_ROWS]
    logits, gold = logits[rows].astype(np.float64), gold[rows]
    if task == Task.MULTILABEL:  # each label of each row is a choice between two classes
        logits, gold = np.pad(logits.reshape(-1, 1), [(0, 0), (1, 0)]), gold[:, : logits.shape[1]].ravel()
    spread = (logits - logits.mean(axis=1, keepdims=True)).std() if len(gold) else 0
    if spread < 1e-9:
        return 1.0
    # Platt's label smoothing, so that a small dev set with no mistakes does not make the model certain.
    smoothing = 1 / (len(gold) + 2)
    right = logits[np.arange(len(gold)), gold]
    expected = ((1 - smoothing) * right + smoothing * (logits.sum(axis=1) - right) / (logits.shape[1] - 1)).mean()

    def loss(power: float) -> float:
        return special.logsumexp(logits * np.exp(power) / spread, axis=1).mean() - expected * np.exp(power) / spread

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 4), options={"xatol": 0.003}).x) / spread)

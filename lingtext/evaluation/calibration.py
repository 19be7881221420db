"""From a head's raw outputs to its logits or values. What this involves is fitted on dev."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, special

from lingtext.core.settings import Settings
from lingtext.evaluation.metrics import merit, metric_of, score_outputs

_OFFSETS = sorted(np.arange(-6, 7) / 4, key=abs)  # ties go to the smallest
_CALIBRATION_ROWS = 20_000


@dataclasses.dataclass(frozen=True)
class Reading:
    """`outputs * scale + shift`, for one of the candidates that a head trains side by side."""

    candidates: int = 1
    candidate: int = 0
    scale: float = 1.0  # one over the temperature, or in regression the labels' spread
    shift: Sequence[float] = (0.0,)  # for each class, or in regression the labels' mean

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        chosen = outputs.reshape(len(outputs), self.candidates, -1)[:, self.candidate]
        return chosen * np.float32(self.scale) + np.array(self.shift, np.float32)

    def fitted(self, outputs: np.ndarray, gold: np.ndarray, labels: Sequence[str], settings: Settings) -> Reading:
        """Calibrated, and with offsets if the config asks for them. Regression is left as it is."""
        if not labels:
            return self
        reading = dataclasses.replace(self, scale=_inverse_temperature(self(outputs), gold))
        if not settings.train.tune_offsets:
            return reading
        logits = reading(outputs)
        shift = np.zeros(logits.shape[1])

        def merit_with(label: int, offset: Any) -> float:
            moved = logits + np.where(np.arange(len(shift)) == label, offset, shift)
            return merit(score_outputs(gold, moved, labels), metric_of(settings))

        for label in [*range(len(shift))] * 2:
            shift[label] = max(_OFFSETS, key=lambda offset: merit_with(label, offset))
        return dataclasses.replace(reading, shift=shift.tolist())


def _inverse_temperature(logits: np.ndarray, gold: np.ndarray) -> float:
    rows = np.flatnonzero(gold < logits.shape[1]) if gold.ndim == 1 else np.arange(len(gold))
    rows = rows[:: 1 + len(rows) // _CALIBRATION_ROWS]
    logits, gold = logits[rows].astype(np.float64), gold[rows]
    if gold.ndim == 2:  # each label of each row is a choice between two classes
        logits, gold = np.pad(logits.reshape(-1, 1), [(0, 0), (1, 0)]), gold[:, : logits.shape[1]].ravel()
    spread = (logits - logits.mean(axis=1, keepdims=True)).std() if len(gold) else 0
    if spread < 1e-9:
        return 1.0
    # As in Platt's method, one imagined mistake keeps a small dev set without any from making the model certain.
    doubt = 1 / (len(gold) + 2)
    right = logits[np.arange(len(gold)), gold]
    expected = ((1 - doubt) * right + doubt * (logits.sum(axis=1) - right) / (logits.shape[1] - 1)).mean()

    def loss(power: float) -> float:
        return special.logsumexp(logits * np.exp(power) / spread, axis=1).mean() - expected * np.exp(power) / spread

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 4), options={"xatol": 0.003}).x) / spread)

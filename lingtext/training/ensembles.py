"""Weighs the members of an ensemble on dev."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import class_weights
from lingtext.extraction.dataset import Dataset
from lingtext.heads.blend import fit_blend
from lingtext.heads.ensemble import Ensemble


def fit_mix(
    settings: Settings,
    head: Ensemble,
    data: Dataset,
    on_dev: Mapping[str, np.ndarray],
    offsets: Mapping[str, np.ndarray],
) -> tuple[dict[str, float], Calibration]:
    """Fits the members' weights and the calibration to their outputs `on_dev`. Without dev, the weights are equal.

    The copies of a member, which differ only in their seed, share its weight equally. `offsets` are what each member's
    decision rule adds to its logits, and the ensemble's rule starts from their weighted sum.
    """
    trust = np.full(len(head.members), 1 / len(head.members))
    if on_dev and len(head.members) > 1:
        means = [np.mean([on_dev[name] + offsets[name] for name in head.copies(m)], axis=0) for m in head.members]
        found = _member_weights(settings, np.stack(means, axis=1), data.gold("dev"), data.labels)
        trust = found / found.sum() if found.any() else trust
    shares = zip(head.members, (trust / head.seeds).tolist(), strict=True)
    weights = {name: share for member, share in shares for name in head.copies(member)}
    favour = sum((share * offsets[name].astype(np.float64) for name, share in weights.items()), np.zeros(1))
    calibration = Calibration().favouring(favour)
    if on_dev:
        margins = mixed(weights, on_dev) + favour.astype(np.float32)
        calibration = calibration.fitted((margins, data.gold("dev")), data.labels_of("dev"), settings)
    # The calibration was fitted to outputs that include the offsets, but the saved model's outputs will not.
    shift = calibration.shift + calibration.scale * favour
    return weights, dataclasses.replace(calibration, shift=shift.tolist())


def mixed(weights: Mapping[str, float], outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns the weighted sum of the members' outputs."""
    return np.sum([np.float32(weight) * outputs[name] for name, weight in weights.items()], axis=0)


def _member_weights(settings: Settings, outputs: np.ndarray, gold: np.ndarray, labels: list[str]) -> np.ndarray:
    """Returns an unnormalised weight for each member, from their `outputs` [rows, members, outputs]."""
    weights = np.ones(len(gold))
    if settings.task == Task.REGRESSION:
        mean, spread = gold.mean(), gold.std() or 1
        outputs, gold = (outputs - mean) / spread, (gold - mean) / spread
    elif settings.task == Task.MULTILABEL:
        gold = gold[:, : len(labels)]
    else:  # without the rows whose label train lacks
        outputs, gold = outputs[gold < len(labels)], gold[gold < len(labels)]
        weights = class_weights(gold, labels, settings.train.class_weights)[gold]
    return fit_blend(outputs, gold, weights, settings.task, may_cross=False).trust

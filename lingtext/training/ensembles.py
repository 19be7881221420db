"""Weighs the members of an ensemble on dev."""

from collections.abc import Mapping

import numpy as np

from lingtext.core.settings import Settings, Task
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import class_weights
from lingtext.extraction.dataset import Dataset
from lingtext.heads.blend import fit_blend
from lingtext.heads.ensemble import Ensemble
from lingtext.inference.ensemble_model import Mix


def fit_mix(settings: Settings, head: Ensemble, data: Dataset, on_dev: Mapping[str, np.ndarray]) -> Mix:
    """Fits the members' weights to their outputs `on_dev`. Without dev, all the weights are equal.

    A member's seeds always get equal weights, since dev could tell them apart only by chance.
    """
    trust, calibration = np.full(len(head.members), 1 / len(head.members)), Calibration()
    if on_dev:
        means = np.stack([np.mean([on_dev[name] for name in head.copies(m)], axis=0) for m in head.members], axis=1)
        gold = data.splits["dev"].labels
        if len(head.members) > 1:
            found = _member_weights(settings, means, gold, data.labels)
            trust = found / found.sum() if found.any() else trust
        calibration = calibration.fitted(np.einsum("rmo,m->ro", means, trust), gold, data.labels_of("dev"), settings)
    shares = zip(head.members, (trust / head.seeds).tolist(), strict=True)
    return Mix({name: share for member, share in shares for name in head.copies(member)}, calibration)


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

"""Fits and runs an ensemble of trained heads."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext.data.dataset import Dataset, Features
from lingtext.data.labels import class_weights
from lingtext.heads.blend import fit_blend
from lingtext.heads.ensemble import Ensemble
from lingtext.models.wiring import Wiring
from lingtext.storage import State
from lingtext.training.reading import Reading


@dataclasses.dataclass
class Mix:
    """`reading(sum of weight * a head's outputs)`"""

    weights: dict[str, float]  # by head
    reading: Reading

    @classmethod
    def fit(cls, config: ConfigDict, head: Ensemble, data: Dataset, on_dev: Mapping[str, np.ndarray]) -> Mix:
        """A member's seeds count alike, since dev could tell them apart only by chance. Without dev, all do."""
        trust, reading = np.full(len(head.members), 1 / len(head.members)), Reading()
        if on_dev:
            means = np.stack([np.mean([on_dev[name] for name in head.copies(m)], axis=0) for m in head.members], axis=1)
            gold = data.splits["dev"].labels
            if len(head.members) > 1:
                found = _trust(config, means, gold, data.labels)
                trust = found / found.sum() if found.any() else trust
            reading = reading.fitted(np.einsum("rmo,m->ro", means, trust), gold, data.labels_of("dev"), config)
        shares = zip(head.members, (trust / head.seeds).tolist(), strict=True)
        return cls({name: share for member, share in shares for name in head.copies(member)}, reading)

    def __call__(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.reading(np.sum([np.float32(w) * outputs[name] for name, w in self.weights.items()], axis=0))

    def state(self) -> State:
        return dataclasses.asdict(self)


def _trust(config: ConfigDict, outputs: np.ndarray, gold: np.ndarray, labels: list[str]) -> np.ndarray:
    """[members], from their `outputs` [rows, members, outputs]."""
    weights = np.ones(len(gold))
    if not labels:
        mean, spread = gold.mean(), gold.std() or 1
        outputs, gold = (outputs - mean) / spread, (gold - mean) / spread
    elif gold.ndim == 2:
        gold = gold[:, : len(labels)]
    else:  # without the rows whose label train lacks
        outputs, gold = outputs[gold < len(labels)], gold[gold < len(labels)]
        weights = class_weights(gold, labels, config.train.class_weights)[gold]
    return fit_blend(outputs, gold, weights, may_cross=False).trust


@dataclasses.dataclass
class EnsembleModel:
    mix: Mix
    members: dict[str, Any]  # a MatrixModel or NetworkModel each
    step = None

    @property
    def blocks(self) -> list[Any]:
        return list(dict.fromkeys(block for member in self.members.values() for block in member.blocks))

    def outputs(self, features: Features) -> np.ndarray:
        return self.mix({name: member.outputs(features) for name, member in self.members.items()})

    def wirings(self) -> list[Wiring]:
        """Whose outputs add up to its own. Empty unless every member has one."""
        found = [member.wirings() for member in self.members.values()]
        if not all(found):
            return []
        reading, shift = self.mix.reading, np.array(self.mix.reading.shift) / len(found)

        def weighted(wiring: Wiring, weight: float) -> Wiring:
            return dataclasses.replace(wiring, reading=lambda raw: wiring.reading(raw) * weight * reading.scale + shift)

        return [weighted(own, self.mix.weights[name]) for name, (own,) in zip(self.members, found, strict=True)]

    def state(self) -> State:
        return self.mix.state()

"""A trained ensemble: a weighted sum of other heads' outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from lingtext.core.storage import State
from lingtext.evaluation.calibration import Reading
from lingtext.features.values import Features
from lingtext.inference.forward import Wiring


@dataclasses.dataclass
class Mix:
    """`reading(sum of weight * a head's outputs)`"""

    weights: dict[str, float]  # by head
    reading: Reading

    def __call__(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.reading(np.sum([np.float32(w) * outputs[name] for name, w in self.weights.items()], axis=0))

    def state(self) -> State:
        return dataclasses.asdict(self)


@dataclasses.dataclass
class EnsembleModel:
    mix: Mix
    members: dict[str, Any]  # a MatrixModel or FlaxModel each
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

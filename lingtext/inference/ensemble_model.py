"""A trained ensemble: a weighted sum of other heads' outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State
from lingtext.evaluation.calibration import Calibration
from lingtext.features.values import Features
from lingtext.inference.flax_model import FlaxModel
from lingtext.inference.forward import ForwardPass
from lingtext.inference.matrix_model import MatrixModel


@dataclasses.dataclass
class Mix:
    """Takes the weighted sum of several heads' outputs, and calibrates it."""

    weights: dict[str, float]  # by head
    calibration: Calibration

    def __call__(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.calibration(np.sum([np.float32(w) * outputs[name] for name, w in self.weights.items()], axis=0))

    def state(self) -> State:
        return {"weights": self.weights, "reading": dataclasses.asdict(self.calibration)}


@dataclasses.dataclass
class EnsembleModel:
    mix: Mix
    members: dict[str, HeadModel]
    step = None

    @property
    def calibration(self) -> Calibration:
        return self.mix.calibration

    @property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(block for member in self.members.values() for block in member.blocks))

    def outputs(self, features: Features) -> np.ndarray:
        return self.mix({name: member.outputs(features) for name, member in self.members.items()})

    def forward_passes(self) -> list[ForwardPass]:
        """Returns a pass for each member, scaled so that they sum to the ensemble. Empty if any member has none."""
        passes = [member.forward_passes() for member in self.members.values()]
        if not all(passes):
            return []
        scale, shift = self.mix.calibration.scale, np.array(self.mix.calibration.shift) / len(passes)

        def weighted(forward: ForwardPass, weight: float) -> ForwardPass:
            return dataclasses.replace(
                forward, calibration=lambda raw: forward.calibration(raw) * weight * scale + shift
            )

        return [
            weighted(forward, self.mix.weights[name]) for name, (forward,) in zip(self.members, passes, strict=True)
        ]

    def state(self) -> State:
        return self.mix.state()


HeadModel = MatrixModel | FlaxModel | EnsembleModel

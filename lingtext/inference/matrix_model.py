"""A trained matrix head, such as the stack or a scikit-learn model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State, load_state
from lingtext.evaluation.calibration import Reading
from lingtext.features.values import Features
from lingtext.heads import Examples, MatrixHead
from lingtext.inference.forward import Inlet, Wiring


class MatrixModel:
    """A head with the scaling and the choice of columns that it was fitted under."""

    step = None

    def __init__(self, head: MatrixHead, blocks: Sequence[Block], classes: int, columns: State) -> None:
        self.head, self.classes, self.columns = head, classes, columns
        self.reading = Reading()
        self.blocks = [block for block in blocks if block.name in columns]

    def examples(self, features: Features) -> Examples:
        inlets = {block.name: Inlet(block, 0, [], **self.columns[block.name]) for block in self.blocks}
        return Examples({name: inlet.values(features) for name, inlet in inlets.items()}, self.classes)

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        return self.reading(np.asarray(self.head.scores(self.examples(features)), np.float32))

    def wirings(self) -> list[Wiring]:
        """Its one, or none for a head that is not made of linear layers."""
        state = self.head.state
        if "kernels" not in state:
            return []
        inlets = [Inlet(b, 0, [state["kernels"][b.name]], **self.columns[b.name]) for b in self.blocks]
        layers = [(None, state["bias"]), *((each["kernel"], each["bias"]) for each in state.get("layers", []))]
        return [Wiring(inlets, layers, self.reading)]

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Follows a block that has been cut down to these columns."""
        its, kernels = self.columns[block], self.head.state["kernels"]
        its["scaling"] = {key: values[columns] for key, values in its["scaling"].items()}
        kernels[block] = kernels[block][columns if its["kept"] is None else np.isin(its["kept"], columns)]
        its["kept"] = None if its["kept"] is None else np.flatnonzero(np.isin(columns, its["kept"]))

    def state(self) -> State:
        return {"columns": self.columns, "weights": self.head.state, "reading": dataclasses.asdict(self.reading)}

    @classmethod
    def load(cls, folder: Path, head: MatrixHead, blocks: Sequence[Block], classes: int) -> MatrixModel:
        saved = load_state(folder)
        head.state = saved["weights"]
        model = cls(head, blocks, classes, saved["columns"])
        model.reading = Reading(**saved["reading"])
        return model

"""A trained matrix head, such as the stack or a scikit-learn model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.core.settings import Task
from lingtext.core.storage import State, load_state
from lingtext.evaluation.calibration import Calibration
from lingtext.features.extractor import Matrix
from lingtext.features.values import Features
from lingtext.heads import Examples, MatrixHead
from lingtext.heads.linear import layers_of
from lingtext.heads.stack import Stack
from lingtext.inference.forward import BlockInput, ForwardPass, Scaling
from lingtext.inference.workdir import Run


class BlockColumns(TypedDict):
    scaling: Scaling
    kept: np.ndarray | None  # the columns that the head reads; None means all


class MatrixModel:
    """A fitted head, with the scaling and the selection of columns that it was trained on."""

    step = None

    def __init__(
        self, head: MatrixHead, blocks: Sequence[Block], task: Task, classes: int, columns: dict[str, BlockColumns]
    ) -> None:
        self.head, self.task, self.classes, self.columns = head, task, classes, columns
        self.calibration = Calibration()
        self.blocks = [block for block in blocks if block.name in columns]

    def examples(self, features: Features) -> Examples:
        block_inputs = {block.name: BlockInput(block, 0, [], **self.columns[block.name]) for block in self.blocks}
        return Examples(
            {name: block_input.values(features) for name, block_input in block_inputs.items()},
            self.classes,
            task=self.task,
        )

    def outputs(self, features: Features) -> np.ndarray:
        """Returns float32 logits [texts, classes], or values [texts, 1]."""
        return self.calibration(np.asarray(self.head.scores(self.examples(features)), np.float32))

    def forward_passes(self) -> list[ForwardPass]:
        """Returns the head's forward pass as a list of one, or an empty list if the head has no linear state."""
        state = self.head.state
        if "kernels" not in state:
            return []
        block_inputs = [BlockInput(b, 0, [state["kernels"][b.name]], **self.columns[b.name]) for b in self.blocks]
        return [ForwardPass(block_inputs, layers_of(state), self.calibration)]

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Drops the weights of all but these columns of a block, after its vocabulary has been pruned."""
        selection, kernels = self.columns[block], self.head.state["kernels"]
        selection["scaling"] = {key: values[columns] for key, values in selection["scaling"].items()}
        if (kept := selection["kept"]) is None:
            kernels[block] = kernels[block][columns]
        else:
            kernels[block] = kernels[block][np.isin(kept, columns)]
            selection["kept"] = np.flatnonzero(np.isin(columns, kept))

    def state(self) -> State:
        weights = self.head.state
        if isinstance(self.head, Stack):
            weights = weights | {"kernels": {name: _packed(kernel) for name, kernel in weights["kernels"].items()}}
        return {"columns": self.columns, "weights": weights, "reading": dataclasses.asdict(self.calibration)}

    @classmethod
    def load(cls, folder: Path, head: MatrixHead, run: Run) -> MatrixModel:
        saved = load_state(folder)
        head.state = saved["weights"]
        if isinstance(head, Stack):
            head.state["kernels"] = {name: _unpacked(kernel) for name, kernel in head.state["kernels"].items()}
        model = cls(head, run.blocks, run.settings.task, len(run.labels), saved["columns"])
        model.calibration = Calibration(**saved["reading"])
        return model


def _packed(kernel: Matrix) -> np.ndarray | State:
    """Returns a kernel in a form that `save_state` takes."""
    if isinstance(kernel, np.ndarray):
        return kernel
    # The weights are a matrix of one column, since `quantized` leaves vectors as they are.
    return {"weights": kernel.data[:, None], "outputs": kernel.indices, "offsets": kernel.indptr, "shape": kernel.shape}


def _unpacked(saved: np.ndarray | State) -> Matrix:
    if isinstance(saved, np.ndarray):
        return saved
    kernel = sparse.csr_array((saved["weights"].ravel(), saved["outputs"], saved["offsets"]), tuple(saved["shape"]))
    kernel.check_format()  # `times_sparse` checks no bounds
    return kernel

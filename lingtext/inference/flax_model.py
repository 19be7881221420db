"""A trained Flax head. JAX takes seconds to import, so it is left out wherever NumPy is about as quick."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.forks import jax_is_inherited
from lingtext.core.once import built_once
from lingtext.core.storage import State, load_state
from lingtext.evaluation.calibration import Calibration
from lingtext.features.backend import Embed
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.heads.linear import Layer
from lingtext.inference.backend import Backend, CompiledForward, Weights
from lingtext.inference.forward import BlockInput, Convolution, ForwardPass
from lingtext.inference.workdir import HeadFolder, Run

# Fewer texts than this are convolved in NumPy, so that a text of a new length never waits for the compiler.
_TEXTS_WORTH_COMPILING = 500


@dataclasses.dataclass
class FlaxModel:
    blocks: Sequence[Block]
    entries: Sequence[tuple[str, int, int]]  # see `models.network.Entry`
    weights: Weights  # NumPy arrays
    calibration: Calibration
    step: int
    backend: Backend
    # Returns the forward pass on JAX's devices, if there is one. It is called only when that pass is wanted.
    compiled: Callable[[], CompiledForward | None]
    is_on_devices: bool = True  # whether the weights are there already, so that the compiled pass is always used

    @classmethod
    def load(cls, folder: HeadFolder, run: Run, head: NetworkHead, step: int | None, backend: Backend) -> FlaxModel:
        """Opens the checkpoint at `step`, or the best on dev, which a finished run also keeps as plain arrays."""
        saved = load_state(folder.model) if (folder.model / "state.json").exists() else None
        if saved is None or step not in (None, saved["step"]):
            saved = backend.read_checkpoint(folder, run, head, step)
        blocks, weights = head.blocks_among(run.blocks, run.settings.model), saved["weights"]
        compiled = functools.partial(backend.compiled, run, head, weights)
        calibration = Calibration(**saved["reading"])
        return cls(
            blocks, saved["entries"], weights, calibration, saved["step"], backend, compiled, is_on_devices=False
        )

    def outputs(self, features: Features) -> np.ndarray:
        """Returns float32 logits [texts, classes], or values [texts, 1]."""
        forward = self._forward
        is_many = len(features.lengths) >= _TEXTS_WORTH_COMPILING
        is_worth_it = self.is_on_devices or (forward.convolution and is_many and not forward.encoders)
        if is_worth_it and (self.is_on_devices or not jax_is_inherited()) and (compiled := self._compiled):
            return self.calibration(compiled(features.only(self.blocks)))
        return forward.predict(forward.encoded(features))

    @built_once
    def _compiled(self) -> CompiledForward | None:
        return self.compiled()

    @built_once
    def _forward(self) -> ForwardPass:
        return self.forward_passes()[0]

    @property
    def tables_of_last_layer(self) -> list[str]:
        """The sparse blocks whose tables feed the output layer directly, and so have a column for each output."""
        last = len(self.weights["params"]["layers"]) - 1
        return [name for name, layer, size in self.entries if layer == last and not size]

    def forward_passes(self) -> list[ForwardPass]:
        """Returns the network's forward pass in NumPy, as a list of one."""
        weights = self.weights
        params, tables, scalings = weights["params"], weights["tables"], weights["fixed"].get("scalers", {})
        blocks, block_inputs, convolution = {block.name: block for block in self.blocks}, [], None
        encoders = {
            block.name: _embedder(block, weights, self.backend) for block in self.blocks if block.kind == "pieces"
        }
        blocks |= {name: Block(name, "dense", blocks[name].width) for name in encoders}
        layers: list[Layer] = []
        if "convolution" in params:
            inputs = [block for kind in ("ids", "token") for block in self.blocks if block.kind == kind]
            convolution = Convolution(
                inputs, tables, scalings, sorted(params["convolution"]["kernels"].values(), key=len)
            )
            layers.append(Layer.first(params["convolution"]["bias"]))
        for number in range(len(params["layers"])):
            layer, joining = params["layers"][f"layer{number}"], [entry for entry in self.entries if entry[1] == number]
            # The kernel's first rows are for the layer before, and then come those of each block.
            sizes = [len(layers[-1].bias) if layers else 0, *(size for *_, size in joining)]
            kernel, *parts = np.split(layer.get("kernel", np.zeros((0, 1))), np.cumsum(sizes)[:-1])
            for (name, _, size), part in zip(joining, parts, strict=True):
                kernels = [tables[name]] if name in tables else []
                if size:
                    kernels.append(part)
                block_inputs.append(BlockInput(blocks[name], len(layers), kernels, scalings[name]))
            layers.append(Layer(kernel, layer["bias"]))
        return [ForwardPass(block_inputs, layers, self.calibration, convolution, encoders)]

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Drops the weights of all but these columns of a sparse block, after its vocabulary has been pruned."""
        for group, key in ((self.weights["tables"], block), (self.weights["fixed"]["scalers"][block], "scale")):
            group[key] = group[key][columns]

    def state(self) -> State:
        calibration = dataclasses.asdict(self.calibration)
        return {"weights": self.weights, "entries": self.entries, "reading": calibration, "step": self.step}


def _embedder(block: Block, weights: Weights, backend: Backend) -> Embed:
    """Returns a function that runs a fine-tuned encoder. The weights go to the device on its first call."""

    @functools.cache
    def built() -> Embed:
        arrays = weights["fixed"]["encoders"][block.name] | weights["params"]["encoders"][block.name]
        stacks = [arrays[part] for part in ("frozen", "tuned") if part in arrays]
        layers = {name: np.concatenate([stack[name] for stack in stacks]) for name in arrays["tuned"]}
        return backend.embedder(json.loads(block.architecture), {"embeddings": arrays["embeddings"], "layers": layers})

    return lambda ids: built()(ids)

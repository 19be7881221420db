"""A trained Flax head. JAX takes seconds to import, so it is left out wherever NumPy is about as quick."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.storage import State, load_state
from lingtext.evaluation.calibration import Reading
from lingtext.features.backend import Embed
from lingtext.features.values import Features
from lingtext.heads import NetworkHead
from lingtext.inference.backend import Backend, Forward
from lingtext.inference.forward import Convolution, Inlet, Wiring
from lingtext.inference.workdir import HeadFolder, Run

# Fewer than this go through a convolution in NumPy, so that a text of a new length never waits for the compiler.
_TEXTS_WORTH_COMPILING = 500


@dataclasses.dataclass
class FlaxModel:
    blocks: Sequence[Block]
    entries: Sequence[tuple[str, int, int]]  # the network's
    weights: dict[str, Any]  # NumPy arrays
    reading: Reading
    step: int
    backend: Backend
    # Returns the forward pass on JAX's devices, if there is one. It is called only when that pass is wanted.
    compiled: Callable[[], Forward | None]
    is_on_devices: bool = True  # whether the weights are there already, so that the compiled pass is always used

    @classmethod
    def load(cls, place: HeadFolder, run: Run, head: NetworkHead, step: int | None, backend: Backend) -> FlaxModel:
        """Opens the checkpoint at `step`, or the one that did best on dev. A finished run has that as arrays too."""
        saved = load_state(place.model) if (place.model / "state.json").exists() else None
        if saved is None or step not in (None, saved["step"]):
            saved = backend.read_checkpoint(place, run, head, step)
        blocks, weights = head.blocks_among(run.blocks, run.settings.model), saved["weights"]
        compiled = functools.cache(lambda: backend.compiled(run, head, weights))
        reading = Reading(**saved["reading"])
        return cls(blocks, saved["entries"], weights, reading, saved["step"], backend, compiled, is_on_devices=False)

    def outputs(self, features: Features) -> np.ndarray:
        """float32 [texts, classes] of logits, or [texts, 1] of values."""
        wiring = self._wiring
        is_many = len(features.lengths) >= _TEXTS_WORTH_COMPILING
        is_worth_it = self.is_on_devices or (wiring.convolution and is_many and not wiring.encoders)
        if is_worth_it and (compiled := self.compiled()):
            return self.reading(compiled(features.only(self.blocks)))
        features = wiring.encoded(features)
        pooled = wiring.convolution.pool(features) if wiring.convolution else None
        return wiring.outputs(wiring.injections(features, pooled)).astype(np.float32)

    @functools.cached_property
    def _wiring(self) -> Wiring:
        return self.wirings()[0]

    @property
    def tables_of_last_layer(self) -> list[str]:
        """Those whose columns are the outputs."""
        last = len(self.weights["params"]["layers"]) - 1
        return [name for name, layer, size in self.entries if layer == last and not size]

    def wirings(self) -> list[Wiring]:
        """Its one."""
        weights = self.weights
        params, tables, scalings = weights["params"], weights["tables"], weights["fixed"].get("scalers", {})
        blocks, inlets, convolution = {block.name: block for block in self.blocks}, [], None
        encoders = {
            block.name: _embedder(block, weights, self.backend) for block in self.blocks if block.kind == "pieces"
        }
        blocks |= {name: Block(name, "dense", blocks[name].width) for name in encoders}
        layers: list[tuple[Any, np.ndarray]] = []
        if "convolution" in params:
            inputs = [block for kind in ("ids", "token") for block in self.blocks if block.kind == kind]
            convolution = Convolution(
                inputs, tables, scalings, sorted(params["convolution"]["kernels"].values(), key=len)
            )
            layers.append((None, params["convolution"]["bias"]))
        for number in range(len(params["layers"])):
            layer, joining = params["layers"][f"layer{number}"], [entry for entry in self.entries if entry[1] == number]
            # The kernel's first rows are for the layer before, and then come those of each block.
            sizes = [len(layers[-1][1]) if layers else 0, *(size for *_, size in joining)]
            own, *parts = np.split(layer.get("kernel", np.zeros((0, 1))), np.cumsum(sizes)[:-1])
            for (name, _, size), part in zip(joining, parts, strict=True):
                kernels = [tables[name]] if name in tables else []
                inlets.append(Inlet(blocks[name], len(layers), kernels + [part] * bool(size), scalings[name]))
            layers.append((own if layers else None, layer["bias"]))
        return [Wiring(inlets, layers, self.reading, convolution, encoders)]

    def keep_columns(self, block: str, columns: np.ndarray) -> None:
        """Follows a sparse block that has been cut down to these columns."""
        for group, key in ((self.weights["tables"], block), (self.weights["fixed"]["scalers"][block], "scale")):
            group[key] = group[key][columns]

    def state(self) -> State:
        reading = dataclasses.asdict(self.reading)
        return {"weights": self.weights, "entries": self.entries, "reading": reading, "step": self.step}


def _embedder(block: Block, weights: State, backend: Backend) -> Embed:
    """A tuned encoder, which goes to the device only once it is called."""

    @functools.cache
    def built() -> Embed:
        own = weights["fixed"]["encoders"][block.name] | weights["params"]["encoders"][block.name]
        stacks = [own[part] for part in ("frozen", "tuned") if part in own]
        layers = {name: np.concatenate([stack[name] for stack in stacks]) for name in own["tuned"]}
        return backend.embedder(json.loads(block.architecture), {"embeddings": own["embeddings"], "layers": layers})

    return lambda ids: built()(ids)

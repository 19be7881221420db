"""What a head has learnt, as networks that turn blocks of features into logits or values."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lingtext.core.blocks import Block, Weights, entries_of
from lingtext.core.settings import ModelSettings, Task
from lingtext.core.storage import State
from lingtext.features.examples import HEADS, Examples
from lingtext.features.values import Features
from lingtext.inference.forward import Affine, BlockInput, Convolution, ForwardPass, TunedEncoder
from lingtext.models.linear import Layer, layers_of


@dataclasses.dataclass
class HeadScores:
    """A matrix head that computes its own scores, as a plug-in does."""

    head: Any
    block_inputs: Sequence[BlockInput]
    classes: int
    task: Task
    calibration: Affine = Affine()

    @property
    def blocks(self) -> list[Block]:
        return [each.block for each in self.block_inputs]

    def examples(self, features: Features) -> Examples:
        blocks = {each.block.name: each.values(features) for each in self.block_inputs}
        return Examples(blocks, self.classes, task=self.task)

    def predict(self, features: Features) -> np.ndarray:
        return self.calibration(np.asarray(self.head.scores(self.examples(features)), np.float32))

    def state(self) -> State:
        plugin = {"name": HEADS.name_of(type(self.head)), "options": dataclasses.asdict(self.head)}
        inputs = [each.state() for each in self.block_inputs]
        return {"plugin": plugin | {"state": self.head.state}, "inputs": inputs, **self.calibration.state()}


Network = ForwardPass | HeadScores


@dataclasses.dataclass
class Networks:
    """The weighted sum of some networks' outputs, calibrated. Only an ensemble has several."""

    members: dict[str, tuple[float, Network]]  # by the name of the head that trained each: its weight, and itself
    calibration: Affine

    def __post_init__(self) -> None:
        share = self.calibration.shift / len(self.members)
        # Copies of the members, each with its weight and its part of the calibration, so that they simply add up.
        self.parts = [
            dataclasses.replace(network, calibration=network.calibration.then(weight * self.calibration.scale, share))
            for weight, network in self.members.values()
        ]
        # Explanations and shortcuts take these apart. There are none if a plug-in computes any of the scores.
        self.passes = [part for part in self.parts if isinstance(part, ForwardPass)]
        self.passes = self.passes if len(self.passes) == len(self.parts) else []
        self.blocks = list(dict.fromkeys(block for part in self.parts for block in part.blocks))

    def __call__(self, features: Features) -> np.ndarray:
        """Returns float32 logits [texts, classes], or values [texts, 1]."""
        first, *others = (part.predict(features) for part in self.parts)
        return sum(others, first)

    def alone(self, name: str) -> Network:
        """Returns one member, with the calibration that it had as a head of its own."""
        return self.members[name][1] if len(self.members) > 1 else self.parts[0]

    def state(self) -> State:
        members = [{"head": name, "weight": weight, **each.state()} for name, (weight, each) in self.members.items()]
        return {"networks": members, "calibration": self.calibration.state()}

    @classmethod
    def from_state(cls, state: State, blocks: Mapping[str, Block], classes: int, task: Task) -> Networks:
        def network(saved: State) -> Network:
            if "plugin" not in saved:
                return ForwardPass.from_state(saved, blocks)
            head = HEADS.build(saved["plugin"]["name"], saved["plugin"]["options"])
            head.state = saved["plugin"]["state"]
            inputs = [BlockInput.from_state(each, blocks) for each in saved["inputs"]]
            return HeadScores(head, inputs, classes, task, Affine.of(saved))

        members = {saved["head"]: (saved["weight"], network(saved)) for saved in state["networks"]}
        return cls(members, Affine.of(state["calibration"]))


def linear_network(state: State, block_inputs: Sequence[BlockInput]) -> ForwardPass:
    """Returns the network of a matrix head's linear state, given how the head scales and selects its columns."""
    kernels = state["kernels"]
    return ForwardPass([each.with_kernels(kernels[each.block.name]) for each in block_inputs], layers_of(state))


def flax_network(weights: Weights, blocks: Sequence[Block], model: ModelSettings, reading: State) -> ForwardPass:
    """Returns the network of a Flax head's weights. Of the models that it trained together, `reading` names one."""
    params, tables, scalings = weights["params"], weights["tables"], weights["fixed"].get("scalers", {})
    blocks = [block for block in blocks if block.name in {*tables, *scalings}]
    layers, block_inputs, convolution, count = list[Layer](), [], None, len(params["layers"])
    if "convolution" in params:
        inputs = [block for kind in ("ids", "token") for block in blocks if block.kind == kind]
        own_tables = {block.name: tables[block.name] for block in inputs if block.kind == "ids"}
        own_scalings = {block.name: scalings[block.name] for block in inputs if block.kind == "token"}
        kernels = sorted(params["convolution"]["kernels"].values(), key=len)
        convolution = Convolution(inputs, own_tables, own_scalings, kernels)
        layers.append(Layer.first(params["convolution"]["bias"]))
    by_name = {block.name: block for block in blocks}
    for number in range(count):

        def own(array: np.ndarray, is_last: bool = number == count - 1) -> np.ndarray:
            parts = np.split(array, reading["candidates"] if is_last else 1, axis=-1)
            return np.ascontiguousarray(parts[reading["candidate"] if is_last else 0])

        layer = params["layers"][f"layer{number}"]
        joining = [entry for entry in entries_of(blocks, model, count) if entry.layer == number]
        # The kernel's first rows are for the layer before, and then come those of each block.
        sizes = [len(layers[-1].bias) if layers else 0, *(entry.size for entry in joining)]
        whole = own(layer.get("kernel", np.zeros((0, len(layer["bias"])), np.float32)))
        kernel, *parts = np.split(whole, np.cumsum(sizes)[:-1])
        for (name, _, size), part in zip(joining, parts, strict=True):
            chain = [part] if name not in tables else [tables[name], part] if size else [own(tables[name])]
            block_inputs.append(BlockInput(by_name[name], len(layers), chain, scalings[name]))
        layers.append(Layer(kernel, own(layer["bias"])))
    encoders = {block.name: _tuned(block, weights) for block in blocks if block.kind == "pieces"}
    return ForwardPass(block_inputs, layers, convolution=convolution, encoders=encoders)


def _tuned(block: Block, weights: Weights) -> TunedEncoder:
    """Joins the frozen and the tuned layers of a fine-tuned encoder."""
    arrays = weights["fixed"]["encoders"][block.name] | weights["params"]["encoders"][block.name]
    stacks = [arrays[part] for part in ("frozen", "tuned") if arrays.get(part)]
    layers = {name: np.concatenate([stack[name] for stack in stacks]) for name in arrays["tuned"]}
    return TunedEncoder(json.loads(block.architecture), {"embeddings": arrays["embeddings"], "layers": layers})

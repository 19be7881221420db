"""The forward pass in NumPy, for any model that is a chain of ReLU layers, and its gradients for explanations.

Explanations use integrated gradients, along the straight path from inputs of zero. Each segment of the path uses the
slope between its two ends, so the contributions always add up to the output. With one hidden layer or none, as in
lingCNN, a single segment gives the exact integral.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from lingtext.core.blocks import Block
from lingtext.core.once import built_once, cached
from lingtext.core.storage import State
from lingtext.features.extractor import Matrix
from lingtext.features.values import Features, Scaler, side_by_side
from lingtext.kernels.convolution import Pooled
from lingtext.kernels.pooling import ConvolutionIntoLayer, Tokens, convolve_and_pool
from lingtext.models.linear import Layer, pre_activations, product
from lingtext.models.running import Embed, embedder

_SEGMENTS = 32
# lingCNN has hundreds of sentence features. Those of this many texts stay in the processor's cache once scaled.
_TEXTS_AT_A_TIME = 512

# The `shift` and the `scale` of a block's columns, float32 [width] each.
Scaling = dict[str, np.ndarray]


class Affine(NamedTuple):
    """Multiplies outputs [texts, outputs] by one number, and adds a number for each output or one for all."""

    scale: float = 1.0
    shift: np.ndarray = np.zeros(1, np.float32)

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * np.float32(self.scale) + self.shift

    def then(self, scale: float, shift: np.ndarray) -> Affine:
        """Returns the map that applies this one, and then another."""
        return Affine(self.scale * scale, self.shift * np.float32(scale) + shift)

    def state(self) -> State:
        return {"scale": float(self.scale), "shift": self.shift.tolist()}

    @classmethod
    def of(cls, state: State) -> Affine:
        return cls(state["scale"], np.array(state["shift"], np.float32))


def _scaling_state(scaling: Scaling) -> State:
    """Leaves out a shift of zeros and a scale of ones, since a block may have millions of columns."""
    return {key: values for key, values in scaling.items() if (values != (key == "scale")).any()}


def _scaling_of(state: State, width: int) -> Scaling:
    return {key: state.get(key, np.broadcast_to(np.float32(key == "scale"), width)) for key in ("shift", "scale")}


@dataclasses.dataclass
class TunedEncoder:
    """A fine-tuned encoder, which turns a block of subword ids into dense values."""

    architecture: State
    weights: State

    @built_once
    def embed(self) -> Embed:
        return embedder(self.architecture, self.weights)


@dataclasses.dataclass
class BlockInput:
    """How one block enters the model: its scaled values are multiplied by each of `kernels`, and added to `layer`."""

    block: Block
    layer: int
    kernels: Sequence[Matrix]
    scaling: Scaling
    kept: np.ndarray | None = None  # the columns that the model reads; None means all

    def with_kernels(self, *kernels: Matrix) -> BlockInput:
        return dataclasses.replace(self, kernels=kernels)

    def state(self) -> State:
        state = {"block": self.block.name, "layer": self.layer, "kernels": list(self.kernels)}
        return state | _scaling_state(self.scaling) | ({} if self.kept is None else {"kept": self.kept})

    @classmethod
    def from_state(cls, state: State, blocks: Mapping[str, Block]) -> BlockInput:
        block = blocks[state["block"]]
        return cls(block, state["layer"], state["kernels"], _scaling_of(state, block.width), state.get("kept"))

    def values(self, features: Features) -> Matrix:
        """Returns the scaled values, [texts, kept columns], dense or sparse."""
        values = self._scaler(features.matrix(self.block))
        return values if self.kept is None else values[:, self.kept]

    @cached
    def _scaler(self) -> Scaler:
        return Scaler(self.scaling)

    def slopes(self, features: Features, by_unit: np.ndarray) -> Matrix:
        """Backpropagates the slopes of the layer's units [texts, units] to the scaled values [texts, width].

        The result is sparse if the block is.
        """
        for kernel in self.kernels[:0:-1]:
            by_unit = by_unit @ kernel.T
        values = self.values(features)
        if not isinstance(values, np.ndarray):
            # A text at a time, since the weights of all the non-zeros would take gigabytes with many classes.
            texts = zip(itertools.pairwise(values.indptr), by_unit, strict=True)
            data = np.concatenate([self.kernels[0][values.indices[start:stop]] @ row for (start, stop), row in texts])
            columns = values.indices if self.kept is None else self.kept[values.indices]
            return scipy.sparse.csr_array((data, columns, values.indptr), (len(by_unit), self.block.width))
        slopes = np.zeros((len(by_unit), self.block.width))
        slopes[:, slice(None) if self.kept is None else self.kept] = by_unit @ self.kernels[0].T
        return slopes


@dataclasses.dataclass
class Convolution:
    """The convolution over the token blocks. Its pooled responses are added to the first layer."""

    blocks: Sequence[Block]  # in the order of the kernels' inputs
    tables: dict[str, np.ndarray]
    scalings: dict[str, Scaling]
    kernels: Sequence[np.ndarray]  # each [width, inputs, filters]

    def inputs(self, features: Features, without: str = "", first: int = 0) -> list[np.ndarray]:
        """Returns the vectors [tokens, size] of the blocks from `first` on. Those of the block `without` are zero."""
        parts = []
        for block in self.blocks[first:]:
            values = features.per_token[block.name]
            part = self.tables[block.name][values] if block.kind == "ids" else self._scalers[block.name](values)
            parts.append(np.zeros_like(part) if block.name == without else part)
        return parts

    def tokens(self, features: Features, without: str = "") -> Tokens:
        """Returns the convolution's inputs, with zeros for the block named `without`."""
        first, lengths = self.blocks[0], features.lengths
        if first.kind != "ids" or first.name == without:
            return Tokens.without_words(lengths, side_by_side(self.inputs(features, without)))
        ids, rest = features.per_token[first.name], self.inputs(features, without, 1)
        return Tokens(lengths, side_by_side(rest or [np.zeros((len(ids), 0))]), self.tables[first.name], ids)

    @cached
    def _scalers(self) -> dict[str, Scaler]:
        return {name: Scaler(scaling) for name, scaling in self.scalings.items()}

    def pool(self, features: Features, without: str = "") -> Pooled:
        return convolve_and_pool(self.tokens(features, without), self.kernels)

    def contributions(self, features: Features, pooled: Pooled, by_filter: np.ndarray) -> dict[str, np.ndarray]:
        """Returns each input's contribution to the logit, [tokens, size] by block, given each filter's slope."""
        inputs, first = self.inputs(features), 0
        slopes = np.zeros((len(inputs[0]), self.kernels[0].shape[1]))
        for kernel in self.kernels:
            columns, first = slice(first, first + kernel.shape[2]), first + kernel.shape[2]
            for tap in range(len(kernel)):
                at = pooled.starts[:, columns] + tap
                texts, filters = np.nonzero((at >= 0) & (at < features.lengths[:, None]))
                places = features.starts[texts] + at[texts, filters], filters
                winners = scipy.sparse.csr_array(
                    (by_filter[:, columns][texts, filters], places), (len(slopes), kernel.shape[2])
                )
                slopes += winners @ kernel[tap].T
        parts = np.split(np.hstack(inputs) * slopes, np.cumsum([part.shape[1] for part in inputs])[:-1], axis=1)
        return {block.name: part for block, part in zip(self.blocks, parts, strict=True)}


@dataclasses.dataclass
class ForwardPass:
    """A trained model as a list of layers, with the blocks that feed each of them."""

    block_inputs: Sequence[BlockInput]
    layers: Sequence[Layer]
    calibration: Affine = Affine()
    convolution: Convolution | None = None
    encoders: dict[str, TunedEncoder] = dataclasses.field(default_factory=dict)  # by block

    @property
    def blocks(self) -> list[Block]:
        return [*(self.convolution.blocks if self.convolution else ()), *(each.block for each in self.block_inputs)]

    def state(self) -> State:
        layers = [{"bias": self.layers[0].bias}, *(layer._asdict() for layer in self.layers[1:])]
        state = {"inputs": [each.state() for each in self.block_inputs], "layers": layers, **self.calibration.state()}
        if convolution := self.convolution:
            own = {name: {"table": table} for name, table in convolution.tables.items()}
            own |= {name: _scaling_state(scaling) for name, scaling in convolution.scalings.items()}
            inputs = [{"block": block.name, **own[block.name]} for block in convolution.blocks]
            state["convolution"] = {"inputs": inputs, "kernels": list(convolution.kernels)}
        encoders = {
            name: {"architecture": each.architecture, "weights": each.weights} for name, each in self.encoders.items()
        }
        return state | ({"encoders": encoders} if encoders else {})

    @classmethod
    def from_state(cls, state: State, blocks: Mapping[str, Block]) -> ForwardPass:
        first, *later = state["layers"]
        layers, convolution = [Layer.first(first["bias"]), *(Layer(**layer) for layer in later)], None
        if saved := state.get("convolution"):
            inputs = {blocks[each["block"]]: each for each in saved["inputs"]}
            tables = {block.name: each["table"] for block, each in inputs.items() if block.kind == "ids"}
            scalings = {
                block.name: _scaling_of(each, block.width) for block, each in inputs.items() if block.kind != "ids"
            }
            convolution = Convolution(list(inputs), tables, scalings, saved["kernels"])
        block_inputs = [BlockInput.from_state(each, blocks) for each in state["inputs"]]
        encoders = {name: TunedEncoder(**each) for name, each in state.get("encoders", {}).items()}
        return cls(block_inputs, layers, Affine.of(state), convolution, encoders)

    def encoded(self, features: Features) -> Features:
        """Returns the features with their encoders applied, which is how `block_terms` and explanations take them."""
        values = {name: encoder.embed(features.per_text[name]) for name, encoder in self.encoders.items()}
        return features._replace(per_text=features.per_text | values) if values else features

    def predict(self, features: Features) -> np.ndarray:
        """Returns the `outputs` of the `block_terms` as float32, without keeping what only an explanation needs."""
        features = self.encoded(features)
        if not self.convolution:
            return self.outputs(self.block_terms(features, None)).astype(np.float32)
        (into_layer, rest), outputs = self._fused, []
        convolved = into_layer(self.convolution.tokens(features))
        for first in range(0, len(convolved), _TEXTS_AT_A_TIME):
            part = features.part(first, first + _TEXTS_AT_A_TIME) if len(convolved) > _TEXTS_AT_A_TIME else features
            terms = rest.block_terms(part, None)
            terms[0] += convolved[first : first + _TEXTS_AT_A_TIME]
            outputs.append(rest.outputs(terms))
        return np.concatenate(outputs, dtype=np.float32)

    @built_once
    def _fused(self) -> tuple[ConvolutionIntoLayer, ForwardPass]:
        """The convolution, which pools straight into the second layer, and the forward pass that starts there."""
        assert self.convolution
        (_, bias), (kernel, next_bias), *later = self.layers
        block_inputs = [dataclasses.replace(each, layer=each.layer - 1) for each in self.block_inputs]
        rest = ForwardPass(block_inputs, [Layer.first(next_bias), *later], self.calibration)
        return ConvolutionIntoLayer(self.convolution.kernels, bias, kernel), rest

    def block_terms(self, features: Features, pooled: Pooled | None, without: str = "") -> list[np.ndarray]:
        """Returns what the blocks add to each layer, [texts, units], leaving out the block named `without`."""
        added = [np.zeros((len(features.lengths), len(bias))) for _, bias in self.layers]
        if pooled:
            added[0] += pooled.responses
        for block_input in self.block_inputs:
            if block_input.block.name != without:
                added[block_input.layer] += functools.reduce(product, block_input.kernels, block_input.values(features))
        return added

    def outputs(self, terms: list[np.ndarray], share: float = 1.0) -> np.ndarray:
        """Returns the logits or values [texts, outputs] for inputs that are multiplied by `share`."""
        return self.calibration(self._pre_activations(terms, share)[-1])

    def slopes(self, terms: list[np.ndarray], target: np.ndarray) -> list[np.ndarray]:
        """Returns the slope of `(outputs * target).sum(axis=1)` by each layer's units, averaged along the path."""
        last = target * self.calibration.scale
        segments = _SEGMENTS if len(self.layers) > 2 else 1
        total, low = [np.zeros_like(term) for term in terms], self._pre_activations(terms, 0)
        for segment in range(segments):
            high, slope = self._pre_activations(terms, (segment + 1) / segments), last
            total[-1] += last / segments
            for layer in range(len(self.layers) - 2, -1, -1):
                rise, run = high[layer].clip(0) - low[layer].clip(0), high[layer] - low[layer]
                relu_slope = np.divide(rise, run, out=1.0 * (low[layer] > 0), where=run != 0)
                slope = slope @ self.layers[layer + 1].kernel.T * relu_slope
                total[layer] += slope / segments
            low = high
        return total

    def _pre_activations(self, terms: list[np.ndarray], share: float) -> list[np.ndarray]:
        return pre_activations(self.layers, ([term if share == 1 else share * term] for term in terms))

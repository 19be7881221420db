"""The forward pass in NumPy, for any model that is a chain of ReLU layers, and its gradients for explanations.

Explanations use integrated gradients, along the straight path from a typical text. Each segment of the path uses the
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
from lingtext.features.values import Features, Scaler, differs_from, side_by_side
from lingtext.kernels.convolution import Pooled
from lingtext.kernels.pooling import ConvolutionIntoLayer, Tokens, convolve_and_pool
from lingtext.models.linear import Layer, pre_activations, product
from lingtext.models.running import Embed, embedder

_SEGMENTS = 32
_COMMON = 0.01  # a typical text has the sparse columns that more than this share of the texts have

# The `shift` and the `scale` of a block's columns, and perhaps their `low` and `high`, float32 [width] each.
Scaling = dict[str, np.ndarray]
_BOUNDS = "low", "high"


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


def _mean_row(values: Matrix) -> Matrix:
    """Returns float32 [1, columns]. That of a sparse matrix is sparse too, since it may have millions of columns."""
    if isinstance(values, np.ndarray):
        return values.mean(axis=0, dtype=np.float64, keepdims=True).astype(np.float32)
    columns, places = np.unique(values.indices, return_inverse=True)
    means = (np.bincount(places, values.data) / values.shape[0]).astype(np.float32)
    return scipy.sparse.csr_array((means, columns, np.array([0, len(columns)], columns.dtype)), (1, values.shape[1]))


def _scaling_state(scaling: Scaling) -> State:
    """Leaves out a shift of zeros and a scale of ones, since a block may have millions of columns."""
    return {key: values for key, values in scaling.items() if key in _BOUNDS or differs_from(values, key == "scale")}


def _scaling_of(state: State, width: int) -> Scaling:
    usual = {key: state.get(key, np.broadcast_to(np.float32(key == "scale"), width)) for key in ("shift", "scale")}
    return usual | {key: state[key] for key in _BOUNDS if key in state}


@dataclasses.dataclass
class TunedEncoder:
    """A fine-tuned encoder, which turns a block of subword ids into dense values."""

    architecture: State
    weights: State

    @built_once
    def embed(self) -> Embed:
        return embedder(self.architecture, self.weights)


class Typical(NamedTuple):
    """A block's mean over the training texts, from which explanations measure."""

    columns: np.ndarray  # int32, ascending. A sparse block lists only its common columns, and the rest count as 0
    values: np.ndarray  # float32 [columns], unscaled
    shares: np.ndarray  # float32 [columns]: of the texts, those that have the column. In a dense block all do
    term: np.ndarray  # float32 [units]: what all the columns add to the block's layer


@dataclasses.dataclass
class BlockInput:
    """How one block enters the model: its scaled values are multiplied by each of `kernels`, and added to `layer`."""

    block: Block
    layer: int
    kernels: Sequence[Matrix]
    scaling: Scaling
    kept: np.ndarray | None = None  # the columns that the model reads; None means all
    typical: Typical | None = None

    def with_kernels(self, *kernels: Matrix) -> BlockInput:
        return dataclasses.replace(self, kernels=kernels)

    def scaled_in_kernel(self) -> BlockInput:
        """Returns a copy that gives the same `term` without a pass to scale its dense values, if that is possible."""
        (first, *later), scale = self.kernels, self.scaling["scale"]
        if self.block.kind != "dense" or self.kept is not None or self.is_bounded or self.scaling["shift"].any():
            return self
        kernels = [np.asfortranarray(first * scale[:, None]), *later]  # the order in which `product` reads a narrow one
        return dataclasses.replace(self, kernels=kernels, scaling=_scaling_of({}, len(scale)))

    def state(self) -> State:
        state = {"block": self.block.name, "layer": self.layer, "kernels": list(self.kernels)}
        state |= {"typical": self.typical._asdict()} if self.typical else {}
        return state | _scaling_state(self.scaling) | ({} if self.kept is None else {"kept": self.kept})

    @classmethod
    def from_state(cls, state: State, blocks: Mapping[str, Block]) -> BlockInput:
        block, typical = blocks[state["block"]], Typical(**state["typical"]) if "typical" in state else None
        return cls(block, state["layer"], state["kernels"], _scaling_of(state, block.width), state.get("kept"), typical)

    def values(self, features: Features) -> Matrix:
        """Returns the scaled values, [texts, kept columns], dense or sparse."""
        values = self._scaler(features.matrix(self.block))
        return values if self.kept is None else values[:, self.kept]

    @cached
    def _scaler(self) -> Scaler:
        return Scaler(self.scaling)

    @property
    def is_bounded(self) -> bool:
        return _BOUNDS[0] in self.scaling

    def term(self, features: Features) -> np.ndarray:
        """Returns what the block adds to its layer, [texts, units]."""
        return functools.reduce(product, self.kernels, self.values(features))

    def measured_on(self, sample: Features) -> BlockInput:
        """Returns a copy whose typical text is the mean of a sample."""
        values = sample.matrix(self.block)
        if isinstance(values, np.ndarray):
            columns, means = np.arange(self.block.width), values.mean(axis=0, dtype=np.float64)
            shares = np.ones(len(columns))
        else:
            columns, places, counts = np.unique(values.indices, return_inverse=True, return_counts=True)
            is_common = counts > max(_COMMON * values.shape[0], 1)
            columns, means = columns[is_common], np.bincount(places, values.data)[is_common] / values.shape[0]
            shares = counts[is_common] / values.shape[0]
        # The term is linear in the scaled values, so only their mean need be multiplied.
        term = functools.reduce(product, self.kernels, _mean_row(self.values(sample)))
        typical = Typical(columns.astype(np.int32), *(each.astype(np.float32) for each in (means, shares, term[0])))
        return dataclasses.replace(self, typical=typical)

    @property
    def typical_term(self) -> np.ndarray | float:
        return self.typical.term if self.typical else 0.0

    def usual(self, columns: np.ndarray, least: float = 0) -> np.ndarray:
        """Returns a typical text's values in some columns, or 0 in those that under a share `least` of the texts have.

        Without a typical text, they are the values that are scaled to 0.
        """
        if not (typical := self.typical):
            return self.scaling["shift"][columns] if "shift" in self.scaling else np.zeros(len(columns))
        values, places = typical.values * (typical.shares >= least), typical.columns.searchsorted(columns)
        return np.append(values, 0)[places] * (np.append(typical.columns, -1)[places] == columns)

    def slopes(self, values: Matrix, by_unit: np.ndarray) -> Matrix:
        """Backpropagates the slopes of the layer's units [texts, units] to the unscaled `values` [texts, width].

        If those are sparse, the result has their entries alone.
        """
        for kernel in self.kernels[:0:-1]:
            by_unit = by_unit @ kernel.T
        if isinstance(values, np.ndarray):
            slopes = np.zeros((len(by_unit), self.block.width))
            slopes[:, slice(None) if self.kept is None else self.kept] = by_unit @ self.kernels[0].T
            return slopes * self.scaling["scale"] * self._share_within_bounds(values, np.arange(self.block.width))
        values = values if self.kept is None else values[:, self.kept]
        # A text at a time, since the weights of all the non-zeros would take gigabytes with many classes.
        texts = zip(itertools.pairwise(values.indptr), by_unit, strict=True)
        data = np.concatenate([self.kernels[0][values.indices[start:stop]] @ row for (start, stop), row in texts])
        columns = values.indices if self.kept is None else self.kept[values.indices]
        data = data * self.scaling["scale"][columns] * self._share_within_bounds(values.data, columns)
        return scipy.sparse.csr_array((data, columns, values.indptr), (len(by_unit), self.block.width))

    def _share_within_bounds(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray | float:
        """Returns how much of the way from a typical text to each value counts, which ends at `low` or `high`."""
        if not self.is_bounded:
            return 1.0
        held, usual = values.clip(*(self.scaling[key][columns] for key in _BOUNDS)), self.usual(columns)
        return np.divide(
            held - usual, values - usual, out=np.ones(values.shape), where=(held != values) & (values != usual)
        )


@dataclasses.dataclass
class Convolution:
    """The convolution over the token blocks. Its pooled responses are added to the first layer."""

    blocks: Sequence[Block]  # in the order of the kernels' inputs
    tables: dict[str, np.ndarray]
    scalings: dict[str, Scaling]
    kernels: Sequence[np.ndarray]  # each [width, inputs, filters]
    typical: np.ndarray | None = None  # float32 [filters], the mean of the training texts' pooled responses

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
            state["convolution"] |= {} if convolution.typical is None else {"typical": convolution.typical}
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
            convolution = Convolution(list(inputs), tables, scalings, saved["kernels"], saved.get("typical"))
        block_inputs = [BlockInput.from_state(each, blocks) for each in state["inputs"]]
        encoders = {name: TunedEncoder(**each) for name, each in state.get("encoders", {}).items()}
        return cls(block_inputs, layers, Affine.of(state), convolution, encoders)

    def encoded(self, features: Features) -> Features:
        """Returns the features with their encoders applied, which is how `block_terms` and explanations take them."""
        values = {
            name: self.encoders[name].embed(ids) for name, ids in features.pieces.items() if name in self.encoders
        }
        return features._replace(per_text=features.per_text | values) if values else features

    def predict(self, features: Features) -> np.ndarray:
        """Returns the `outputs` of the `block_terms` as float32, without keeping what only an explanation needs."""
        features = self.encoded(features)
        if not self.convolution:
            return self.outputs(self.block_terms(features, None)).astype(np.float32)
        into_layer, rest = self._fused
        terms: list[list[np.ndarray]] = [[] for _ in rest.layers]
        terms[0].append(into_layer(self.convolution.tokens(features)))
        for each in rest.block_inputs:
            terms[each.layer].append(each.term(features))
        return rest.calibration(pre_activations(rest.layers, terms)[-1]).astype(np.float32, copy=False)

    @built_once
    def _fused(self) -> tuple[ConvolutionIntoLayer, ForwardPass]:
        """The convolution, which pools straight into the second layer, and the forward pass that starts there."""
        assert self.convolution
        (_, bias), (kernel, next_bias), *later = self.layers
        block_inputs = [
            dataclasses.replace(each.scaled_in_kernel(), layer=each.layer - 1) for each in self.block_inputs
        ]
        rest = ForwardPass(block_inputs, [Layer.first(next_bias), *later], self.calibration)
        return ConvolutionIntoLayer(self.convolution.kernels, bias, kernel), rest

    def block_terms(self, features: Features, pooled: Pooled | None, without: str = "") -> list[np.ndarray]:
        """Returns what the blocks add to each layer, [texts, units]. The block named `without` is a typical text's."""
        added = [np.zeros((len(features.lengths), len(bias))) for _, bias in self.layers]
        if pooled:
            added[0] += pooled.responses
        for each in self.block_inputs:
            added[each.layer] += each.typical_term if each.block.name == without else each.term(features)
        return added

    def measured_on(self, sample: Features) -> ForwardPass:
        """Returns a copy whose typical text is the mean of a sample of the training texts."""
        sample, convolution = self.encoded(sample), self.convolution
        if convolution:
            convolution = dataclasses.replace(convolution, typical=convolution.pool(sample).responses.mean(axis=0))
        block_inputs = [each.measured_on(sample) for each in self.block_inputs]
        return dataclasses.replace(self, block_inputs=block_inputs, convolution=convolution)

    @property
    def has_typical(self) -> bool:
        return all(each.typical is not None for each in (*self.block_inputs, self.convolution) if each)

    def typical_terms(self, texts: int) -> list[np.ndarray]:
        """Returns the `block_terms` of so many typical texts."""
        added = [np.zeros((texts, len(bias))) for _, bias in self.layers]
        if self.convolution and self.convolution.typical is not None:
            added[0] += self.convolution.typical
        for each in self.block_inputs:
            added[each.layer] += each.typical_term
        return added

    def outputs(self, terms: list[np.ndarray]) -> np.ndarray:
        """Returns the logits or values [texts, outputs]."""
        return self.calibration(pre_activations(self.layers, ([term] for term in terms))[-1])

    def slopes(self, origin: list[np.ndarray], terms: list[np.ndarray], target: np.ndarray) -> list[np.ndarray]:
        """Returns the slope of `(outputs * target).sum(axis=1)` by each layer's units, on the path from `origin`."""

        def at(share: float) -> list[np.ndarray]:
            return pre_activations(self.layers, ([a + share * (b - a)] for a, b in zip(origin, terms, strict=True)))

        last = target * self.calibration.scale
        segments = _SEGMENTS if len(self.layers) > 2 else 1
        total, low = [np.zeros_like(term) for term in terms], at(0)
        for segment in range(segments):
            high, slope = at((segment + 1) / segments), last
            total[-1] += last / segments
            for layer in range(len(self.layers) - 2, -1, -1):
                rise, run = high[layer].clip(0) - low[layer].clip(0), high[layer] - low[layer]
                relu_slope = np.divide(rise, run, out=1.0 * (low[layer] > 0), where=run != 0)
                slope = slope @ self.layers[layer + 1].kernel.T * relu_slope
                total[layer] += slope / segments
            low = high
        return total

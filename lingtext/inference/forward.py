"""Any of our models as a chain of ReLU layers in NumPy, through which a logit can be traced back to its inputs.

Tracing is by integrated gradients, on the straight path from inputs of zero. Each stretch of the path uses the slope
between its two ends, so the parts always add up to the whole. With one hidden layer or none, as in lingCNN, one
stretch is the exact integral.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.features.values import Features, scaled
from lingtext.kernels.convolution import Pooled, convolve_and_pool

_STRETCHES = 32


@dataclasses.dataclass
class Inlet:
    """Where a block enters: its scaled values, times each of `kernels` in turn, are added to a layer."""

    block: Block
    layer: int
    kernels: Sequence[np.ndarray]
    scaling: dict[str, np.ndarray]
    kept: np.ndarray | None = None  # the columns that it reads, where that is not all

    def values(self, features: Features) -> Any:
        """[texts, columns read], dense or sparse."""
        values = scaled(features.matrix(self.block), self.scaling)
        return values if self.kept is None else values[:, self.kept]

    def slopes(self, features: Features, by_unit: np.ndarray) -> Any:
        """[texts, width]: the logit's slope by each scaled value, from that by each unit. Sparse where the block is."""
        for kernel in self.kernels[:0:-1]:
            by_unit = by_unit @ kernel.T
        values, kept = self.values(features), np.arange(self.block.width) if self.kept is None else self.kept
        if sparse.issparse(values):
            rows = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
            data = np.einsum("ij,ij->i", self.kernels[0][values.indices], by_unit[rows])
            return sparse.csr_array((data, kept[values.indices], values.indptr), (len(by_unit), self.block.width))
        slopes = np.zeros((len(by_unit), self.block.width))
        slopes[:, kept] = by_unit @ self.kernels[0].T
        return slopes


@dataclasses.dataclass
class Convolution:
    """It feeds the first layer."""

    blocks: Sequence[Block]  # in the order of the kernels' inputs
    tables: dict[str, np.ndarray]
    scalings: dict[str, dict[str, np.ndarray]]
    kernels: Sequence[np.ndarray]  # each [width, inputs, filters]

    def inputs(self, features: Features, without: str = "") -> list[np.ndarray]:
        """[tokens, size] for each block."""
        parts = []
        for block in self.blocks:
            values = features.per_token[block.name]
            part = self.tables[block.name][values] if block.kind == "ids" else scaled(values, self.scalings[block.name])
            parts.append(part * np.float32(block.name != without))
        return parts

    def pool(self, features: Features, without: str = "") -> Pooled:
        return convolve_and_pool(np.hstack(self.inputs(features, without)), features.lengths, self.kernels)

    def contributions(self, features: Features, pooled: Pooled, by_filter: np.ndarray) -> dict[str, np.ndarray]:
        """[tokens, size] for each block: each input's part in the logit."""
        inputs, first = self.inputs(features), 0
        slopes = np.zeros((len(inputs[0]), self.kernels[0].shape[1]))
        for kernel in self.kernels:
            own, first = slice(first, first + kernel.shape[2]), first + kernel.shape[2]
            for tap in range(len(kernel)):
                at = pooled.starts[:, own] + tap
                texts, filters = np.nonzero((at >= 0) & (at < features.lengths[:, None]))
                places = features.starts[texts] + at[texts, filters], filters
                won = sparse.csr_array((by_filter[:, own][texts, filters], places), (len(slopes), kernel.shape[2]))
                slopes += won @ kernel[tap].T
        parts = np.split(np.hstack(inputs) * slopes, np.cumsum([part.shape[1] for part in inputs])[:-1], axis=1)
        return {block.name: part for block, part in zip(self.blocks, parts, strict=True)}


@dataclasses.dataclass
class Wiring:
    inlets: Sequence[Inlet]
    # Each layer's kernel over the ReLU of the one before, and its bias. The first has no kernel.
    layers: Sequence[tuple[Any, np.ndarray]]
    reading: Callable[[np.ndarray], np.ndarray]
    convolution: Convolution | None = None
    # By block: from pieces to the values that its inlet reads.
    encoders: dict[str, Callable[[np.ndarray], np.ndarray]] = dataclasses.field(default_factory=dict)

    def encoded(self, features: Features) -> Features:
        """What the other methods take."""
        values = {name: encode(features.per_text[name]) for name, encode in self.encoders.items()}
        return features._replace(per_text=features.per_text | values) if values else features

    def injections(self, features: Features, pooled: Pooled | None, without: str = "") -> list[np.ndarray]:
        """[texts, units] for each layer: what the blocks add to it."""
        added = [np.zeros((len(features.lengths), len(bias))) for _, bias in self.layers]
        added[0] += pooled.responses if pooled else 0
        for inlet in self.inlets:
            if inlet.block.name != without:
                added[inlet.layer] += functools.reduce(lambda a, b: a @ b, inlet.kernels, inlet.values(features))
        return added

    def outputs(self, injections: list[np.ndarray], share: float = 1.0) -> np.ndarray:
        """[texts, classes], with the inputs at `share` of their size."""
        return self.reading(self._sums(injections, share)[-1])

    def slopes(self, injections: list[np.ndarray], target: np.ndarray) -> list[np.ndarray]:
        """[texts, units] for each layer: the mean slope of `(outputs * target).sum(axis=1)` along the path."""
        units = len(self.layers[-1][1])
        last = target @ (self.reading(np.eye(units)) - self.reading(np.zeros((1, units)))).T
        stretches = _STRETCHES if len(self.layers) > 2 else 1
        total, low = [np.zeros_like(each) for each in injections], self._sums(injections, 0)
        for stretch in range(stretches):
            high, slope = self._sums(injections, (stretch + 1) / stretches), last
            total[-1] += last / stretches
            for layer in range(len(self.layers) - 2, -1, -1):
                rise, run = high[layer].clip(0) - low[layer].clip(0), high[layer] - low[layer]
                slope = (
                    slope
                    @ self.layers[layer + 1][0].T
                    * np.divide(rise, run, out=1.0 * (low[layer] > 0), where=run != 0)
                )
                total[layer] += slope / stretches
            low = high
        return total

    def _sums(self, injections: list[np.ndarray], share: float) -> list[np.ndarray]:
        sums: list[np.ndarray] = []
        for (kernel, bias), added in zip(self.layers, injections, strict=True):
            sums.append(bias + share * added + (sums[-1].clip(0) @ kernel if sums else 0))
        return sums

"""Holds the blocks of many texts as flat arrays, and turns them into matrices."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.features.extractor import Extractor, Matrix


class Ragged(NamedTuple):
    """A sparse block, as the three arrays of a CSR matrix."""

    offsets: np.ndarray  # int64 [texts + 1]
    ids: np.ndarray  # int32 [non-zeros]
    values: np.ndarray  # float32 [non-zeros]


class Features(NamedTuple):
    """The blocks of many texts, unpadded. A feed that keeps them on a device has JAX arrays in the same fields."""

    starts: np.ndarray  # [texts]: where each text begins in the token blocks
    lengths: np.ndarray  # int32 [texts]
    labels: np.ndarray  # int32 [texts], or float32 in regression, or int8 [texts, classes] for several labels
    weights: np.ndarray  # float32 [texts], with a mean of 1
    per_token: dict[str, np.ndarray]  # [tokens, ...]
    per_text: dict[str, np.ndarray]  # [texts, ...]: float32 values, or int32 pieces
    bags: dict[str, Ragged]

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        values: Mapping[str, Matrix | Ragged],
        lengths: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> Features:
        """Sorts the blocks' values by kind. Every text gets a weight of 1, and the label 0 if none is given."""
        per_token: dict[str, Any] = {}  # a block's kind decides the type of its values
        per_text, bags = dict(per_token), dict(per_token)
        for block in blocks:
            own: Any = values[block.name]
            if block.kind != "sparse":
                (per_token if block.kind in ("ids", "token") else per_text)[block.name] = own
            else:
                bags[block.name] = (
                    own if isinstance(own, Ragged) else Ragged(own.indptr.astype(np.int64), own.indices, own.data)
                )
        labels = np.zeros(len(lengths), np.int32) if labels is None else labels
        starts, weights = np.add.accumulate(lengths, dtype=np.int64) - lengths, np.ones(len(lengths), np.float32)
        return cls(starts, lengths.astype(np.int32), labels, weights, per_token, per_text, bags)

    @property
    def pieces(self) -> dict[str, np.ndarray]:
        """The blocks of subword ids, by name."""
        return {name: array for name, array in self.per_text.items() if array.dtype.kind == "i"}

    def spans(self) -> np.ndarray:
        """Returns [texts], the padded length that a batch needs to hold each text's tokens and pieces."""
        return functools.reduce(np.maximum, [(ids >= 0).sum(axis=1) for ids in self.pieces.values()], self.lengths)

    def only(self, blocks: Sequence[Block]) -> Features:
        """Keeps only these blocks. If no token block is left, all lengths become 0, so batches need no padding."""
        names = {block.name for block in blocks}
        per_token = {name: values for name, values in self.per_token.items() if name in names}
        per_text = {name: values for name, values in self.per_text.items() if name in names}
        bags = {name: ragged for name, ragged in self.bags.items() if name in names}
        lengths = self.lengths if per_token else np.zeros_like(self.lengths)
        return Features(self.starts, lengths, self.labels, self.weights, per_token, per_text, bags)

    def part(self, first: int, stop: int) -> Features:
        """Returns the texts from `first` up to `stop`, of which there must be at least one. No block is copied."""
        texts = slice(first, stop)
        starts, lengths, bags = self.starts[texts], self.lengths[texts], {}
        for name, (offsets, ids, values) in self.bags.items():
            own = offsets[first : stop + 1]
            bags[name] = Ragged(own - own[0], ids[own[0] : own[-1]], values[own[0] : own[-1]])
        per_token = {name: values[starts[0] : starts[-1] + lengths[-1]] for name, values in self.per_token.items()}
        per_text = {name: values[texts] for name, values in self.per_text.items()}
        return Features(starts - starts[0], lengths, self.labels[texts], self.weights[texts], per_token, per_text, bags)

    def take(self, keep: np.ndarray) -> Features:
        """Returns the texts where the boolean array `keep` is true."""
        tokens = np.repeat(keep, self.lengths) if self.per_token else keep
        lengths, bags = self.lengths[keep], {}
        for name, (offsets, ids, values) in self.bags.items():
            starts, sizes = offsets[:-1][keep], np.diff(offsets)[keep]
            own = np.concatenate([[0], sizes.cumsum()])
            kept = np.repeat(starts - own[:-1], sizes) + np.arange(own[-1])
            bags[name] = Ragged(own, ids[kept], values[kept])
        per_token = {name: values[tokens] for name, values in self.per_token.items()}
        per_text = {name: values[keep] for name, values in self.per_text.items()}
        starts = np.cumsum(lengths, dtype=np.int64) - lengths
        return Features(starts, lengths, self.labels[keep], self.weights[keep], per_token, per_text, bags)

    def matrix(self, block: Block) -> Any:
        """Returns a block as float32 [texts, width], which is a CSR array for a sparse block or one of ids.

        Over a text's tokens, ids are counted and values are averaged.
        """
        if block.kind == "pieces" and self.per_text[block.name].dtype.kind == "i":  # no encoder has read them
            raise UserError(f"The block {block.name} has values only inside a Flax head. Use the extractor `encoder`.")
        if block.kind in ("dense", "pieces"):
            return self.per_text[block.name]
        if block.kind == "sparse":
            return _csr(*self.bags[block.name], block.width)
        values, offsets = self.per_token[block.name], np.append(self.starts, self.lengths.sum(dtype=np.int64))
        if block.kind == "ids":
            counts = _csr(offsets, np.array(values), np.ones(len(values), np.float32), block.width)
            counts.sum_duplicates()
            return counts
        shares = np.repeat(1 / self.lengths.clip(1).astype(np.float32), self.lengths)
        return _csr(offsets, np.arange(len(values)), shares, len(values)) @ values


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """Joins matrices column-wise. The result is sparse if any of them is."""
    if len(blocks) == 1:
        return blocks[0]
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")
    return np.hstack(blocks)


def _csr(offsets: np.ndarray, ids: np.ndarray, values: np.ndarray, width: int) -> scipy.sparse.csr_array:
    # SciPy would copy the ids to match 64-bit offsets.
    index = np.int32 if len(ids) < 2**31 else np.int64
    return scipy.sparse.csr_array(
        (values, ids.astype(index, copy=False), offsets.astype(index)), (len(offsets) - 1, width)
    )


def describe_blocks(extractors: Mapping[str, Extractor], values: Mapping[str, Matrix]) -> list[Block]:
    """Describes each extractor's block. A sample of its `values` shows whether a token block holds ids."""
    return [
        Block(name, "ids" if values[name].ndim == 1 else extractor.kind, extractor.width, extractor.architecture)
        for name, extractor in extractors.items()
    ]


def differs_from(values: np.ndarray, number: float) -> bool:
    """Returns whether any value does. A scaling may be one number that is broadcast over millions of columns."""
    return bool(((values[:1] if values.strides == (0,) else values) != number).any())


class Scaler:
    """Computes `(values - shift) * scale` by column, which may give `values` itself.

    If the scaling has a `low` and a `high`, the values are first held between those.
    A sparse matrix is only scaled, so that it stays sparse.
    """

    def __init__(self, scaling: Mapping[str, np.ndarray]) -> None:
        self._shift = scaling["shift"] if "shift" in scaling and differs_from(scaling["shift"], 0) else None
        self._scale = scaling["scale"] if differs_from(scaling["scale"], 1) else None
        self._bounds = [scaling[key] for key in ("low", "high") if key in scaling]

    def __call__(self, values: Matrix) -> Matrix:
        if isinstance(values, np.ndarray):
            values = values.clip(*self._bounds) if self._bounds else values
            values = values if self._shift is None else values - self._shift
            return values if self._scale is None else values * self._scale
        if self._scale is None and not self._bounds:
            return values
        data = values.data.clip(*(each[values.indices] for each in self._bounds)) if self._bounds else values.data
        data = data if self._scale is None else data * self._scale[values.indices]
        return scipy.sparse.csr_array((data, values.indices, values.indptr), values.shape)

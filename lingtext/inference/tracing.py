"""Divides a network's output among the columns of its blocks, and among the tokens behind those."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from lingtext.core.blocks import Block
from lingtext.core.settings import Task
from lingtext.features.extractor import Extractor, Matrix
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.inference.forward import BlockInput, ForwardPass
from lingtext.kernels.convolution import Pooled
from lingtext.kernels.soft_pooling import soft_slopes
from lingtext.models.linear import as_sparse, entries_at
from lingtext.text.corpus import Corpus


def distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct numbers in order, and the position of each among them. None may be below 0."""
    if numbers.max(initial=0) > 4 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    is_there = np.bincount(numbers) > 0  # many times as quick as a sort
    return np.flatnonzero(is_there), (is_there.cumsum() - 1)[numbers]


class Cells(NamedTuple):
    """Contributions in a sparse matrix. Those at the same row and column add up."""

    rows: np.ndarray
    columns: np.ndarray
    amounts: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix) -> Cells:
        cells = as_sparse(matrix).tocoo()
        return cls(cells.row.astype(np.int64), cells.col.astype(np.int64), cells.data)

    def summed(self) -> Cells:
        """Returns one cell for each place, in order, without those of 0."""
        width = self.columns.max(initial=0) + 1
        keys, places = distinct(self.rows * width + self.columns)
        sums = np.bincount(places, self.amounts, len(keys))
        rows, columns = np.divmod(keys[sums != 0], width)
        return Cells(rows, columns, sums[sums != 0])

    def take(self, chosen: np.ndarray) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen], self.amounts[chosen])


# That a text has an n-gram at all is the news, unless this share of the texts do. Then it is how often it has it.
_NEARLY_ALL = 0.8
_COMMONEST = 100  # a text is said to lack one of only so many n-grams
_NO_CELLS = Cells(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclasses.dataclass
class Shares:
    """What one block adds to the scores of some texts, measured from a typical text."""

    block: Block
    values: Matrix  # [texts, width], unscaled. Those of a token block are summed if a convolution reads them
    by_column: Cells  # its rows are texts
    absent: np.ndarray  # [texts]: from the columns that a typical text has, and `by_column` leaves out
    reader: BlockInput | None = None
    slopes: Matrix | None = None  # [texts, width], by the unscaled values
    by_unit: np.ndarray | None = None  # [texts, units], the slopes of the layer that it enters
    least: float = 0  # a column is measured from its mean if this share of the texts have it, and otherwise from 0
    by_token: Cells = _NO_CELLS  # its rows are the tokens of the column that the block reads
    of_tokens: Any = None  # a token block's values, [tokens, width]

    def usual(self, columns: np.ndarray) -> np.ndarray:
        """Returns the values that `by_column` is measured from, or NaN if no typical text is known."""
        is_known = self.reader and self.reader.typical
        return self.reader.usual(columns, self.least) if self.reader and is_known else np.full(len(columns), np.nan)

    def most_missed(self) -> Cells:
        """Returns for each text the common sparse columns whose absence adds most and least."""
        if not (self.reader and self.reader.typical and self.by_unit is not None) or isinstance(
            self.values, np.ndarray
        ):
            return _NO_CELLS
        typical = self.reader.typical
        if not len(columns := np.sort(typical.columns[np.argsort(-typical.values)[:_COMMONEST]])):
            return _NO_CELLS
        rows, everywhere = np.arange(self.values.shape[0]).repeat(2), _zeros_at(columns, self.values.shape)
        cells = Cells.of(everywhere)
        amounts = -entries_at(self.reader.slopes(everywhere, self.by_unit), *cells[:2]) * self.reader.usual(
            cells.columns
        )
        amounts = (amounts * (entries_at(self.values, *cells[:2]) == 0)).reshape(-1, len(columns))
        places = np.column_stack([amounts.argmax(axis=1), amounts.argmin(axis=1)]).ravel()
        return Cells(rows, columns[places], amounts[rows, places])


def score_of(outputs: np.ndarray, classes: np.ndarray, task: Task) -> np.ndarray:
    """Returns the log-odds of each row's class, or in regression its value, [rows]."""
    is_own = classes[:, None] == np.arange(outputs.shape[1])
    rivals = np.logaddexp.reduce(np.where(is_own, -np.inf, outputs), axis=1) if task == Task.CLASSIFICATION else 0
    return outputs[is_own] - rivals


def score_slopes(origin: np.ndarray, outputs: np.ndarray, classes: np.ndarray, task: Task) -> np.ndarray:
    """Returns the slopes [rows, outputs] by which the move from `origin` to `outputs` makes up the score's change.

    Each rival class counts by the logarithmic mean of its share among the rivals at the two ends, which is exact.
    """
    is_own = classes[:, None] == np.arange(outputs.shape[1])
    if task != Task.CLASSIFICATION:
        return 1.0 * is_own
    ends = [each - (each[is_own] - score_of(each, classes, task))[:, None] for each in (origin, outputs)]
    gap = np.abs(ends[0] - ends[1]).clip(1e-12)
    means = np.exp(np.where(is_own, -np.inf, np.maximum(*ends))) * -np.expm1(-gap) / gap
    return is_own - means / means.sum(axis=1, keepdims=True)


class Trace:
    """A forward pass over some texts and over a typical text. `attribute` must come before `shares`."""

    def __init__(self, forward: ForwardPass, features: Features) -> None:
        self.forward, self.features = forward, (features := forward.encoded(features))
        self.pooled: Pooled | None = forward.convolution.pool(features) if forward.convolution else None
        self._terms = forward.typical_terms(len(features.lengths)), forward.block_terms(features, self.pooled)
        self.typical, self.outputs = map(forward.outputs, self._terms)

    def attribute(self, slopes: np.ndarray) -> None:
        """Backpropagates the slopes of each text's score by the outputs, [texts, outputs], to each layer's units."""
        self.by_unit = self.forward.slopes(*self._terms, slopes)

    def shares(self, pipeline: Pipeline, corpus: Corpus | None = None) -> Iterator[Shares]:
        """Yields the shares of each block. They have `by_token` only if the texts' corpus is given."""
        for shares in itertools.chain(self._of_readers(pipeline, corpus), self._of_convolution()):
            shares.of_tokens = self.features.per_token.get(shares.block.name)
            yield shares

    def _of_readers(self, pipeline: Pipeline, corpus: Corpus | None) -> Iterator[Shares]:
        for reader in self.forward.block_inputs:
            extractor = pipeline.extractors[reader.block.name]
            shares = self._of_block(reader, extractor)
            if corpus is not None and (not extractor.text or corpus.view(extractor.text).positions is not None):
                shares.by_token = self._by_token(shares, extractor, pipeline.view(corpus, extractor.text))
            yield shares

    def _of_block(self, reader: BlockInput, extractor: Extractor) -> Shares:
        values, by_unit = self.features.matrix(reader.block), self.by_unit[reader.layer]
        if extractor.explains_zeros and not isinstance(values, np.ndarray) and reader.typical:
            values = values + _zeros_at(reader.typical.columns, values.shape)
        slopes, least = reader.slopes(values, by_unit), 0 if extractor.explains_zeros else _NEARLY_ALL
        rows, columns, factors = Cells.of(slopes)
        own, usual = entries_at(values, rows, columns).astype(np.float64), reader.usual(columns, least)
        cells = Cells(rows, columns, factors * (own - usual))
        cells = cells if extractor.explains_zeros else cells.take(own != 0)
        total = ((reader.term(self.features) - reader.typical_term) * by_unit).sum(axis=1)
        absent = total - np.bincount(cells.rows, cells.amounts, len(total))
        return Shares(reader.block, self.features.matrix(reader.block), cells, absent, reader, slopes, by_unit, least)

    def _by_token(self, shares: Shares, extractor: Extractor, corpus: Corpus) -> Cells:
        block, slopes, reader = shares.block, shares.slopes, shares.reader
        assert reader and slopes is not None
        if block.kind == "ids":
            ids = self.features.per_token[block.name]
            parts: Matrix | None = scipy.sparse.coo_array(
                (np.ones(len(ids)), (np.arange(len(ids)), ids)), (len(ids), block.width)
            )
        elif block.kind == "token":
            parts = self.features.per_token[block.name] / corpus.lengths[corpus.rows, None]
        else:
            parts = extractor.by_word(corpus)
        if not (is_sum := parts is not None):
            encoder = self.forward.encoders.get(block.name)
            parts = extractor.by_leaving_out(corpus, encoder.embed if encoder else None)
        if parts is None:
            return _NO_CELLS
        if extractor.is_opaque and isinstance(parts, np.ndarray):
            amounts = np.einsum("tc,tc->t", parts, slopes[corpus.rows])
            if is_sum:  # word vectors share a direction, which says nothing of any one word
                amounts -= (slopes @ reader.usual(np.arange(block.width)) / corpus.lengths.clip(1))[corpus.rows]
            return Cells(np.arange(len(amounts)), np.zeros(len(amounts), np.int64), amounts)
        tokens, columns, values = Cells.of(parts)
        amounts = values * entries_at(slopes, corpus.rows[tokens], columns)
        if not isinstance(slopes, np.ndarray):  # the tokens of an n-gram also share its usual value
            whole = entries_at(shares.values, corpus.rows[tokens], columns)
            amounts *= 1 - np.divide(
                reader.usual(columns, shares.least), whole, out=np.zeros(len(whole)), where=whole != 0
            )
        return Cells(tokens, columns, amounts)

    def _of_convolution(self) -> Iterator[Shares]:
        if not ((convolution := self.forward.convolution) and self.pooled):
            return
        features, by_filter = self.features, self.by_unit[0]
        inputs = convolution.inputs(features)
        joined = np.hstack(inputs, dtype=np.float32)
        products = joined * soft_slopes(joined, features.lengths, convolution.kernels, by_filter)
        by_block = np.split(products, np.cumsum([part.shape[1] for part in inputs])[:-1], axis=1)
        texts = np.repeat(np.arange(len(by_filter)), features.lengths)
        rise = self.pooled.responses - (0 if convolution.typical is None else convolution.typical)
        credited = np.bincount(texts, products.sum(axis=1), len(by_filter))
        absent = (by_filter * rise).sum(axis=1) - credited
        for block, parts in zip(convolution.blocks, by_block, strict=True):
            values = features.matrix(block)
            if block.kind == "ids":
                cells = Cells(np.arange(len(texts)), features.per_token[block.name].astype(np.int64), parts.sum(axis=1))
            else:
                cells, values = Cells.of(parts), values * features.lengths[:, None]
            yield Shares(block, values, cells._replace(rows=texts[cells.rows]), absent, by_token=cells)
            absent = np.zeros(len(absent))  # the first block stands for them all


def _zeros_at(columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    """Returns a matrix that has an entry in these columns of every row. It is too small to change any sum."""
    offsets, tiny = len(columns) * np.arange(shape[0] + 1), np.finfo(np.float32).tiny
    return scipy.sparse.csr_array((np.full(offsets[-1], tiny), np.tile(columns, shape[0]), offsets), shape)

"""Runs the kernels of `lingtext.kernels.convolution` for a trained model, on many texts at once and without JAX.

With fixed weights, any feature that seldom differs between the tokens of a word, such as its score in a lexicon, can
count as part of the word's vector. Such a feature is called *steady*. Only the others, which depend on the context, are
then multiplied for every token.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.kernels.compiling import compiled
from lingtext.kernels.convolution import (
    Packed,
    Pooled,
    filter_weights,
    gap_and_positions,
    pack,
    pool_filters,
    pool_into_layer,
)
from lingtext.kernels.hash_table import number_keys
from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import LANES, aligned_rows, prefetch, prefetch_row
from lingtext.kernels.tiles import TILE_ROWS

# About this many tokens are taken at a time. More would repeat more words, but the products would outgrow the cache.
_TOKENS_AT_A_TIME = 1 << 19
_TOKENS_WORTH_THREADS, _GROUPS_IN_TASK = 2000, 3
# A feature counts as part of the word if it differs in at most this share of a sample of tokens.
_SELDOM, _SAMPLE, _FEW_TOKENS = 0.15, 10_000, 300
# `pool_into_layer` is compiled for the first few of the other features, so there are always that many if the model has
# them, and no batch needs new code.
_UNROLLED = 4
_AHEAD = 64  # how many tokens ahead to prefetch
_TYPES = list(map(np.dtype, (np.int32, np.float32, np.float32, np.int32)))  # of the fields of `Tokens`
# The filters of one width, as the arguments `layer` and `taps` of `pool_into_layer`.
_Filters = tuple[tuple[np.ndarray, ...], tuple[int, ...]]


class Tokens(NamedTuple):
    """The inputs of a convolution: each token has its word's vector, and then its own features."""

    lengths: np.ndarray  # [texts], the number of tokens in each
    features: np.ndarray  # [tokens, Q], for the tokens of all texts end to end
    table: np.ndarray  # [words, P], the word vectors
    ids: np.ndarray  # [tokens], each token's row of the table

    @classmethod
    def without_words(cls, lengths: np.ndarray, features: np.ndarray) -> "Tokens":
        return cls(lengths, features, np.zeros((1, 0), np.float32), np.zeros(len(features), np.int32))


def convolve_and_pool(tokens: Tokens, kernels: Sequence[np.ndarray]) -> Pooled:
    """Finds each filter's largest response over the windows that hold part of each text, or 0 for an empty text.

    Each kernel is [width, P + Q, filters], and the result has their filters side by side.
    """
    shape = len(tokens.lengths), sum(kernel.shape[2] for kernel in kernels)
    pooled = Pooled(np.empty(shape, np.float32), np.empty(shape, np.int32))
    steady = _steady(tokens)
    size, groups = tokens.table.shape[1] + sum(steady), _groups(kernels, tokens.table.shape[1], steady)
    for texts, packed in _parts(tokens, steady, max(map(len, kernels))):

        def pool(group: tuple[np.ndarray, int, slice], texts: slice = texts, packed: Packed = packed) -> None:
            own = Pooled(pooled.responses[texts], pooled.starts[texts])
            pool_filters(packed, len(packed.vectors) - TILE_ROWS, size, *group[:2], own, group[2].start)

        list((in_parallel if len(packed.words) > _TOKENS_WORTH_THREADS else map)(pool, groups))
    return pooled


class ConvolutionIntoLayer:
    """Computes `relu(responses + bias) @ layer` without ever holding all the responses of `convolve_and_pool`."""

    def __init__(self, kernels: Sequence[np.ndarray], bias: np.ndarray, layer: np.ndarray) -> None:
        self._kernels, self._bias, self._layer, self._widest = kernels, bias, layer, max(map(len, kernels))
        self._laid_out = functools.lru_cache(4)(self._lay_out)

    def __call__(self, tokens: Tokens) -> np.ndarray:
        """Returns float32 [texts, units]."""
        steady, units = _steady(tokens), self._layer.shape[1]
        size, unrolled = tokens.table.shape[1] + sum(steady), (0,) * min(len(steady), _UNROLLED)

        def pool(packed: tuple, layer: _Filters) -> np.ndarray:
            return pool_into_layer(packed, size, *layer, unrolled)[:, :units]

        if len(tokens.ids) <= _TOKENS_WORTH_THREADS:
            packed = tuple(_packed(tokens, steady, self._widest))  # Numba takes a plain tuple from Python sooner
            return functools.reduce(np.add, (pool(packed, layer) for layer in self._laid_out(steady)))
        # The tasks do not depend on the number of threads, and so neither does the rounding of their sum.
        tasks = [
            (tuple(array[first : first + _GROUPS_IN_TASK] for array in arrays), taps)
            for arrays, taps in self._laid_out(steady)
            for first in range(0, len(arrays[0]), _GROUPS_IN_TASK)
        ]
        total = np.zeros((len(tokens.lengths), units), np.float32)
        for texts, part in _parts(tokens, steady, self._widest):
            for added in in_parallel(functools.partial(pool, tuple(part)), tasks):
                total[texts] += added
        return total

    def _lay_out(self, steady: tuple[bool, ...]) -> list[_Filters]:
        size, extra = self._kernels[0].shape[1] - len(steady), len(steady) - sum(steady)
        found, ends = list[_Filters](), np.cumsum([kernel.shape[2] for kernel in self._kernels])[:-1]
        biases_and_layers = np.split(self._bias, ends), np.split(self._layer, ends)
        for kernel, bias, layer in zip(self._kernels, *biases_and_layers, strict=True):
            groups = _groups([kernel], size, steady)
            each = [filter_weights(reordered, size + sum(steady), extra, first) for reordered, first, _ in groups]
            weights = np.concatenate(each, out=aligned_rows(sum(map(len, each)), LANES)).reshape(len(each), -1, LANES)
            biases, blocks = aligned_rows(len(each), LANES), aligned_rows(len(each) * LANES, layer.shape[1])
            biases.ravel()[: len(bias)], blocks[: len(layer), : layer.shape[1]] = bias, layer
            panels = blocks.reshape(len(each), LANES, -1, LANES).swapaxes(1, 2).reshape(len(each), -1, LANES)
            found.append(((weights, biases, np.ascontiguousarray(panels)), (0,) * len(kernel)))
        return found


def _groups(kernels: Sequence[np.ndarray], size: int, steady: Sequence[bool]) -> list[tuple[np.ndarray, int, slice]]:
    """Returns, for every LANES filters: their kernel, the first of them in it, and their place among all the filters.

    A kernel is [width * inputs, filters], with the `steady` features straight after the `size` inputs of the word.
    """
    order, groups, column = np.argsort([False] * size + [not each for each in steady], kind="stable"), [], 0
    for kernel in kernels:
        reordered = np.asarray(kernel, np.float32).take(order, axis=1).reshape(-1, filters := kernel.shape[2])
        for first in range(0, filters, LANES):
            groups.append((reordered, first, slice(column + first, column + min(first + LANES, filters))))
        column += filters
    return groups


def _parts(tokens: Tokens, steady: Sequence[bool], widest: int) -> Iterator[tuple[slice, Packed]]:
    """Yields the texts a group at a time: their positions, and what `_packed` gives for them."""
    lengths, features, table, ids = tokens
    firsts = lengths.cumsum() - lengths
    edges = [*np.flatnonzero(np.diff(firsts // _TOKENS_AT_A_TIME, prepend=-1)).tolist(), len(lengths)]
    for texts in map(slice, edges, edges[1:]):
        span = slice(firsts[texts][0], firsts[texts][-1] + lengths[texts][-1])
        yield texts, _packed(Tokens(lengths[texts], features[span], table, ids[span]), steady, widest)


def _packed(tokens: Tokens, steady: Sequence[bool], widest: int) -> Packed:
    """Packs the texts, with the `steady` features as part of the word vectors."""
    return Packed(*pack_distinct(*map(_read_only, tokens, _TYPES), np.frombuffer(bytes(steady), bool), widest))


def _read_only(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns a contiguous view, which is read-only like a shared model's arrays, so that Numba compiles only once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _steady(tokens: Tokens) -> tuple[bool, ...]:
    """Returns whether each feature is to count as part of the word.

    Those that are seen to vary do not, which takes more than a few tokens. Nor do the first of the others, as far as
    they are needed to make up `_UNROLLED`.
    """
    steady = [True] * tokens.features.shape[1]
    if len(tokens.ids) >= _FEW_TOKENS:
        features, ids = tokens.features[:_SAMPLE], tokens.ids[:_SAMPLE]
        _, first_tokens, words = np.unique(ids, return_index=True, return_inverse=True)
        steady = ((features != features[first_tokens[words]]).sum(axis=0) <= _SELDOM * len(ids)).tolist()
    while steady.count(False) < min(len(steady), _UNROLLED):
        steady[steady.index(True)] = False
    return tuple(steady)


@compiled()
def pack_distinct(
    lengths: np.ndarray, features: np.ndarray, table: np.ndarray, ids: np.ndarray, is_steady: np.ndarray, widest: int
) -> tuple:
    """Returns the fields of `Packed`. The tokens with one id and the same steady features are one word."""
    # A row's hash is the sum of its steady values' bits, each times an odd number that looks random.
    bits, factors = features.view(np.uint32), np.empty(len(is_steady), np.uint64)
    order, steady, varying = np.empty(len(is_steady), np.uint64), 0, len(is_steady)  # the steady columns come first
    for column in range(len(is_steady)):
        factors[column] = (combine(np.uint64(column + 1), np.uint64(0)) | np.uint64(1)) * np.uint64(is_steady[column])
        order[steady], steady = column, steady + is_steady[column]
    for column in range(len(is_steady) - 1, -1, -1):
        if not is_steady[column]:
            varying -= 1
            order[varying] = column
    keys, rest = np.empty(len(ids), np.uint64), np.empty((len(ids), len(order) - steady), np.float32)
    for token in range(len(ids)):
        prefetch(features, token + _AHEAD, 0)
        for i in range(rest.shape[1]):
            rest[token, i] = features[token, order[np.uint64(steady + i)]]
        total = np.uint64(0)
        for column in range(len(factors)):
            total += bits[token, column] * factors[column]
        keys[token] = combine(np.uint64(ids[token]), total)
    words, firsts = number_keys(keys)
    count = len(firsts)
    for token in range(len(words)):
        words[token] += 1

    vectors = np.zeros((1 + count + TILE_ROWS, table.shape[1] + steady), np.float32)
    for word in range(count):
        first, row, coming = np.uint64(firsts[word]), np.uint64(1 + word), firsts[min(word + _AHEAD // 4, count - 1)]
        prefetch_row(table, ids[coming])
        prefetch_row(features, coming)
        for i in range(table.shape[1]):
            vectors[row, i] = table[np.uint32(ids[first]), i]
        for i in range(steady):
            vectors[row, table.shape[1] + i] = features[first, order[i]]
    (gap, positions), starts = gap_and_positions(widest, len(lengths), len(ids)), np.zeros(len(lengths), np.int64)
    for text in range(1, len(lengths)):
        starts[text] = starts[text - 1] + lengths[text - 1]
    by_position = np.empty(positions, np.int32), np.empty((positions, rest.shape[1]), np.float32)
    packed = Packed(vectors, *by_position, np.empty(len(lengths), np.int32), lengths.copy())
    pack(packed, words, rest, starts, gap)
    return packed.vectors, packed.words, packed.features, packed.offsets, packed.lengths

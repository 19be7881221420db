"""Runs the kernels of `lingtext.kernels.convolution` for a trained model, on many texts at once and without JAX.

With fixed weights, any feature that seldom differs between the tokens of a word, such as its score in a lexicon, can
count as part of the word's vector. Such a feature is called *steady*. Only the others, which depend on the context, are
then multiplied for every token.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.kernels.compiling import compiled
from lingtext.kernels.convolution import Packed, Pooled, gap_and_positions, pack, pool_filters, pool_into_layer
from lingtext.kernels.hash_table import build_slots, find_slot
from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import LANES, TILE_ROWS, aligned_rows

T = TypeVar("T")

# About this many tokens are taken at a time. More would repeat more words, but the products would outgrow the cache.
_TOKENS_AT_A_TIME = 1 << 19
_TOKENS_WORTH_THREADS = 2000
# A feature counts as part of the word if it differs in at most this share of a sample of tokens.
_SELDOM, _SAMPLE = 0.15, 10_000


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

    def pool(arguments: tuple, texts: slice, filters: slice) -> None:
        pool_filters(*arguments, Pooled(pooled.responses[texts], pooled.starts[texts]), filters.start)

    list(_for_each_part(pool, tokens, kernels))
    return pooled


def convolve_into_layer(
    tokens: Tokens, kernels: Sequence[np.ndarray], bias: np.ndarray, layer: np.ndarray
) -> np.ndarray:
    """Returns `relu(responses + bias) @ layer`, float32 [texts, units], without ever holding all the responses."""
    total = aligned_rows(len(tokens.lengths), layer.shape[1])
    bias, layer = np.array(bias, np.float32), np.array(layer, np.float32, order="C")

    def pool(arguments: tuple, texts: slice, filters: slice) -> tuple[slice, np.ndarray]:
        return texts, pool_into_layer(*arguments, bias[filters], layer[filters])

    for texts, added in _for_each_part(pool, tokens, kernels):
        total[texts] += added
    return total[:, : layer.shape[1]]


def _for_each_part(
    function: Callable[[tuple, slice, slice], T], tokens: Tokens, kernels: Sequence[np.ndarray]
) -> Iterator[T]:
    """Maps the function over each group of texts and each group of LANES filters, on all cores.

    The function gets the first five arguments of `pool_filters`, and the slices of the texts and of the filters.
    """
    features, lengths = np.require(tokens.features, np.float32, ["C", "W"]), tokens.lengths.astype(np.int32)
    steady, varying = _steady_and_varying(features[:_SAMPLE], tokens.ids[:_SAMPLE])
    size, groups, column = tokens.table.shape[1], [], 0
    for kernel in kernels:
        reordered = np.asarray(kernel, np.float32).take(np.r_[:size, size + steady, size + varying], axis=1)
        for first in range(0, filters := kernel.shape[2], LANES):
            columns = slice(column + first, column + min(first + LANES, filters))
            groups.append((reordered.reshape(-1, filters), first, columns))
        column += filters
    firsts = lengths.cumsum() - lengths

    def results_for(texts: slice) -> Iterator[T]:
        span = slice(firsts[texts][0], firsts[texts][-1] + lengths[texts][-1])
        part = Tokens(lengths[texts], features[span], tokens.table, tokens.ids[span])
        packed = _packed(part, steady, varying, list(map(len, kernels)))
        shared = packed, len(packed.vectors) - TILE_ROWS, size + len(steady)
        map_over: Callable[..., Iterator[T]] = in_parallel if len(part.ids) > _TOKENS_WORTH_THREADS else map
        return map_over(lambda group: function((*shared, *group[:2]), texts, group[2]), groups)

    edges = [*np.flatnonzero(np.diff(firsts // _TOKENS_AT_A_TIME, prepend=-1)).tolist(), len(lengths)]
    return itertools.chain.from_iterable(map(results_for, map(slice, edges, edges[1:])))


def _packed(tokens: Tokens, steady: np.ndarray, varying: np.ndarray, widths: Sequence[int]) -> Packed:
    """Packs the texts, with the `steady` columns of their features as part of the word vectors."""
    lengths, features, table, ids = tokens
    distinct, words, rest = distinct_inputs(np.require(ids, np.int32, ["C", "W"]), features, steady, varying)
    vectors = np.zeros((1 + len(distinct) + TILE_ROWS, table.shape[1] + len(steady)), np.float32)
    np.concatenate([table[ids[distinct]], features[distinct][:, steady]], 1, vectors[1:-TILE_ROWS])
    gap, positions = gap_and_positions(widths, len(lengths), len(ids))
    empty_features = np.empty((positions, len(varying)), np.float32)
    packed = Packed(vectors, np.empty(positions, np.int32), empty_features, np.empty_like(lengths), lengths)
    pack(packed, words, rest, lengths.cumsum() - lengths, gap)
    return packed


def _steady_and_varying(features: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns of `features` that seldom differ between the tokens of one word, and the other columns."""
    _, first_tokens, words = np.unique(ids, return_index=True, return_inverse=True)
    is_steady = (features != features[first_tokens[words]]).sum(axis=0) <= _SELDOM * len(ids)
    return np.flatnonzero(is_steady), np.flatnonzero(~is_steady)


@compiled()
def distinct_inputs(ids: np.ndarray, features: np.ndarray, steady: np.ndarray, varying: np.ndarray) -> tuple:
    """Groups the tokens that have the same id, and the same values in the `steady` columns of float32 `features`.

    Returns the first token of each group, each token's group as int32 counted from 1, and the `varying` columns.
    """
    keys, firsts, groups = np.empty(len(ids), np.uint64), np.empty(len(ids), np.int64), np.empty(len(ids), np.int32)
    slots, count, rest = np.zeros(256, np.int32), 0, np.empty((len(ids), len(varying)), np.float32)
    bits, factors = features.view(np.uint32), np.zeros(features.shape[1], np.uint64)
    for column in steady:  # a row's hash is the sum of its values' bits, each times an odd number that looks random
        factors[column] = combine(np.uint64(column + 1), np.uint64(0)) | np.uint64(1)
    for token in range(len(ids)):
        for i in range(len(varying)):
            rest[token, i] = features[token, np.uint64(varying[i])]
        total = np.uint64(0)
        for column in range(len(factors)):
            total += bits[token, column] * factors[column]
        key = combine(np.uint64(ids[token]), total)
        slot = find_slot(keys, slots, key)
        if not slots[slot]:
            keys[count], firsts[count], count = key, token, count + 1
            slots[slot] = count
        groups[token] = slots[slot]
        if 4 * count > len(slots):
            slots = build_slots(keys[:count], 4 * len(slots))
    return firsts[:count], groups, rest

"""lingCNN's wide convolution and max-pooling on the CPU, for both training and prediction.

A token's input is its word's vector followed by its own features. Most tokens repeat a word, so each distinct word is
multiplied by the filters once, and pooling adds up those products. The filters are taken LANES at a time, which keeps
the products in the processor's cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.kernels.lanes import (
    LANES,
    TILE_ROWS,
    add,
    aligned_rows,
    empty_rows,
    load,
    multiply,
    splat,
    store,
    where_greater,
)

# Prediction takes about this many tokens at a time. More would share more words, but would not fit in the cache.
_TOKENS_AT_A_TIME = 16_384


class Pooled(NamedTuple):
    """What max-pooling keeps of a convolution."""

    responses: np.ndarray  # float32 [texts, filters]: each filter's largest response, before its bias
    starts: np.ndarray  # int32 [texts, filters]: the token of the text at which that window starts, perhaps below 0


class Packed(NamedTuple):
    """Texts end to end, with a gap of zeros before and after each, so that every window is a run of positions."""

    vectors: np.ndarray  # float32 [words, at least P]: zeros for the gaps, and then the vector of each distinct word
    words: np.ndarray  # int32 [positions]: rows of `vectors`
    features: np.ndarray  # float32 [positions, Q]
    offsets: np.ndarray  # int32 [texts]: the position of each text's first token
    lengths: np.ndarray  # int32 [texts]


def gap_and_positions(widths: Sequence[int], texts: int, tokens: int) -> tuple[int, int]:
    """Returns the gap that `Packed` needs between texts, and its number of positions, with room to read past them."""
    gap = max(*widths, 2) - 1
    return gap, tokens + (texts + 1) * gap + TILE_ROWS + LANES


def convolve_and_pool(
    features: np.ndarray,
    lengths: np.ndarray,
    kernels: Sequence[np.ndarray],
    table: np.ndarray | None = None,
    ids: np.ndarray | None = None,
) -> Pooled:
    """Finds each filter's largest response over the windows that hold part of each text.

    Args:
        features: [tokens, Q], for the tokens of all texts end to end.
        lengths: [texts], the number of tokens in each. An empty text responds with zero.
        kernels: Each [width, P + Q, filters]. The result has their filters side by side.
        table: The word vectors, [words, P]. Without it, P is 0.
        ids: [tokens], each token's row of the table.
    """
    if table is None or ids is None:
        table, ids = np.zeros((1, 0), np.float32), np.zeros(len(features), np.int32)
    features, lengths = np.require(features, np.float32, ["C", "W"]), lengths.astype(np.int32)
    matrices = [np.array(kernel, np.float32).reshape(-1, kernel.shape[2]) for kernel in kernels]
    shape = len(lengths), sum(kernel.shape[2] for kernel in kernels)
    pooled, firsts = Pooled(np.empty(shape, np.float32), np.empty(shape, np.int32)), lengths.cumsum() - lengths
    edges = [*np.flatnonzero(np.diff(firsts // _TOKENS_AT_A_TIME, prepend=-1)).tolist(), len(lengths)]

    def pool_texts(texts: slice) -> None:
        sizes = lengths[texts]
        tokens = slice(firsts[texts][0], firsts[texts][-1] + sizes[-1])
        distinct, words = _distinct(ids[tokens], len(table))
        vectors = np.zeros((len(distinct) + TILE_ROWS + 1, table.shape[1]), np.float32)
        vectors[1 : 1 + len(distinct)] = table[distinct]
        gap, positions = gap_and_positions(list(map(len, kernels)), len(sizes), len(words))
        packed_features = np.empty((positions, features.shape[1]), np.float32)
        packed = Packed(vectors, np.empty(positions, np.int32), packed_features, np.empty_like(sizes), sizes)
        pack(packed, words, features[tokens], firsts[texts] - tokens.start, gap)
        column, part = 0, Pooled(pooled.responses[texts], pooled.starts[texts])
        for matrix in matrices:
            for first in range(0, matrix.shape[1], LANES):
                pool_filters(packed, 1 + len(distinct), table.shape[1], matrix, first, part, column + first)
            column += matrix.shape[1]

    list(in_parallel(pool_texts, map(slice, edges, edges[1:])))
    return pooled


def _distinct(ids: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct ids, and each token's int32 position among them, counted from 1. It needs no sort."""
    elected = np.empty(limit, np.int64)
    elected[ids] = positions = np.arange(len(ids))  # one position of each id stays
    is_elected = elected[ids] == positions
    return ids[is_elected], is_elected.cumsum(dtype=np.int32)[elected[ids]]


@numba.njit(cache=True, nogil=True)
def pack(packed: Packed, words: np.ndarray, features: np.ndarray, firsts: np.ndarray, gap: int) -> None:
    """Fills in `packed`, but for its vectors, from texts that start at the rows `firsts` of `words` and `features`."""
    position, texts = 0, len(firsts)
    for text in range(texts + 1):
        for _ in range(gap if text < texts else gap + TILE_ROWS + LANES):
            packed.words[position] = 0
            for column in range(features.shape[1]):
                packed.features[position, column] = 0
            position += 1
        if text < texts:
            packed.offsets[text] = position
            for token in range(firsts[text], firsts[text] + packed.lengths[text]):
                packed.words[position] = words[token]
                source, target = features[token], packed.features[position]
                for column in range(len(source)):
                    target[column] = source[column]
                position += 1


@numba.njit(cache=True, nogil=True)
def pool_filters(
    packed: Packed, word_count: int, size: int, kernel: np.ndarray, first: int, pooled: Pooled, column: int
) -> None:
    """Convolves and pools with the LANES filters from `first` on, and writes the results from `column` on.

    `kernel` is [width * (P + Q), filters], and `size` is P. `packed.vectors` must have TILE_ROWS rows to spare.
    """
    vectors, words, features, offsets, lengths = packed
    inputs, filters = size + features.shape[1], min(LANES, kernel.shape[1] - first)
    width = len(kernel) // inputs
    # The weights of every tap for the word vectors come first, and then those for the features.
    weights = aligned_rows(len(kernel), LANES)
    for tap in range(width):
        for i in range(inputs):
            row = tap * size + i if i < size else width * size + tap * features.shape[1] + i - size
            for lane in range(np.uint64(filters)):
                weights[np.uint64(row), lane] = kernel[np.uint64(tap * inputs + i), np.uint64(first) + lane]

    products = empty_rows(word_count + TILE_ROWS, width * LANES)  # [words, taps * filters]
    for tap in range(width):
        multiply(vectors, 0, word_count, weights, tap * size, (tap + 1) * size, products, tap * LANES)
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    from_features, found = empty_rows(longest + width + TILE_ROWS, LANES), empty_rows(2, LANES)
    responses, starts = pooled
    for text in range(len(lengths)):
        begin, windows = offsets[text] - (width - 1), max(lengths[text] + width - 1, 1)
        multiply(features, begin, windows, weights, width * size, len(kernel), from_features, 0)
        best = winner = at = splat(1 - width)
        for window in range(windows):
            response = load(from_features, window, 0)
            for tap in range(width):
                response = add(response, load(products, words[np.uint64(begin + window + tap)], tap * LANES))
            best = best if window else response
            winner, best = where_greater(response, best, at, winner), where_greater(response, best, response, best)
            at = add(at, splat(1))
        store(found, 0, 0, best)
        store(found, 1, 0, winner)
        for lane in range(np.uint64(filters)):
            responses[text, np.uint64(column) + lane] = found[0, lane]
            starts[text, np.uint64(column) + lane] = np.int32(found[1, lane])

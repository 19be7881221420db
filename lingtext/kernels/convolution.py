"""lingCNN's wide convolution and max-pooling on the CPU, for both training and prediction.

A token's input is its word's vector followed by its own features. Most tokens repeat a word, so each distinct word is
multiplied by the filters once, and pooling adds up those products. The filters are taken LANES at a time, which keeps
the products in the processor's cache.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.lanes import (
    LANES,
    add,
    aligned_rows,
    empty_rows,
    load,
    maximum,
    prefetch,
    slide,
    splat,
    store,
    where_greater,
    zeros_for,
)
from lingtext.kernels.tiles import TILE_ROWS, multiply

_ROWS_AT_A_TIME = 8 * TILE_ROWS  # so that a product's inputs stay in the L1 cache
_AHEAD = 96  # how many positions ahead to prefetch a word's product


class Pooled(NamedTuple):
    """What max-pooling keeps of a convolution."""

    responses: np.ndarray  # float32 [texts, filters]: each filter's largest response, before its bias
    starts: np.ndarray  # int32 [texts, filters]: the token at which that window starts; below 0 in the padding


class Packed(NamedTuple):
    """Texts end to end, with a gap of zeros before and after each, so that every window is a run of positions."""

    vectors: np.ndarray  # float32 [words, at least P]: zeros for the gaps, and then the vector of each distinct word
    words: np.ndarray  # int32 [positions]: rows of `vectors`
    features: np.ndarray  # float32 [positions, Q]
    offsets: np.ndarray  # int32 [texts]: the position of each text's first token
    lengths: np.ndarray  # int32 [texts]


@register_jitable
def gap_and_positions(widest: int, texts: int, tokens: int) -> tuple[int, int]:
    """Returns the gap that `Packed` needs between texts, and its number of positions, with room to read past them."""
    gap = max(widest, 2) - 1
    return gap, tokens + (texts + 1) * gap + TILE_ROWS + LANES


@compiled()
def pack(packed: Packed, words: np.ndarray, features: np.ndarray, firsts: np.ndarray, gap: int) -> None:
    """Copies texts into `packed`, leaving its vectors. Text i starts at row `firsts[i]` of `words` and `features`."""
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
                for column in range(features.shape[1]):
                    packed.features[position, column] = features[token, column]
                position += 1


@compiled()
def filter_weights(kernel: np.ndarray, size: int, extra: int, first: int) -> np.ndarray:
    """Returns LANES filters of `kernel` [width * (P + Q), filters], from `first` on. `size` is P, and `extra` is Q.

    The weights of every tap for the word vectors come first, and then those for the features.
    """
    inputs, filters = size + extra, min(LANES, kernel.shape[1] - first)
    width, weights = len(kernel) // inputs, aligned_rows(len(kernel), LANES)
    for tap in range(width):
        for i in range(inputs):
            row = tap * size + i if i < size else width * size + tap * extra + i - size
            if filters == LANES:
                store(weights, row, 0, load(kernel, tap * inputs + i, first))
            for lane in range(np.uint64(filters % LANES)):
                weights[np.uint64(row), lane] = kernel[np.uint64(tap * inputs + i), np.uint64(first) + lane]
    return weights


@compiled()
def _word_products(packed: Packed, word_count: int, size: int, weights: np.ndarray) -> tuple:
    """Multiplies the word vectors by a group's `filter_weights`. `packed.vectors` must have TILE_ROWS rows to spare.

    Returns:
        The products [words, width * LANES], and the filters' weights for a window's features [width * Q, LANES].
    """
    width = len(weights) // (size + packed.features.shape[1])
    products = empty_rows(word_count + TILE_ROWS, width * LANES)
    for row in range(0, word_count, _ROWS_AT_A_TIME):
        multiply(packed.vectors, row, min(_ROWS_AT_A_TIME, word_count - row), weights, size, width, products[row:])
    return products, weights[width * size :]


@helper
def _plus_words(response, products, words, position, width):  # type: ignore[no-untyped-def]
    """Adds to a vector of responses the products of the words in the window that starts at `position`."""
    # The first three taps (positions in the window) are unrolled, since so short a loop would cost more than its work.
    response = add(response, load(products, words[np.uint64(position)], 0))
    if width > 1:
        response = add(response, load(products, words[np.uint64(position + 1)], LANES))
    if width > 2:
        response = add(response, load(products, words[np.uint64(position + 2)], 2 * LANES))
    for tap in range(3, width):
        response = add(response, load(products, words[np.uint64(position + tap)], tap * LANES))
    return response


@compiled()
def pool_filters(
    packed: Packed, word_count: int, size: int, kernel: np.ndarray, first: int, pooled: Pooled, column: int
) -> None:
    """Convolves and max-pools with the LANES filters from `first` on, into the columns of `pooled` from `column` on."""
    _, words, features, offsets, lengths = packed
    products, weights = _word_products(packed, word_count, size, filter_weights(kernel, size, features.shape[1], first))
    width, filters = products.shape[1] // LANES, min(LANES, kernel.shape[1] - first)
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    from_features, found = empty_rows(longest + width + TILE_ROWS, LANES), empty_rows(2, LANES)
    responses, starts = pooled
    for text in range(len(lengths)):
        begin, windows = offsets[text] - (width - 1), max(lengths[text] + width - 1, 1)
        multiply(features, begin, windows, weights, len(weights), 1, from_features)
        best = winner = at = splat(1 - width)
        for window in range(windows):
            response = _plus_words(load(from_features, window, 0), products, words, begin + window, width)
            best = best if window else response
            winner, best = where_greater(response, best, at, winner), maximum(response, best)
            at = add(at, splat(1))
        store(found, 0, 0, best)
        store(found, 1, 0, winner)
        for lane in range(np.uint64(filters)):
            responses[text, np.uint64(column) + lane] = found[0, lane]
            starts[text, np.uint64(column) + lane] = np.int32(found[1, lane])


@compiled()
def pool_into_layer(packed: tuple, size: int, layer: tuple, taps: tuple, unrolled: tuple) -> np.ndarray:
    """Pools as `pool_filters` does, with some groups of filters of one width.

    Args:
        packed: The fields of `Packed`.
        size: P.
        layer: Three float32 arrays: each group's `filter_weights` [groups, rows, LANES], its biases [groups, LANES],
            and the next layer as blocks of LANES x LANES, [groups, units rounded up to LANES, LANES].
        taps: An item for each tap. The compiler knows a tuple's length, so it can keep the weights in registers.
        unrolled: An item for each of the first features whose weights are kept so. It may have at most Q.

    Returns:
        What the filters add to `relu(responses + bias) @ layer`, [texts, units rounded up to LANES].
    """
    (vectors, words, features, offsets, lengths), (all_weights, biases, panels) = packed, layer
    active, out = aligned_rows(_ROWS_AT_A_TIME, LANES), empty_rows(_ROWS_AT_A_TIME, panels.shape[1])
    total = aligned_rows(len(lengths), panels.shape[1])
    for group in range(len(biases)):
        products, weights = _word_products(Packed(*packed), len(vectors) - TILE_ROWS, size, all_weights[group])
        for start in range(0, len(lengths), _ROWS_AT_A_TIME):
            rows = min(_ROWS_AT_A_TIME, len(lengths) - start)
            for text in range(start, start + rows):
                first, stop = offsets[text], offsets[text] + max(lengths[text] + len(taps) - 1, 1)
                best, sums, ahead = splat(-np.inf), zeros_for(taps), min(_AHEAD, len(words) - stop)
                prefetch(total, text, 0)
                for position in range(first, stop):
                    prefetch(features, position + 2 * _AHEAD, 0)
                    for tap in range(len(taps)):
                        prefetch(products, np.uint32(words[np.uint64(position + ahead)]), tap * LANES)
                    sums = slide(products, words[np.uint64(position)], features, position, weights, sums, unrolled)
                    best = maximum(best, sums[-1])
                store(active, text - start, 0, maximum(splat(0), add(best, load(biases, group, 0))))
            _add_product(total[start : start + rows], active, panels[group], out)
    return total


@compiled()
def _add_product(total: np.ndarray, left: np.ndarray, panels: np.ndarray, scratch: np.ndarray) -> None:
    """Adds to `total` the product of as many rows of `left` [..., LANES] and a matrix in blocks of LANES x LANES."""
    multiply(left, 0, len(total), panels, LANES, len(panels) // LANES, scratch)
    for row in range(len(total)):
        for unit in range(0, len(panels), LANES):
            store(total, row, unit, add(load(total, row, unit), load(scratch, row, unit)))

"""lingCNN's wide convolution and max-pooling, for prediction without JAX."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

# The products of about this many tokens are held at a time, which keeps them in the processor's cache.
_TOKENS_AT_A_TIME = 2048


class Pooled(NamedTuple):
    """What max-pooling keeps of a convolution."""

    responses: np.ndarray  # float32 [texts, filters]: each filter's largest response, before its bias
    starts: np.ndarray  # int32 [texts, filters]: the token of the text at which that window starts, perhaps below 0


def convolve_and_pool(tokens: np.ndarray, lengths: np.ndarray, kernels: Sequence[np.ndarray]) -> Pooled:
    """Finds each filter's largest response over the windows that hold part of each text.

    Args:
        tokens: [tokens, inputs], the vectors of all texts end to end.
        lengths: [texts], the number of tokens in each. An empty text responds with zero.
        kernels: Each [width, inputs, filters]. The result has their filters side by side.
    """
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    edges = [*np.flatnonzero(np.diff(offsets[:-1] // _TOKENS_AT_A_TIME, prepend=-1)).tolist(), len(lengths)]
    shape = len(lengths), sum(kernel.shape[2] for kernel in kernels)
    pooled, column = Pooled(np.empty(shape, np.float32), np.empty(shape, np.int32)), 0
    for kernel in kernels:
        for first, stop in zip(edges, edges[1:], strict=False):
            products = (tokens[offsets[first] : offsets[stop]] @ kernel).astype(np.float32, copy=False)
            bounds = offsets[first : stop + 1] - offsets[first]
            _pool(products, bounds, pooled.responses[first:stop], pooled.starts[first:stop], column)
        column += kernel.shape[2]
    return pooled


@numba.njit(cache=True, nogil=True)
def _pool(products: np.ndarray, offsets: np.ndarray, responses: np.ndarray, starts: np.ndarray, column: int) -> None:
    """Sums `products` [width, tokens, filters] over each window, and writes the largest sums from `column` on."""
    width, _, filters = products.shape
    window = np.empty(filters, np.float32)
    for text in range(len(offsets) - 1):
        length = offsets[text + 1] - offsets[text]
        best, best_start = responses[text, column : column + filters], starts[text, column : column + filters]
        for start in range(1 - width, max(length, 2 - width)):
            window[:] = 0
            for tap in range(max(0, -start), min(width, length - start)):
                for i in range(filters):
                    window[i] += products[tap, offsets[text] + start + tap, i]
            for i in range(filters):
                if start == 1 - width or window[i] > best[i]:
                    best[i], best_start[i] = window[i], start

"""The slopes of a convolution whose max-pooling is softened, by which explanations credit its words."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lingtext.kernels.compiling import compiled
from lingtext.kernels.transformer import exp

# The temperature of the softmax over a filter's windows, in standard deviations of its responses to the text.
_SOFTNESS = np.float32(0.75)


def soft_slopes(
    values: np.ndarray, lengths: np.ndarray, kernels: Sequence[np.ndarray], by_filter: np.ndarray
) -> np.ndarray:
    """Backpropagates each filter's slope [texts, filters] to the tokens' `values`, float32 [tokens, inputs].

    A filter credits its windows by a softmax of their responses, and not the winner alone. If a word is deleted, the
    next best window takes over, so the words of that one matter too.
    """
    slopes, texts, (count, size) = np.zeros_like(values), np.repeat(np.arange(len(lengths)), lengths), values.shape
    parts = np.split(by_filter, np.cumsum([kernel.shape[2] for kernel in kernels])[:-1], axis=1)
    for kernel, own in zip(kernels, parts, strict=True):
        width, weights = len(kernel), np.asarray(kernel, np.float32).reshape(-1, kernel.shape[2])
        # Each text has a last window of padding alone.
        offsets, places = np.append(0, (lengths + width).cumsum()), np.arange(count) + texts * width + width - 1
        padded = np.zeros((offsets[-1] + width - 1, size), np.float32)
        padded[places] = values
        shares = np.ascontiguousarray(sliding_window_view(padded.ravel(), width * size)[::size]) @ weights
        _share_out(shares, offsets, np.ascontiguousarray(own, np.float32))
        by_tap = (shares @ weights.T).reshape(-1, width, size)
        for tap in range(width):
            slopes += by_tap[places - tap, tap]
    return slopes


@compiled(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
def _share_out(responses: np.ndarray, offsets: np.ndarray, by_filter: np.ndarray) -> None:
    """Turns `responses` [windows, filters] into each window's share of its text's slopes."""
    filters = responses.shape[1]
    largest, sums, scales = np.empty(filters, np.float32), np.empty(filters, np.float32), np.empty(filters, np.float32)
    for text in range(len(by_filter)):
        first, stop, slopes = offsets[text], offsets[text + 1] - 1, by_filter[text]
        for i in range(filters):
            largest[i], sums[i], scales[i] = responses[first, i], 0, 0
        for window in range(first, stop):
            row = responses[window]
            for i in range(filters):
                largest[i] = row[i] if row[i] > largest[i] else largest[i]
                sums[i] += row[i]
                scales[i] += row[i] * row[i]
        count = np.float32(stop + 1 - first)
        for i in range(filters):
            variance = max(scales[i] / count - (sums[i] / count) ** 2, np.float32(1e-12))
            scales[i], sums[i] = np.float32(1) / (_SOFTNESS * np.sqrt(variance)), 0
        for window in range(first, stop):
            row = responses[window]
            for i in range(filters):
                row[i] = exp((row[i] - largest[i]) * scales[i])
                sums[i] += row[i]
        for window in range(first, stop):
            row = responses[window]
            for i in range(filters):
                row[i] *= slopes[i] / sums[i]

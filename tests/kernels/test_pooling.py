import numpy as np
import pytest

from lingtext.kernels import convolution

WIDTHS_AND_FILTERS = [(1, 2), (2, 3), (5, 4)]
CHUNK = convolution._TOKENS_AT_A_TIME


def reference(text, kernel):
    """Pads the text with zeros, and returns the largest response of each filter and where its first window starts."""
    width = len(kernel)
    padded = np.pad(text, [(width - 1, width), (0, 0)])
    windows = [padded[start : start + width] for start in range(max(len(text) + width - 1, 1))]
    responses = np.einsum("nwi,wif->nf", windows, kernel)
    return responses.max(axis=0), responses.argmax(axis=0) - (width - 1)


@pytest.mark.parametrize(
    "lengths",
    [[], [0, 0], [0, 1, 2, 0, 4, 5, 9, 0], [CHUNK, 0, 3, 2 * CHUNK + 1, 0, *[7] * (CHUNK // 3), 0]],
    ids=["no texts", "only empty texts", "shorter than the width", "several chunks"],
)
def test_pooling_equals_a_plain_wide_convolution(lengths):
    # Small whole numbers make every sum exact, so even ties between windows must come out the same.
    random = np.random.default_rng(0)
    tokens = random.integers(-9, 10, (sum(lengths), 6)).astype(np.float32)
    kernels = [random.integers(-9, 10, (width, 6, filters)).astype(np.float32) for width, filters in WIDTHS_AND_FILTERS]

    pooled = convolution.convolve_and_pool(tokens, np.array(lengths, np.int32), kernels)
    assert pooled.responses.shape == pooled.starts.shape == (len(lengths), 9)
    for row, end in enumerate(np.cumsum(lengths)):
        expected = np.hstack([reference(tokens[end - lengths[row] : end], kernel) for kernel in kernels])
        np.testing.assert_array_equal([pooled.responses[row], pooled.starts[row]], expected)

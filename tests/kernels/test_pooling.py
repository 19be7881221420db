import numpy as np
import pytest

from lingtext.core.parallel import at_most
from lingtext.kernels import pooling

WIDTHS_AND_FILTERS = [(1, 2), (2, 19), (5, 4)]
CHUNK = 3000
LENGTHS = {
    "no texts": [],
    "only empty texts": [0, 0],
    "shorter than the width": [0, 1, 2, 0, 4, 5, 9, 0],
    "several chunks": [CHUNK, 0, 3, 2 * CHUNK + 1, 0, *[7] * (CHUNK // 3), 0],
}


@pytest.fixture(params=LENGTHS.values(), ids=LENGTHS)
def case(request, monkeypatch):
    """Returns tokens and kernels. Small whole numbers make every sum exact, so even ties must come out the same."""
    monkeypatch.setattr(pooling, "_TOKENS_AT_A_TIME", CHUNK)
    random, lengths = np.random.default_rng(0), np.array(request.param, np.int32)
    ids, table = random.integers(50, size=lengths.sum()), random.integers(-9, 10, (50, 3)).astype(np.float32)
    # The features depend on the word alone, nearly always on the word alone, and on the context.
    steady = [ids % 7, ids % 5 + (random.random(len(ids)) < 0.03)]
    features = np.column_stack([*steady, random.integers(-9, 10, (len(ids), 4))])
    kernels = [random.integers(-9, 10, (width, 9, filters)).astype(np.float32) for width, filters in WIDTHS_AND_FILTERS]
    return pooling.Tokens(lengths, features.astype(np.float32), table, ids), kernels


def reference(text, kernel):
    """Pads the text with zeros, and returns the largest response of each filter and where its first window starts."""
    width = len(kernel)
    padded = np.pad(text, [(width - 1, width), (0, 0)])
    windows = [padded[start : start + width] for start in range(max(len(text) + width - 1, 1))]
    responses = np.einsum("nwi,wif->nf", windows, kernel)
    return responses.max(axis=0), responses.argmax(axis=0) - (width - 1)


def test_pooling_equals_a_plain_wide_convolution(case):
    tokens, kernels = case
    inputs, pooled = np.hstack([tokens.table[tokens.ids], tokens.features]), pooling.convolve_and_pool(*case)
    assert pooled.responses.shape == pooled.starts.shape == (len(tokens.lengths), 25)
    for row, end in enumerate(np.cumsum(tokens.lengths)):
        expected = np.hstack([reference(inputs[end - tokens.lengths[row] : end], kernel) for kernel in kernels])
        np.testing.assert_array_equal([pooled.responses[row], pooled.starts[row]], expected)


@pytest.mark.parametrize("units", [1, 35])
def test_the_fused_layer_equals_a_product_of_the_responses(case, units):
    random = np.random.default_rng(1)
    bias, layer = random.integers(-300, 10, 25), random.integers(-3, 4, (25, units))
    expected = np.maximum(pooling.convolve_and_pool(*case).responses + bias, 0) @ layer
    np.testing.assert_array_equal(pooling.ConvolutionIntoLayer(case[1], bias, layer)(case[0]), expected)


def test_rounding_does_not_depend_on_the_number_of_cores(case):
    random, found = np.random.default_rng(1), []
    bias, layer = random.normal(size=25), random.normal(size=(25, 3))
    for threads in (1, 0):
        with at_most(threads):
            found.append(pooling.ConvolutionIntoLayer(case[1], bias, layer)(case[0]))
    np.testing.assert_array_equal(*found)


def test_a_feature_that_follows_the_word_is_multiplied_once_for_each_word():
    ids = np.arange(1000) % 10
    in_context = [np.arange(1000) + i for i in range(4)]
    features = np.column_stack([*in_context, ids * 2, ids + (np.arange(1000) == 500)]).astype(np.float32)
    tokens = pooling.Tokens(np.array([1000]), features, np.eye(10, dtype=np.float32), ids)
    assert (steady := pooling._steady(tokens)) == (False, False, False, False, True, True)
    assert len(np.unique(pooling._packed(tokens, steady, 2).words)) == 1 + 10 + 1  # the padding, and the odd token


@pytest.mark.parametrize("width", [0, 3, 10])
def test_no_later_batch_waits_for_the_compiler(width):
    random = np.random.default_rng(0)
    kernels, table = [random.integers(-9, 10, (2, 3 + width, 5))], random.integers(-9, 10, (10, 3))
    convolve, forms = pooling.ConvolutionIntoLayer(kernels, np.zeros(5), np.eye(5)), set()
    for count, varying in [(5, 0), *((1000, varying) for varying in range(width + 1))]:
        features = random.integers(-9, 10, (count, width)) * (np.arange(width) >= width - varying)
        tokens = pooling.Tokens(np.array([count]), features, table, np.arange(count) % 10)
        expected, _ = reference(np.hstack([table[tokens.ids], features]), kernels[0])
        np.testing.assert_array_equal(convolve(tokens), [expected.clip(0)])
        forms.add(len(pooling.pool_into_layer.signatures))
    assert len(forms) == 1

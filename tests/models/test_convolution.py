import jax
import numpy as np
import pytest

from lingtext.models.convolution import convolve_and_pool


def direct(tokens, lengths, kernel, upstream):
    """The paper's formula with loops: the pooled values, and their gradients given `upstream`."""
    width, _, filters = kernel.shape
    pooled, for_tokens, for_kernel = np.zeros((len(tokens), filters)), np.zeros_like(tokens), np.zeros_like(kernel)
    for row, length in enumerate(lengths):
        if length == 0:
            continue
        wide = np.pad(tokens[row, :length], [(width - 1, width - 1), (0, 0)])
        for_wide = np.zeros_like(wide)
        for f in range(filters):
            responses = [(wide[at : at + width] * kernel[..., f]).sum() for at in range(length + width - 1)]
            at = np.argmax(responses)
            pooled[row, f] = responses[at]
            for_kernel[..., f] += upstream[row, f] * wide[at : at + width]
            for_wide[at : at + width] += upstream[row, f] * kernel[..., f]
        for_tokens[row, :length] = for_wide[width - 1 : width - 1 + length]
    return pooled, for_tokens, for_kernel


@pytest.mark.parametrize(("learned", "fixed"), [(4, 3), (4, 0), (0, 3)])
@pytest.mark.parametrize("widths", [(2, 3, 4, 5), (1,)])
def test_values_and_gradients_match_the_direct_form(learned, fixed, widths):
    random = np.random.default_rng(0)
    lengths = np.array([9, 1, 0, 4, 2, 7, 9])
    in_text = (np.arange(9) < lengths[:, None])[..., None]
    tokens = (random.normal(size=(7, 9, learned + fixed)) * in_text).astype(np.float32)
    kernels = [random.normal(size=(width, learned + fixed, 6)).astype(np.float32) for width in widths]
    upstream = [random.normal(size=(7, 6)).astype(np.float32) for _ in widths]

    @jax.jit
    def ours(p, kernels):
        pooled, backward = jax.vjp(
            lambda p, k: convolve_and_pool(p, tokens[..., learned:], lengths, k, np.float32), p, kernels
        )
        return pooled, *backward(upstream)

    pooled, for_learned, for_kernels = ours(tokens[..., :learned], kernels)
    expected = [direct(tokens, lengths, *each) for each in zip(kernels, upstream, strict=True)]
    np.testing.assert_allclose(pooled, [each[0] for each in expected], atol=1e-5)
    np.testing.assert_allclose(for_learned * in_text, sum(each[1] for each in expected)[..., :learned], atol=1e-5)
    for found, each in zip(for_kernels, expected, strict=True):
        np.testing.assert_allclose(found, each[2], atol=1e-5)


def test_padding_never_wins_even_when_every_real_window_is_negative():
    tokens = np.zeros((1, 8, 1), np.float32)
    tokens[0, :2] = 1
    (pooled,) = convolve_and_pool(tokens, tokens[..., :0], np.array([2]), [-np.ones((3, 1, 1), np.float32)], np.float32)
    assert pooled.tolist() == [[-1]]

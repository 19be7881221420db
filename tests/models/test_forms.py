import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from lingtext.core.blocks import Bag
from lingtext.kernels import jobs, pooling
from lingtext.kernels.jobs import floats
from lingtext.models import foreign, forms
from lingtext.models.convolution import convolve_and_pool
from lingtext.models.forms import reference_convolution


def by_the_formula(tokens, length, kernel):
    """The paper's wide convolution and max-pooling, for one text."""
    width = len(kernel)
    wide = np.pad(tokens[:length], [(width - 1, width), (0, 0)])
    return np.max([np.tensordot(wide[at : at + width], kernel, 2) for at in range(max(length + width - 1, 1))], axis=0)


@pytest.mark.parametrize(("learned", "fixed"), [(4, 3), (4, 0), (0, 3)])
@pytest.mark.parametrize("widths", [(2, 3, 4, 5), (1,)])
def test_both_fast_forms_equal_the_reference(learned, fixed, widths):
    random = np.random.default_rng(0)
    lengths = np.array([9, 1, 0, 4, 2, 7, 9])
    in_text = np.arange(9) < lengths[:, None]
    tokens = (random.normal(size=(7, 9, learned + fixed)) * in_text[..., None]).astype(np.float32)
    if fixed:  # a repeated word, whose features keep its windows from tying
        tokens[[3, 5, 5], [0, 2, 6], :learned] = tokens[0, 1, :learned]
    kernels = [random.normal(size=(width, learned + fixed, 20)).astype(np.float32) for width in widths]
    upstream = random.normal(size=(7, 20 * len(widths))).clip(0).astype(np.float32)

    def values_and_gradients(form):
        @jax.jit
        def run(vectors, kernels):
            pooled, backward = jax.vjp(
                lambda v, k: form(v, tokens[..., learned:], lengths, k, np.float32), vectors, kernels
            )
            return pooled, *backward(upstream)

        pooled, for_vectors, for_kernels = run(tokens[..., :learned], kernels)
        return [pooled, np.asarray(for_vectors)[in_text], *for_kernels]

    reference = values_and_gradients(reference_convolution)
    formula = [np.hstack([by_the_formula(*text, k) for k in kernels]) for text in zip(tokens, lengths, strict=True)]
    np.testing.assert_allclose(reference[0], formula, atol=1e-5)
    for found, expected in zip(values_and_gradients(convolve_and_pool), reference, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    pooled = pooling.convolve_and_pool(pooling.Tokens.without_words(lengths, tokens[in_text]), kernels)
    np.testing.assert_allclose(pooled.responses, reference[0], atol=1e-5)


@pytest.mark.parametrize("form", [reference_convolution, convolve_and_pool])
def test_padding_never_wins_even_when_every_real_window_is_negative(form):
    tokens = np.zeros((1, 8, 1), np.float32)
    tokens[0, :2] = 1
    pooled = form(tokens, tokens[..., :0], np.array([2]), [-np.ones((3, 1, 1), np.float32)], np.float32)
    assert pooled.tolist() == [[-1]]


@pytest.mark.parametrize("structure", [None, *jobs._SIZES])
def test_steps_use_xlas_forms_if_a_structure_has_another_size(monkeypatch, structure):
    monkeypatch.setattr(forms, "can_call_kernels", functools.cache(foreign.can_call_kernels.__wrapped__))
    if structure:
        monkeypatch.setitem(jobs._SIZES, structure, jobs._SIZES[structure] + 8)
    bag = Bag(ids=np.int32([1, 0]), values=np.float32([2, 3]), owners=np.int32([0, 0]))
    step = jax.jit(lambda table: forms.multiply_bag(bag, table, 1))  # the check runs while this is traced
    assert step(table := np.float32([[1], [10]])).tolist() == [[23]]
    assert ("lingtext.kernels" in step.lower(table).as_text()) == (structure is None)


def double(job, task):
    floats(job, 1)[0, 0] = 2 * floats(job, 0)[0, 0]
    return True


def test_threads_may_call_a_kernel_for_the_first_time_at_once():
    """Learned blocks are fitted on several threads, and XLA refuses a second handler under one name."""
    foreign.start_xla()
    together = threading.Barrier(4)

    def call(number):
        together.wait()
        return jax.jit(lambda x: foreign.call_kernel(double, [x], [x])[0])(np.float32([number])).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(4))) == [0, 2, 4, 6]

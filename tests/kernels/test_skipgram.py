import numpy as np
import pytest
from scipy import special

from lingtext.kernels import skipgram
from lingtext.kernels.lanes import aligned_rows
from lingtext.kernels.skipgram import Skipgram, merge_copies, train_window


@pytest.mark.slow
@pytest.mark.parametrize("targets", [[0, 1, 2, 3, 4, 5], [0, 1, 0, 3, 4, 5]], ids=["distinct", "centre drawn again"])
def test_a_window_takes_the_gradient_step_of_negative_sampling(targets):
    random, rate = np.random.default_rng(0), 0.1
    inputs, outputs = aligned_rows(8, 20), aligned_rows(8, 20)
    inputs[:, :20], outputs[:, :20] = random.normal(0, 0.5, (2, 8, 20))
    context, used = np.int32([7, 2, 5]), list(dict.fromkeys(targets))
    errors = rate * (np.eye(len(used))[0] - special.expit(inputs[context] @ outputs[used].T))
    expected_inputs, expected_outputs = inputs.copy(), outputs.copy()
    expected_inputs[context] += errors @ outputs[used]
    expected_outputs[used] += errors.T @ inputs[context]

    train_window(inputs, outputs, context, 3, np.int32(targets), np.float32(rate), np.empty((3, 6), np.float32))
    # The sigmoid's table is within 0.002, and each value sums at most six such errors times the rate.
    np.testing.assert_allclose(inputs, expected_inputs, atol=6 * 0.002 * rate)
    np.testing.assert_allclose(outputs, expected_outputs, atol=6 * 0.002 * rate)


def topic_vectors():
    """Each text draws on one of ten topics of thirty words. Some texts are empty, and one is long."""
    random = np.random.default_rng(0)
    lengths = np.append(random.integers(0, 12, 6000), 3000)
    ids = 30 * np.repeat(random.integers(10, size=len(lengths)), lengths) + random.integers(30, size=lengths.sum())
    model = Skipgram(ids.astype(np.int32), np.append(0, lengths.cumsum()), size=10, window=3)
    assert sum(model.train(epochs=5)) == 5 * len(lengths)
    return model.vectors


@pytest.mark.parametrize("parts", [1, 4])
def test_each_words_nearest_neighbour_is_of_its_topic_and_any_number_of_threads_agree(parts, monkeypatch):
    monkeypatch.setattr(skipgram, "_WORDS_IN_PART", 300 // parts)
    monkeypatch.setenv("LINGTEXT_THREADS", "3")
    vectors = topic_vectors()
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (units @ units.T - 2 * np.eye(300)).argmax(axis=1)
    assert (nearest // 30 == np.arange(300) // 30).all()
    monkeypatch.setenv("LINGTEXT_THREADS", "1")
    np.testing.assert_array_equal(topic_vectors(), vectors)


def test_merging_sums_small_changes_and_averages_those_that_have_converged():
    inputs, copies = aligned_rows(5, 16) + 1, np.full((3, 4, 16), 3, np.float32)
    pairs = np.int32([[1, 10**9, 7, 0], [1, 10**9, 0, 0], [1, 10**9, 0, 0]])
    merge_copies(inputs, np.int32([4, 3, 2, 1]), copies, pairs, np.float32(1e-5), 0, 4)
    np.testing.assert_allclose(inputs[::-1, 0], [1 + 3 * 2, 3, 3, 1, 1], rtol=1e-4)

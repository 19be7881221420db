"""Deleting an explanation's strongest words corrects how they share their total."""

import pickle
import re

import numpy as np
import pytest

import lingtext
from lingtext.inference.deleting import changes_by_deleting
from lingtext.inference.explanation import Explanation, Span
from lingtext.kernels.soft_pooling import soft_slopes


def claiming(text, **amounts):
    spans = [Span(*word.span(), amounts.get(word[0].lower(), 0.0)) for word in re.finditer(r"\w+", text)]
    return Explanation(text, None, None, 0.0, 0.0, [], [], spans=spans)


@pytest.mark.parametrize("side", [1, -1])
def test_a_word_that_the_model_does_not_need_loses_half_its_share(side):
    text = "Great, great and fine tea at the bus stop"
    found = [claiming("no"), claiming(text, great=side, fine=2 * side, bus=-side)]

    def rescore(changed):
        rows, texts = zip(*changed, strict=True)
        assert set(rows) == {1} and all(len(each) == len(text) and "bus" in each for each in texts)
        return np.array([4.0 * side * ("great" in each.lower()) for each in texts])

    none, changes = changes_by_deleting(found, np.array([side, side]), rescore)
    assert not none and changes == pytest.approx({0: side / 2, 1: side / 2, 3: -side}, abs=1e-5)


def test_nothing_changes_if_no_deletion_bears_a_word_out():
    found = [claiming("one two three four", one=1, two=3)]
    (changes,) = changes_by_deleting(found, np.ones(1), lambda new: np.array([9.0 * t.count(" ") for _, t in new]))
    assert changes == pytest.approx({0: 0, 1: 0})


def test_soft_slopes_are_a_softmax_over_each_filters_windows():
    chance, lengths = np.random.default_rng(0), np.array([3, 0, 1, 6])
    values, by_filter = chance.normal(size=(10, 4)).astype(np.float32), chance.normal(size=(4, 10))
    kernels, expected = [chance.normal(size=(width, 4, 5)) for width in (1, 3)], []
    for text, own in enumerate(np.split(values, lengths.cumsum()[:-1])):
        expected.append(np.zeros(own.shape))
        for kernel, slopes in zip(kernels, np.split(by_filter[text], 2), strict=True) if len(own) else ():
            width = len(kernel)
            padded = np.pad(own, [(width - 1, width - 1), (0, 0)])
            responses = np.array([np.tensordot(padded[at:][:width], kernel) for at in range(len(own) + width - 1)])
            shares = np.exp(responses / (0.75 * np.vstack([responses, np.zeros(5)]).std(axis=0)))
            for at, share in enumerate(shares / shares.sum(axis=0)):
                expected[-1] += np.pad(kernel @ (share * slopes), [(at, len(own) + width), (0, 0)])[width - 1 :][
                    : len(own)
                ]
    np.testing.assert_allclose(soft_slopes(values, lengths, kernels, by_filter), np.vstack(expected), atol=1e-4)


@pytest.mark.slow
def test_checked_words_still_add_up_and_mirror_between_two_labels():
    texts = [f"{word} {thing} today" for word in ("good fine", "very good", "bad poor", "so bad") for thing in "abcdef"]
    model = lingtext.TextClassifier().fit(texts, ["yes"] * 12 + ["no"] * 12)
    yes, no = (model.explain("Very good, fine and good a c today", label) for label in ("yes", "no"))
    assert [span.contribution for span in yes.spans] == pytest.approx([-span[2] for span in no.spans], abs=1e-5)
    assert sum(span.contribution for span in yes.spans) == pytest.approx(sum(word[1] for word in yes.words))
    copy = pickle.loads(pickle.dumps(yes))  # before its features have been read
    assert copy == yes and sum(each.contribution for each in copy.features) == pytest.approx(
        yes.score - yes.baseline, abs=1e-4
    )


def test_a_word_keeps_half_its_contribution_and_no_span_changes_sides():
    found = [claiming("man sees man in a small hall", sees=1, hall=1)]
    found[0].spans[0], found[0].spans[2] = Span(0, 3, 2.1), Span(9, 12, -0.1)
    (changes,) = changes_by_deleting(found, np.ones(1), lambda new: np.array([99.0 * ("man" in t) for _, t in new]))
    assert changes == pytest.approx({0: 1, 1: -0.5, 6: -0.5}, abs=1e-5)

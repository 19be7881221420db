"""The choice of cut-offs, class weights and the margin of the none label, and the metrics that go with them."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, ndcg_score

from lingtext.core.settings import Task
from lingtext.evaluation import offsets
from lingtext.evaluation.scored import ScoredSplit


def multilabel(means, rows=4000, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(means, 1.5, (rows, len(means))).astype(np.float32)
    return logits, (random.random(logits.shape) < expit(logits)).astype(np.int8)


def test_each_cutoff_follows_its_label_however_far_off_that_is():
    logits, gold = multilabel([-1, -1, -1])
    plain, moved = offsets.for_labels(logits, gold, "auto"), np.float32([0, 9, -9])
    found = offsets.for_labels(logits + moved, gold, "macro_f1")
    np.testing.assert_allclose(found + moved, plain, atol=0.7)
    assert f1_score(gold, logits + moved + found > 0, average="macro") > 0.63


def test_a_rare_label_keeps_near_the_common_cutoff():
    logits, gold = multilabel([-1, -1, -9])
    gold[:, 2] = np.arange(len(gold)) == np.argsort(-logits[:, 2])[20]
    common, _, rare = offsets.for_labels(logits, gold, "auto")
    assert rare == pytest.approx(common, abs=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_cutoffs_are_finite_for_any_rows(seed):
    random = np.random.default_rng(seed)
    shape = int(random.integers(1, 6)), 3
    logits, gold = random.integers(-1, 2, shape).astype(np.float32), random.integers(2, size=shape, dtype=np.int8)
    for each in (gold, 0 * gold, 0 * gold + 1):
        assert np.isfinite(offsets.for_labels(logits, each, "auto")).all()
    tied = np.zeros((500, 2), np.float32)
    assert np.isfinite(offsets.for_labels(tied, np.eye(500, 2, dtype=np.int8), "auto")).all()


def classes(prior, signal=1.0, rows=6000):
    random = np.random.default_rng(0)
    logits = (signal * random.normal(size=(rows, len(prior))) + prior).astype(np.float32)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def test_uneven_classes_get_weights_that_raise_macro_f1():
    logits, gold = classes([0, -1, -3])
    found = offsets.for_classes(logits, gold, "abc", "auto", None)
    before, after = (f1_score(gold, each.argmax(axis=1), average="macro") for each in (logits, logits + found))
    assert found[0] < found[1] < found[2] and after > before + 0.01


@pytest.mark.parametrize(
    ("prior", "signal", "metric"), [([0, 0, 0], 1, "auto"), ([0, -1, -3], 1, "accuracy"), ([0, -3], 0.01, "auto")]
)
def test_no_weights_for_even_classes_for_accuracy_or_for_a_model_that_knows_nothing(prior, signal, metric):
    assert not offsets.for_classes(*classes(prior, signal), "abc"[: len(prior)], metric, None).any()


@pytest.mark.parametrize("none", [0, 1, 3])
def test_the_none_label_takes_its_share_of_the_right_answers(none):
    logits, gold = classes([0, 0, 0], 3)
    logits, gold = np.insert(logits, none, -20, axis=1), gold + (gold >= none)
    is_right = logits.argmax(axis=1) == gold
    logits[:, none] += offsets.for_none(logits, gold, none)
    assert (logits.argmax(axis=1) == none)[is_right].mean() == pytest.approx(0.015, abs=0.001)


def test_ranking_metrics_equal_their_definitions():
    logits, gold = multilabel([-1] * 8, 200)
    scores = ScoredSplit(Task.MULTILABEL, "", list("abcdefgh"), gold, logits).summary()
    ranked, has_label = np.take_along_axis(gold, np.argsort(-logits), axis=1), gold.any(axis=1)
    assert [scores[f"p_at_{k}"] for k in (1, 3, 5)] == pytest.approx([ranked[:, :k].mean() for k in (1, 3, 5)])
    assert scores["ndcg_at_5"] == pytest.approx(ndcg_score(gold[has_label], logits[has_label], k=5))
    for metric in ("p_at_1", "ndcg_at_5"):
        low, high = scores["intervals"][metric]
        assert low < scores[metric] < high


def test_rows_of_no_class_are_scored_apart():
    gold, answers = np.array([0, 0, 1, 1, 2, 2, 2, 2]), np.array([0, 2, 1, 1, 2, 0, 0, 1])
    scored = ScoredSplit(Task.CLASSIFICATION, "", ["a", "b", "Other"], gold, np.eye(3)[answers], none_label="other")
    assert (scored.summary()["in_scope_accuracy"], scored.summary()["none_recall"]) == (0.75, 0.25)
    in_scope = scored.scores(slice(4))
    assert in_scope["none_recall"] is None and in_scope["macro_f1"] == pytest.approx((2 / 3 + 1) / 2)

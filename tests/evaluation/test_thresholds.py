import numpy as np
import pytest
from scipy import special, stats

from lingtext.core.settings import Task
from lingtext.evaluation.scored import ScoredSplit
from lingtext.evaluation.thresholds import precision_bounds, score_at, threshold_curve


def scored(gold, logits, task, offsets=(0.0,)):
    return ScoredSplit(task, "", list("abc"), gold, logits, offsets)


def test_a_threshold_scores_the_likeliest_label_and_no_text_that_is_turned_away():
    logits, gold = np.log([[0.6, 0.39, 0.01], [0.9, 0.09, 0.01], [0.5, 0.3, 0.2]]), np.array([1, 0, 0])
    favoured = ScoredSplit(Task.CLASSIFICATION, "", list("abc"), gold, logits, (0.0, 1.0, 2.0), none_label="c")
    assert score_at(0.3, favoured) == {"threshold": 0.3, "precision": 0.5, "recall": 1 / 3, "coverage": 2 / 3}
    assert score_at(0.7, favoured)["precision"] == 1


def test_scores_at_a_threshold():
    logits = np.log([[0.9, 0.1], [0.2, 0.8], [0.75, 0.25], [0.6, 0.4], [0.95, 0.05]])
    gold = np.array([0, 1, 1, 0, 2])  # the last is a label that the model lacks
    found = score_at(0.7, scored(gold, logits, Task.CLASSIFICATION))
    assert found == {"threshold": 0.7, "precision": 0.5, "recall": 0.4, "coverage": 0.8}
    assert score_at(0.99, scored(gold, logits, Task.CLASSIFICATION))["precision"] is None
    assert None not in [point["precision"] for point in threshold_curve(scored(gold, logits, Task.CLASSIFICATION))]


def test_each_label_of_a_multilabel_row_counts():
    logits, gold = special.logit([[0.9, 0.8], [0.6, 0.1], [0.1, 0.75]]), np.array([[1, 0, 0], [1, 0, 1], [0, 1, 0]])
    found = score_at(0.7, scored(gold, logits, Task.MULTILABEL))
    assert found == pytest.approx({"threshold": 0.7, "precision": 2 / 3, "recall": 2 / 4, "coverage": 2 / 3})


def test_the_bounds_are_wilsons_and_never_part_equal_probabilities():
    random = np.random.default_rng(0)
    logits, gold = random.integers(4, size=(200, 2)).astype(np.float32), random.integers(2, size=200)
    thresholds, bounds = precision_bounds(scored(gold, logits, Task.CLASSIFICATION))
    assert len(thresholds) == 4
    for threshold, bound in zip(thresholds, bounds, strict=True):
        scores = score_at(threshold, scored(gold, logits, Task.CLASSIFICATION))
        test = stats.binomtest(round(200 * scores["recall"]), round(200 * scores["coverage"]))
        assert bound == pytest.approx(test.proportion_ci(special.erf(0.5**0.5), "wilson").low)

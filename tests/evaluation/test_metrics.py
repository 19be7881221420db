import json

import numpy as np
import pytest

from lingtext.evaluation.metrics import score


def test_a_worked_example():
    scores = score(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 1]), "abc")
    assert (scores["accuracy"], scores["macro_recall"]) == (0.5, 0.5)
    assert scores["macro_f1"] == pytest.approx(7 / 18)
    assert scores["classes"]["b"] == {"precision": pytest.approx(1 / 3), "recall": 1, "f1": 0.5, "examples": 1}
    assert scores["confusion"]["counts"] == [[1, 1, 0], [0, 1, 0], [0, 1, 0]]
    assert scores["f1_pos_neg"] is None


def test_the_official_metric_counts_mistakes_on_neutral_rows():
    scores = score(np.array([0, 1, 1, 2, 2]), np.array([0, 0, 1, 2, 2]), ["negative", "neutral", "positive"])
    assert scores["f1_pos_neg"] == pytest.approx((2 / 3 + 1) / 2)


def test_one_class_gives_valid_json_with_nulls():
    scores = score(np.array([1, 1]), np.array([1, 1]), ["negative", "positive"])
    scores = json.loads(json.dumps(scores, allow_nan=False))
    assert scores["classes"]["negative"] == {"precision": None, "recall": None, "f1": None, "examples": 0}
    assert (scores["accuracy"], scores["f1_pos_neg"]) == (1, None)

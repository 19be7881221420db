import json

import numpy as np
import pytest

import lingtext
from lingtext import UserError
from lingtext.core.settings import Task
from lingtext.evaluation.readout import Readout

VALUES = np.array([[0.2, 0.7, 0.1], [0.4, 0.25, 0.35], [np.nan] * 3])
SEVERAL = np.array([[0.6, 0.9, 0.7], [0.1, 0.5, 0.3], [np.nan] * 3])


def test_a_threshold_withholds_the_label_and_a_null_text_has_none():
    readout = Readout("abc", Task.CLASSIFICATION, top_k=2, threshold=0.7)
    assert readout.lines(VALUES) == [
        {"label": "b", "probabilities": {"b": 0.7, "a": 0.2}},
        {"label": None, "probabilities": {"a": 0.4, "c": 0.35}},
        {"label": None, "probabilities": {}},
    ]
    assert readout.table(VALUES).to_pydict() == {
        "predicted_label": ["b", None, None],
        "probability": [0.7, 0.4, None],
        "label_1": ["b", "a", None],
        "probability_1": [0.7, 0.4, None],
        "label_2": ["a", "c", None],
        "probability_2": [0.2, 0.35, None],
    }


def test_top_k_does_not_cut_a_multilabel_answer():
    readout = Readout("abc", Task.MULTILABEL, top_k=1)
    assert readout.lines(SEVERAL) == [
        {"labels": ["b", "c", "a"], "probabilities": {"b": 0.9, "c": 0.7, "a": 0.6}},
        {"labels": [], "probabilities": {"b": 0.5}},
        {"labels": None, "probabilities": {}},
    ]
    assert readout.table(SEVERAL)["predicted_labels"].to_pylist() == [["b", "c", "a"], [], None]
    assert Readout("abc", Task.MULTILABEL, threshold=0.3).lines(SEVERAL)[1]["labels"] == ["b", "c"]


@pytest.mark.parametrize("top_k, listed", [(None, "abc"), (1, "b"), (2, "ba"), (9, "bac")])
def test_a_line_lists_as_many_labels_as_there_are_at_most(top_k, listed):
    readout = Readout("abc", Task.CLASSIFICATION, top_k)
    null, _, line = readout.lines(VALUES[::-1])
    assert list(line["probabilities"].items()) == [(label, VALUES[0, "abc".index(label)]) for label in listed]
    assert (line["label"], null, readout.lines(VALUES[:0])) == ("b", {"label": None, "probabilities": {}}, [])


@pytest.mark.parametrize("rows", [0, 2, 3])
def test_json_lines_are_the_lines(rows):
    readout = Readout(["5%s", 'say "é"', "c"], Task.CLASSIFICATION)
    assert readout.json_lines(VALUES[:rows]) == list(map(json.dumps, readout.lines(VALUES[:rows])))


def test_regression_gives_values_and_takes_no_threshold():
    assert Readout([], Task.REGRESSION).lines(np.array([[1.5], [np.nan]])) == [{"value": 1.5}, {"value": None}]
    with pytest.raises(UserError, match="this model gives values"):
        Readout([], Task.REGRESSION, threshold=0)


def test_python_takes_top_k_and_threshold_and_gives_a_null_text_no_label(linear):
    model, texts = lingtext.load(linear), ["love it, wonderful :)", "zzz", None, float("nan")]
    ranked = [[model.labels[i] for i in np.argsort(-row)] for row in model.predict_proba(texts[:2])]
    assert model.predict(iter(texts)) == ["positive", ranked[1][0], None, None]
    assert model.predict(texts, top_k=2) == [ranked[0][:2], ranked[1][:2], None, None]
    assert model.predict(texts, threshold=0.9) == ["positive", None, None, None]
    assert model.predict(texts, top_k=2, threshold=0.9) == [["positive"], [], None, None]
    for options in ({"top_k": 0}, {"threshold": 1.5}, {"threshold": float("nan")}):
        with pytest.raises(UserError, match="must be"):
            model.predict(texts, **options)


def test_a_threshold_takes_the_place_of_class_weights_but_not_of_the_none_label():
    values, offsets = np.array([[0.6, 0.39, 0.01], [0.48, 0.47, 0.05], [0.45, 0.54, 0.01]]), (0, 1, 4)
    for threshold, labels in {None: "bcb", 0: "bcb", 0.55: ["a", "c", None]}.items():
        lines = Readout("abc", Task.CLASSIFICATION, None, threshold, offsets, none=2).lines(values)
        assert [line["label"] for line in lines] == list(labels)

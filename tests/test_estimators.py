import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import lingtext
from lingtext import TextClassifier, TextFeatures, TextRegressor, UserError

TEXTS = [f"{word} number {i}" for i in range(20) for word in ("tea", "pie", "park")]
LABELS = np.array([10, 2, 7] * 20)


def test_a_classifier_keeps_the_labels_type_and_order_and_leaves_no_store(tmp_path):
    stores = sorted(Path(os.environ["LINGTEXT_CACHE_DIR"]).glob("stores/*"))
    model = TextClassifier().fit(TEXTS, LABELS)
    assert sorted(Path(os.environ["LINGTEXT_CACHE_DIR"]).glob("stores/*")) == stores
    assert model.classes_.tolist() == [2, 7, 10]
    assert model.predict(["park", "tea"]).tolist() == [7, 10]
    assert model.predict_proba(["pie", "park", "tea"]).argmax(axis=1).tolist() == [0, 1, 2]
    assert max(model.explain("some tea", label=10).words, key=lambda word: word.contribution).word == "tea"

    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(TEXTS), model.predict_proba(TEXTS))
    model.save(tmp_path / "model")
    assert lingtext.load(tmp_path / "model").predict(["pie"]) == ["2"]
    with pytest.raises(NotFittedError):
        clone(model).predict(["tea"])


def test_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), TextClassifier(overrides={"heads.stack.folds": 2}))
    assert cross_val_score(pipeline, np.array(TEXTS), LABELS, cv=2).tolist() == [1, 1]


def test_a_regressor_on_a_data_frame_with_other_columns():
    frame = pd.DataFrame(
        {"note": TEXTS, "size": [*range(59), None], "shop": ["north", "south"] * 30}, index=range(60, 0, -1)
    )
    values = frame["size"].fillna(29) + 20 * (frame["shop"] == "north") + 30 * (LABELS == 2)
    model = TextRegressor(text="note", numbers=["size"], categories=["shop"]).fit(frame, values)
    assert model.score(frame, values) > 0.9
    with pytest.raises(UserError, match="no column 'shop'"):
        model.predict(frame[["note"]])


def test_several_labels_come_back_in_the_form_given():
    marks = np.column_stack([LABELS != 2, LABELS != 7, np.zeros(60)]).astype(int)
    assert TextClassifier().fit(TEXTS, marks).predict(["tea", "pie"]).tolist() == [[1, 1, 0], [0, 1, 0]]
    lists = [["hot", "drink"], ["hot"], []] * 20
    model = TextClassifier().fit(pd.Series(TEXTS), lists)
    assert (model.predict(["tea", "park"]), model.score(TEXTS, lists)) == ([["drink", "hot"], []], 1)


def test_features_as_a_transformer():
    features = TextFeatures(
        {"features": {"ngrams": {"orders": 1, "values": "count"}, "surface": {"statistics": "length"}}}
    )
    assert features.fit_transform(["b a b", "c"]).toarray().tolist() == [[2, 1, 0, 3], [0, 0, 1, 1]]
    assert features.get_feature_names_out().tolist() == ["ngrams:b", "ngrams:a", "ngrams:c", "surface:length"]
    assert features.transform(["a z"]).toarray().tolist() == [[0, 1, 0, 2]]
    assert pickle.loads(pickle.dumps(features)).transform(["a z"]).toarray().tolist() == [[0, 1, 0, 2]]
    assert make_pipeline(TextFeatures(), LinearSVC()).fit(TEXTS, LABELS).predict(["tea"]).tolist() == [10]


def test_a_saved_estimator_is_scored_on_a_file_with_the_usual_columns(tmp_path, write, cli):
    TextClassifier().fit(TEXTS, LABELS).save(tmp_path / "model")
    path = write("rows.csv", "text,label\ntea,10\npie,2\n")
    assert '"accuracy": 1.0' in cli("eval", f"--workdir={tmp_path}/model", f"--input={path}")[1]


def test_features_take_whole_numbers_that_are_too_many_for_classes():
    assert TextFeatures({"features": {"ngrams": {}}}).fit_transform(TEXTS * 100, np.arange(6000)).shape[0] == 6000

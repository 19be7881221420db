"""The same rows get the same answers, whatever a program holds them in."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from related_rows import CONFIGS, TASKS, overrides, versions_of_articles

import lingtext
from lingtext import UserError


def tables_of(frame):
    shuffled = frame.set_axis(np.arange(len(frame))[::-1])
    arrow = pa.Table.from_pandas(frame)
    tables = [frame, shuffled, arrow, arrow.to_batches()[0], frame.to_dict("records"), frame.to_dict("list")]
    return [*tables, frame.to_records(index=False), list(frame.itertuples()), iter(frame.to_dict("records"))]


def sequences_of(texts):
    arrays = [pa.array(texts, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    series = [pd.Series(texts, dtype=kind) for kind in (object, "string", "category")]
    column = np.array(texts, object)
    return [tuple(texts), iter(texts), column, column[:, None], *series, *arrays, pa.chunked_array([texts])]


def fitted(config, task, rows=None, **options):
    texts, labels, _ = zip(*versions_of_articles(task, groups=20), strict=True)
    y = {"multilabel": [label.split(";") for label in labels], "regression": labels}.get(task, labels)
    changes = {key: value for key, value in overrides(config, task).items() if key != "task"}
    estimator = (lingtext.TextRegressor if task == "regression" else lingtext.TextClassifier)(
        config, changes, **options
    )
    return estimator.fit(rows(texts) if rows else texts, np.array(y, float) if task == "regression" else y)


@pytest.mark.slow
@pytest.mark.parametrize("config, task", [(config, task) for config in CONFIGS for task in TASKS])
def test_every_container_gives_one_answer_for_each_row(config, task, tmp_path):
    (estimator := fitted(config, task)).save(tmp_path / "model")
    model, texts = lingtext.load(tmp_path / "model"), ["a plain text", "an ornate text", "", "東京 plain"]
    values, by_estimator = (each.predict_proba if model.labels else each.predict for each in (model, estimator))
    expected, frame = values(texts), pd.DataFrame({"id": range(4), "text": texts})
    np.testing.assert_allclose([values([text])[0] for text in texts], expected, atol=1e-5)
    for function in (values, by_estimator):
        for given in (*sequences_of(texts), *tables_of(frame), frame[["text"]], pd.DataFrame({"body": texts})):
            np.testing.assert_allclose(function(given), expected, atol=1e-5, err_msg=str(type(given)))
    assert model.predict(frame) == model.predict(texts)
    for given in (*sequences_of([texts[0], None]), *tables_of(pd.DataFrame({"text": [texts[0], None]}))):
        assert [answer is None for answer in model.predict(given)] == [False, True]
    if model.labels:
        assert lingtext.suggest(model, frame, 3) == lingtext.suggest(model, texts, 3)


@pytest.mark.slow
def test_a_table_gives_the_other_columns_and_an_estimator_learns_only_the_named_keys(tmp_path):
    def records(texts):
        return [{"title": text[:7], "body": text[8:], "size": i % 5, "leak": i % 2} for i, text in enumerate(texts)]

    estimator = fitted("default", "classification", records, text=["title", "body"], numbers=["size"])
    estimator.save(tmp_path / "model")
    model, frame = lingtext.load(tmp_path / "model"), pd.DataFrame(records(["a first plain text", "a later ornate"]))
    expected = model.predict_proba(["a first plain text", "a later ornate"], {"size": [0, 1]})
    for given in tables_of(frame):
        np.testing.assert_allclose(model.predict_proba(given), expected)
    np.testing.assert_allclose(estimator.predict_proba(frame.assign(leak=[1, 0])), expected)


@pytest.mark.parametrize(
    "given, error, message",
    [
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), UserError, "no text column 'text' among 'a', 'b'"),
        (pd.DataFrame([["x", "y"]], columns=["text", "text"]), UserError, "DataFrame has several columns of one name"),
        ([("x", "y")], UserError, "A list of rows does not say which column is the text"),
        (np.array([["x", "y"]]), UserError, "ndarray of rows"),
        ({"text": "one record"}, TypeError, "Put a single record in a list"),
        ({"x", "y"}, TypeError, "A set has no order"),
        (["x", {"text": "y"}], TypeError, "found a dict"),
        (b"x", TypeError, "Put a single one in a list"),
    ],
)
def test_an_ambiguous_container_is_refused_by_name(linear, given, error, message):
    with pytest.raises(error, match=message):
        lingtext.load(linear).predict(given)

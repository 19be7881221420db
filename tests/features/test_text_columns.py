"""A block for each text column, and all the ways in which such a model may be given its texts."""

import json
import random

import numpy as np
import pandas as pd
import pytest

import lingtext
from lingtext import config as configs
from lingtext.inference.shortcut import TfidfLinear
from lingtext.serving import bodies

FILLER = [f"word{i}" for i in range(30)]


def table(count, seed):
    """The title names the label. The body names every other, and mostly has a hint of the label too."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        label, other = draw.sample(["bug", "idea"], 2)
        title, body = (draw.sample(FILLER, size) for size in (4, 9))
        title.insert(2, label)
        body[3:3] = [other, draw.choice(FILLER), {"bug": "crash", "idea": "wish"}[label] * (draw.random() < 0.6)]
        rows.append({"title": " ".join(title), "body": " ".join(body), "label": label})
    return pd.DataFrame(rows)


def train(folder, rows, **overrides):
    rows.to_csv(folder / "train.csv", index=False)
    data = {"data.train": str(folder / "train.csv"), "data.text": "title,body"}
    lingtext.train_and_evaluate(configs.load("default", data | overrides), folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("columns"), table(300, 0))


@pytest.fixture(scope="module")
def joined_only(tmp_path_factory):
    return train(tmp_path_factory.mktemp("joined"), table(300, 0), extra_blocks=False)


def test_a_word_means_one_thing_in_the_title_and_another_in_the_body(run, joined_only):
    test = table(200, 1)
    assert np.mean(lingtext.load(run).predict(test) == test["label"]) == 1
    assert np.mean(lingtext.load(joined_only).predict(test) == test["label"]) < 0.9
    found = lingtext.load(run).explain({"title": "word1 bug", "body": "word2 bug"}, "bug")
    assert found.words[1].contribution > 0 > found.words[3].contribution
    absent = sum(each.contribution for each in found.features if each.name == "(absent)")
    assert found.beyond_words == pytest.approx(absent, abs=1e-4)
    assert found.parts == {"title": (0, 9), "body": (10, 19)}


def test_the_blocks_follow_the_text_columns():
    config = configs.load("default", {"features.column_title.orders": "1,2", "data.text": "title,本文"})
    assert set(config.features) == set(configs.load("default").features) | {"column_title", "column_2"}
    assert config.features.column_title.orders == (1, 2) and config.features.column_2.text == "本文 (2 of 2)"
    assert configs.resolve(config.to_dict()) == config
    for change in ({"data.text": "title"}, {"extra_blocks": False}, {"data.chunk": 50}, {"data.pair": "title,本文"}):
        assert not any(name.startswith("column_") for name in configs.resolve(config.to_dict(), change).features)


def test_the_shortcut_is_kept_and_agrees_with_the_pipeline(run):
    model, rows = lingtext.load(run), table(600, 1)
    saved = model._model
    rows.loc[:2, "title"], rows.loc[2:4, "body"] = "", ""
    given = model.inputs(rows).rows()
    given[5:9] = [(text, "", "", "") for text, *_ in given[5:9]]
    assert isinstance(saved.shortcut, TfidfLinear)
    features = saved.extract(list(zip(*given, strict=True)))[1]
    expected = saved.doubt(saved.networks(features), saved.doubt.known(features))
    np.testing.assert_allclose(model.outputs(given), expected, atol=1e-4)
    np.testing.assert_allclose([model.outputs([row])[0] for row in given[:10]], expected[:10], atol=1e-4)


def test_plain_texts_are_read_as_the_longest_column(run, cli, write):
    model, texts = lingtext.load(run), ["word1 crash word2", "wish word3"]
    expected = model.predict_proba({"title": ["", ""], "body": texts})
    np.testing.assert_allclose(model.predict_proba(texts), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(texts[:1]), expected[:1], atol=1e-5)
    np.testing.assert_allclose(model.predict_proba({"post": texts}), expected, atol=1e-5)
    query = bodies.parse(json.dumps({"texts": texts}).encode(), bodies.PredictBody, model, bodies.Limits(), 100)
    np.testing.assert_allclose(model.probabilities(model.outputs(query.rows)), expected, atol=1e-5)
    assert model.explain(texts[0]).probability == pytest.approx(expected[0].max(), abs=1e-5)
    lines, folder = "\n".join(texts), write("posts/1.txt", texts[0]).parent
    write("posts/2.txt", texts[1])
    for name, *flags in ([write("a.txt", lines)], [write("a.csv", f"post\n{lines}"), "--text=post"], [folder]):
        printed = cli("predict", f"--workdir={run}", f"--input={name}", *flags)[1].splitlines()
        bugs = [json.loads(line)["probabilities"]["bug"] for line in printed]
        np.testing.assert_allclose(bugs, expected[:, 0], atol=1e-4)


def test_training_rows_are_recognised_when_they_come_joined(run):
    rows = table(30, 0)
    scores = lingtext.load(run).evaluate(zip(rows["title"] + " " + rows["body"], rows["label"], strict=True))
    assert scores["copies"] == 30


@pytest.mark.parametrize("name", ["new.csv", "new.jsonl", "new.parquet"])
def test_columns_are_found_by_their_place(run, cli, tmp_path, name):
    rows, path = table(50, 1).rename(columns={"title": "body", "body": "details"}), tmp_path / name
    {"csv": rows.to_csv, "parquet": rows.to_parquet}.get(
        path.suffix[1:], lambda path: rows.to_json(path, orient="records", lines=True)
    )(path)
    assert json.loads(cli("eval", f"--workdir={run}", f"--input={path}", "--text=body,details")[1])["accuracy"] == 1


@pytest.mark.parametrize("flags", [[], ["--config=default"]])
def test_training_goes_on_with_the_blocks_that_the_model_has(run, joined_only, cli, tmp_path, flags):
    table(100, 2).rename(columns={"title": "x", "body": "y"}).to_csv(tmp_path / "more.csv", index=False)
    for number, start in enumerate((run, joined_only)):
        assert not cli("train", f"--config={start / 'run.json'}", f"--workdir={start}")[0]
        folder, data = tmp_path / str(number), (f"--train={tmp_path / 'more.csv'}", "--text=x,y")
        status, _, errors = cli("train", f"--start_from={start}", f"--workdir={folder}", *data, *flags)
        assert not status, errors
        assert lingtext.load(folder).settings.features == lingtext.load(start).settings.features
    test = table(50, 1).rename(columns={"title": "x", "body": "y"})
    assert lingtext.load(tmp_path / "0").predict(test) == test["label"].tolist()


def test_a_column_may_be_blank_throughout_train(tmp_path):
    rows = table(100, 0)
    model = lingtext.load(train(tmp_path, rows.assign(title="")))
    assert model.predict({"title": ["word1", ""], "body": ["crash idea", "wish bug"]}) == ["bug", "idea"]


def test_an_estimator_takes_a_table_or_plain_texts():
    rows = table(200, 0)
    model = lingtext.TextClassifier(text=["title", "body"]).fit(rows, rows["label"])
    assert model.score(table(50, 1), table(50, 1)["label"]) == 1
    assert model.predict(["crash idea", "wish bug"]).tolist() == ["bug", "idea"]

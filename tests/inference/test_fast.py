"""The quick ways of the `fast` config give what the general ways do."""

import csv
import io
import itertools
import random

import numpy as np
import pyarrow as pa
import pytest

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.files import delimited
from lingtext.text.scanner import scan
from lingtext.workflow.run import train_and_evaluate

DEMO = {f"data.{split}": f"demo:{split}" for split in ("train", "dev", "test")}
HARD = [
    "",
    " \n",
    "Don’t STOP, don't stop!!",
    "İstanbul ÉTÉ ǅ straße ΟΔΟΣ",
    "好吃的 food😀😀 e\u0301te\u0301 \u0301 a\u200db \U00020001\U00010400",
    "love " * 5000,
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't stop,now!!", ["Don't", "stop", ",", "now", "!", "!"]),
        ("'quoted' dogs' a_1", ["'", "quoted", "'", "dogs", "'", "a_1"]),
        ("好吃 ok😀", ["好", "吃", "ok", "😀"]),
        ("हिन्दी e\u0301te\u00a0x", ["हिन्दी", "e\u0301te", "x"]),
        (" \u0301\x00", []),
    ],
)
def test_the_simple_tokenizer(text, tokens):
    types, ids, offsets = scan(pa.array(["before", text, "after"]))
    assert types.take(ids[offsets[1] : offsets[2]]).to_pylist() == tokens


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hash_from", "has_shortcut"), [("fast", 0, True), ("fast", 10**6, True), ("hashed_mlp", 0, False)]
)
def test_prediction_equals_the_trained_network_and_its_explanation(name, hash_from, has_shortcut, tmp_path):
    changes = {"train.devices": 1, "train.max_epochs": 4, "features.words.hash_from": hash_from}
    results = train_and_evaluate(configs.load(name, DEMO | changes), tmp_path)
    model, texts = lingtext.load(tmp_path), [row[0] for row in Source("demo:test").rows()]
    test = results["splits"]["test"]
    majority = max(each["examples"] for each in test["classes"].values()) / test["examples"]
    assert test["accuracy"] > majority + 0.1 and bool(model._model.shortcut) == has_shortcut
    saved = np.load(tmp_path / "heads" / model.head / "predictions/test.npy")
    np.testing.assert_allclose(model.outputs((text, "") for text in texts), saved, rtol=1e-5, atol=1e-5)
    general = model._model.networks(model._model.extract([HARD, HARD])[1])
    np.testing.assert_allclose(model.outputs((text, "") for text in HARD), general, rtol=1e-5, atol=1e-5)
    if has_shortcut:
        np.testing.assert_allclose(list(map(model._model.shortcut.one, HARD)), general, rtol=1e-5, atol=1e-5)
    assert model.explain(texts[0]).label == model.predict(texts[:1])[0]


@pytest.mark.slow
def test_on_small_data_fast_has_a_vocabulary_that_is_pruned_and_extended(write, tmp_path):
    def columns(model):
        return model._model.pipeline.extractors["words"].columns

    config = configs.load("fast", DEMO | {"train.devices": 1, "train.max_epochs": 4})
    accuracy = train_and_evaluate(config, tmp_path / "run")["splits"]["test"]["accuracy"]
    model, words = lingtext.load(tmp_path / "run"), []
    for text in Source("demo:train").texts():
        words += [
            *(tokens := model._model.pipeline.tokenizer.split(text.lower())),
            *map(" ".join, itertools.pairwise(tokens)),
        ]
    assert sorted(columns(model)) == sorted(set(words))

    model.save(tmp_path / "pruned", prune=0.5)
    pruned = lingtext.load(tmp_path / "pruned")
    assert len(columns(pruned)) == round(len(columns(model)) / 2) and pruned._model.shortcut
    assert pruned.evaluate(Source("demo:test").examples())["accuracy"] > accuracy - 0.05

    rows = "".join(f"zork{label} it is,{label}\n" for label in model.labels) * 20
    later = {"start_from": str(tmp_path / "run"), "data.train": str(write("new.csv", f"text,label\n{rows}"))}
    train_and_evaluate(configs.settings_of(config, later | {"data.dev": "", "data.dev_share": 0}), tmp_path / "later")
    extended = lingtext.load(tmp_path / "later")
    assert set(columns(extended)) > set(words)
    assert extended.predict([f"zork{label}" for label in model.labels]) == model.labels


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_arrow_and_the_careful_reader_agree(write, monkeypatch, delimiter):
    choose, file = random.Random(0), io.StringIO()
    pieces = ["word", " ", ",", '"', "é", "\n", "NA", "\\", "\ufeff"]
    rows = [("x" + "".join(choose.choices(pieces, k=choose.randrange(6))), choose.choice("ab")) for _ in range(3000)]
    csv.writer(file, delimiter=delimiter).writerows([("text", "label"), *rows[:2000], (), *rows[2000:]])
    source = Source(str(write("rows.csv" if delimiter == "," else "rows.tsv", file.getvalue())))
    sizes, parse = [], delimited.parse_plain_rows
    monkeypatch.setattr(
        delimited, "parse_plain_rows", lambda *given: sizes.append((found := parse(*given))[1]) or found
    )
    quick = list(source.rows())
    monkeypatch.setattr(delimited, "parse_plain_rows", lambda *_: ([], 0))
    assert quick == list(source.rows()) == rows and sum(sizes) > 0


@pytest.mark.slow
def test_a_convolution_over_simple_words_takes_the_general_way(small, tmp_path):
    results = train_and_evaluate(small({"text.tokenizer": "simple", "features": {"words": {}}}), tmp_path)
    scores = lingtext.load(tmp_path).evaluate(Source("demo:test").examples())
    assert scores["accuracy"] == results["splits"]["test"]["accuracy"]

"""Explanations say what a reader takes them to say, about what `predict` answered."""

import csv
import dataclasses
import json
import random

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.features import EXTRACTORS, Extractor
from lingtext.inference.explaining import _strongest_tokens
from lingtext.inference.spans import TypedText
from lingtext.inference.tracing import Cells

pytestmark = pytest.mark.slow


def fitted(folder, rows, config="default", **overrides):
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader(), writer.writerows(rows)
    data = {"data.train": str(folder / "rows.csv"), "data.dev": "", "data.test": ""}
    lingtext.train_and_evaluate(configs.load(config, data | overrides), folder / "run")
    return lingtext.load(folder / "run")


def purchases(count=200):
    chance = random.Random(0)
    prices = [chance.randrange(10, 200) for _ in range(count)]
    texts = [f"a {chance.choice(['lamp', 'mug', 'desk'])}" for _ in prices]
    return [
        {
            "text": text,
            "price": price,
            "shop": chance.choice(["web", "north"]),
            "label": ("keep", "refund")[price > 100],
        }
        for text, price in zip(texts, prices, strict=True)
    ]


@pytest.mark.parametrize("heads", [{"stack": {}}, {"mlp": {"hidden": 8, "max_epochs": 30, "optimizer": "adam"}}])
def test_a_low_price_speaks_for_the_label_that_it_decides(tmp_path, heads):
    columns = {"features.numbers": {"names": "price"}, "features.categories": {"names": "shop"}}
    model = fitted(
        tmp_path, purchases(), heads=heads, **columns, **{"model.sentence_scaling": "rms", "train.devices": 1}
    )
    model.save(tmp_path / "export", prune=0.5)
    for each in (model, lingtext.load(tmp_path / "export")):
        low, high = (each.explain({"text": "a lamp", "price": price, "shop": "web"}, "keep") for price in (20, 190))
        (cheap,), (dear,) = ([own for own in why.reasons if "the usual" in own.meaning] for why in (low, high))
        assert cheap.meaning.startswith("price is 20, below the usual 10")
        assert cheap.contribution > 0 > dear.contribution
        assert low.baseline == pytest.approx(high.baseline)
        assert "shop is “web”" in dict(low.reasons)
    strongest = json.loads(next(tmp_path.glob("run/heads/*/analysis.json")).read_text())["strongest"]
    assert "below the usual" in strongest["keep"][0][2] and "above the usual" in strongest["refund"][0][2]


def test_in_regression_the_baseline_is_the_mean_of_the_training_texts(tmp_path, cli, write):
    rows = [row | {"label": 2000 * row["price"] + 50_000 * ("desk" in row["text"])} for row in purchases()]
    overrides = {"features.numbers": {"names": "price"}, "data.dev_share": 0.0}
    model = fitted(tmp_path, rows, task="regression", **overrides)
    found = model.explain(rows[0])
    assert found.baseline == pytest.approx(np.mean(model.predict(rows)), rel=1e-4)
    path = write("new.csv", "text,price\na desk,150\n")
    out = cli("explain", f"--workdir={tmp_path}/run", f"--input={path}")[1]
    assert out.startswith(f"Row 1: {model.predict([{'text': 'a desk', 'price': 150}])[0]:,.0f}\n") and "e+" not in out


def test_each_label_of_several_is_explained_and_no_other(tmp_path, cli, write):
    chance, topics = random.Random(0), ["tea", "rain", "bus"]
    drawn = [chance.sample(topics, chance.randrange(1, 3)) for _ in range(120)]
    rows = [{"text": f"on {' and '.join(own)} {i}", "label": ";".join(own)} for i, own in enumerate(drawn)]
    model = fitted(tmp_path, rows, task="multilabel")
    found = model.explain("on tea and bus")
    assert (
        sorted(each.label for each in (found, *found.others)) == model.predict(["on tea and bus"])[0] == ["bus", "tea"]
    )
    for each in (found, *found.others):
        assert each.reasons[0].meaning == f"the word “{each.label}”" and not each.remark
    lines = [{"id": "a<b", "text": "on tea and bus"}, {"id": "b", "text": None}, {"id": "c", "text": "on rain"}]
    flags = f"--workdir={tmp_path}/run", f"--input={write('new.jsonl', chr(10).join(map(json.dumps, lines)))}"
    cli("explain", *flags, f"--output={tmp_path}/why.html")
    page = (tmp_path / "why.html").read_text()
    assert page.count("What speaks for") == 3 and "Row 1, id a&lt;b" in page and "Row 3, id c" in page
    cli("explain", *flags, "--threshold=1", f"--output={tmp_path}/why.jsonl")
    first, null, _ = map(json.loads, (tmp_path / "why.jsonl").read_text().splitlines())
    assert (first["label"], first["labels"], first["others"], null) == (
        None,
        [],
        [],
        {"id": "b", "row": 2, "label": None},
    )
    assert "is not given, since it needs a probability of 100.0%" in first["remark"]
    assert "has no column 'name' to keep" in cli("explain", *flags, "--keep=name")[2]


def test_a_refusal_and_none_of_these_are_said_to_be_so(tmp_path, linear):
    refused = lingtext.load(linear).explain("a day", threshold=0.999)
    assert refused.prediction == {"label": None} and refused.remark.startswith("No label is given")
    rows = [{"text": text, "label": label} for text, label in Source("demo:train").examples()]
    found = fitted(tmp_path, rows, **{"data.none_label": "other"}).explain("Καλημέρα σε όλους")
    assert found.prediction == {"label": "other"} and "like none of the classes" in found.remark
    assert "doubt" not in [feature.block for feature in found.features]


@pytest.mark.parametrize("tokenizer", ["prose", "whitespace"])
def test_chinese_shows_phrases(tmp_path, tokenizer):
    chance = random.Random(0)

    def filler():
        return "".join(chance.choices("我们今天在这里看到了一个东西和他", k=8))

    rows = [{"text": filler() + ("非常满意", "十分糟糕")[i % 2] + filler(), "label": i % 2} for i in range(200)]
    text = "我们今天在这里十分糟糕看到了一个东西"
    found = fitted(tmp_path, rows, **{"text.tokenizer": tokenizer}).explain(text)
    start, end, _ = max(found.spans, key=lambda span: span.contribution)
    assert "十分糟糕" in text[start:end] and end - start < len(text) / 2
    assert found.reasons[0].meaning == f"the phrase “{text[start:end]}”"


def test_spans_are_words_as_typed_and_thai_vowels_keep_their_consonants():
    text = "<b>Don’t</b> ไม่"
    typed = TypedText(text, ["<", "b", ">", "Do", "n’t", "<", "/", "b", ">", "ไ", "ม่"])
    spans, _ = typed.spans([0, 0, 0, 1, 2, 0, 0, 0, 0, 9, -9], [0] * 11, {})
    assert [(text[start:end], amount) for start, end, amount in spans if end - start > 1] == [("Don’t", 3), ("ไม่", 0)]


def test_a_lexicons_phrase_is_named_with_its_lexicon(small, tmp_path, write):
    lexicon = write("moods.tsv", "lovely day\t3\nawful\t-2\nlove\t1.5\n")
    lingtext.train_and_evaluate(small({"features.word_sentiment.lexicons": (str(lexicon),)}), tmp_path / "run")
    meanings = dict(lingtext.load(tmp_path / "run").explain("An AWFUL,  Lovely day").reasons)
    assert "“Lovely day” is positive in the moods.tsv lexicon" in meanings
    assert "“AWFUL” is negative in the moods.tsv lexicon" in meanings


def test_a_plug_in_has_a_default_and_can_speak_for_itself(tmp_path):
    @EXTRACTORS.register("test_shouts.v1")
    @dataclasses.dataclass
    class Shouts(Extractor):
        kind, columns = "dense", ["shouts"]
        speaks: bool = False

        def by_word(self, corpus):
            return corpus.is_capitals[corpus.ids][:, None].astype(np.float32)

        def transform(self, corpus):
            return corpus.sum_by_text(self.by_word(corpus)[:, 0])[:, None]

        def describe(self, finding):
            return f"it shouts {finding.words()}" if self.speaks else super().describe(finding)

    rows = [{"text": f"say {'HEY' if i % 2 else 'hey'} {i}", "label": i % 2} for i in range(60)]
    features = {"plain": {"extractor": "test_shouts"}, "own": {"extractor": "test_shouts", "speaks": True}}
    model = fitted(tmp_path, rows, features=features, **{"data.dev_share": 0.0})
    assert set(dict(model.explain("oh WOW").reasons)) == {
        "it shouts WOW",
        "shouts is 1, above the usual 0.5, as in “WOW”",
    }


def test_a_missing_word_is_named_with_its_column_whatever_else_is_in_the_batch(tmp_path):
    rows = [{"title": ("not ok", "ok")[i % 2], "body": f"not item {i}", "label": "ab"[i % 2]} for i in range(80)]
    for name in ("columns", "pieces"):
        (tmp_path / name).mkdir()
    model = fitted(tmp_path / "columns", rows, **{"data.text": ("title", "body")})
    (lacks,) = (own for own, _ in model.explain(rows[1]).reasons if "lacks" in own)
    assert lacks.endswith("“not”, in title") or "“not ok”" in lacks
    model = fitted(tmp_path / "pieces", rows, **{"data.text": ("title",), "data.chunk": 10})
    alone, (together, _) = model.explain("ok"), model.explain_rows([("ok", ""), ("not ok " * 20, "")])
    assert (
        any("such as" in own for own, _ in alone.reasons)
        and dict(alone.reasons).keys() == dict(together.reasons).keys()
    )


def test_a_lexicons_total_is_shown_by_a_word_that_speaks_its_way():
    tokens = Cells(np.arange(3), np.zeros(3, np.int64), np.array([-2.7, 3.2, -2.7]))
    total = Cells(np.zeros(1, np.int64), np.zeros(1, np.int64), np.array([-2.2]))
    assert _strongest_tokens(total, tokens, np.zeros(3, np.int64)).tolist() == [0]

"""docs/format.md is enough to write a runtime from: format_reader.py and packaging/js answer as lingtext does."""

import contextlib
import csv
import random
import unicodedata
from unittest import mock

import format_reader
import node
import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.model_files import read_description
from lingtext.heads import stack
from lingtext.inference.other_runtimes import beyond_javascript

pytestmark = pytest.mark.slow

PHRASES = [
    "I can't, WON'T and shouldn’t've",
    "She's gonna say 'tis the dogs' o'clock, CANNOT. Wanna? 'quoted' a''b",
    "Dr. Smith of the U.S. paid $1,000.50 (3.5%) etc. at 10:30, e.g. well-known no. B. INC. İNC.",
    "@Ann_1 see HTTP://Example.org/a?b=1&amp;c=2, www.x.com/y or ann@example.com",
    "#Fail #1 :-) :D ;P <3 xD (^_^) ¯\\_(ツ)_/¯",
    "what?!?! so... well… -- *** $$$ !…",
    "fish &amp; chips &LT;3 &amp;amp;gt; &#39;a&#x27; a&nbsp;b &#128512; &#150; &#0; &#xFB01;n &copy;",
    "👩‍👩‍👧 ❤️‍🔥",
    "👍🏽 ❤️ 🇩🇪🇫🇷 1️⃣ ™️ ☺︎ a‍😀😀",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f a\U000e0067b",
    "東京は晴れ。 ｶﾀｶﾅ ｶﾞ abc漢字def, 𠮷𠮷野家 𠮷\u0301",
    "สวัสดีครับ น้ำ ๑๒๓ ไทย5ok N\u0e35 ខ្មែរ မြန်မာ",
    "नमस्ते क्‍ष مَرْحَبًا می‌خواهم שָׁלוֹם ١٢٣",
    "Straße STRASSE ẞ İstanbul ISPARTA ılık i\u0307\u0307 Į̇ ǅ Привет ЁЖ",
    "ΟΔΟΣ οδός Ἀθῆναι ᾳ ΐ",
    unicodedata.normalize("NFD", "Café naïve Việt 한국어"),
    "Ｆｕｌｌ　ｗｉｄｔｈ！ ﬁn ½ x² ㈱ 𝐁𝐨𝐥𝐝 don´t",
    "soft\u00adhyphen zero\u200bwidth \u202eback \ufeffmark",
    "tab\tline\nnext\x85unit\x1fbell\x07 \u0301alone snake_case \u0600sign",
    "z" + "\u0301\u0316" * 20,
]
COLUMNS = {
    "title": [*PHRASES[:6], ""],
    "note": [*PHRASES[6:12], ""],
    "size": ["1", " 2.5 ", "-3e1", "", "N/A", "?", "-"],
    "kind": ["Straße", "STRASSE ", "it’s", "it's", "Ａ", "οδός", "", "?"],
}


def rows(count, seed):
    """Texts of one to three phrases, with other columns. The labels are noisy, so that no probability saturates."""
    draw = random.Random(seed)
    for _ in range(count):
        chosen = draw.choices(range(len(PHRASES)), k=draw.randint(1, 3))
        cells = {name: draw.choice(cells) for name, cells in COLUMNS.items()}
        text = " ".join(PHRASES[i] for i in chosen)
        if draw.random() < 0.15:
            chosen[0] = draw.randrange(len(PHRASES))
        labels = {"label": "aabc"[chosen[0] % 4], "labels": ",".join(sorted({"xyz"[i % 3] for i in chosen}))}
        many = f"{chosen[0]} {COLUMNS['size'].index(cells['size']) % 4}"
        cells["unspaced"] = "".join(draw.choices(["น้ำ", "ดี", "ครับ", "中文", "ok "], k=4)) + "好坏"[chosen[0] % 4 // 2]
        yield {"text": text, **cells, **labels, "many": many, "value": sum(chosen) / 60}


def asked():
    """New rows, each phrase alone in several forms, and texts with nothing that the models know."""
    forms = (str, str.upper, str.title, lambda text: unicodedata.normalize("NFD", text), lambda text: text[::-1])
    texts = [form(phrase) for phrase in PHRASES for form in forms] + ["", " ", "\u200b", "unheard"]
    alone = [row | {"text": text, "title": ""} for row, text in zip(rows(len(texts), 1), texts, strict=True)]
    return [*rows(60, 2), *alone, alone[0] | {"kind": "unheard"}]


def ngrams(values, **options):
    return {"extractor": "ngrams", "values": values, **options}


OTHER_COLUMNS = {
    "features.numbers": {"names": "size"},
    "features.categories": {"names": "kind"},
    "features.note": ngrams("tfidf", text="note"),
}
EACH_VALUE = {
    "counted": ngrams("count", buckets=64, signed=True),
    "present": ngrams("binary", buckets=64),
    "mean": ngrams("mean", limit=100),
    "distinct": ngrams("per_distinct", min_count=30, decimals=2),
    "by_order": ngrams("per_distinct", buckets=(31, 50), limit=150),
    "shared": ngrams("per_distinct", buckets=16),
    "letters": {"extractor": "character_ngrams", "orders": (1, 3), "values": "mean", "buckets": 256, "signed": True},
    "hashed": ngrams("tfidf", buckets=512),
}
NETWORKS = {
    "features": {"words": {}, **EACH_VALUE, "numbers": {"names": "size"}},
    "heads": {
        "mlp": {"hidden": 8},
        "logistic_regression": {"blocks": ["mean", "distinct"], "rank": 60},
        "ensemble": {},
    },
    "model.blocks": {"hashed": {"embedding": 3}, "present": {"layer": -1}},
    "model.sentence_scaling": "standard",
    "model.sparse_scaling": "maxabs",
    "model.filters": 4,
    "model.widths": "1,3",
    "vectors.size": 4,
    "text.tokenizer": "tweet",
    "train.batch_size": 50,
    "train.learning_rate": 0.05,
}
MULTILABEL = {"task": "multilabel", "data.label": "labels"}
REGRESSION = {"task": "regression", "data.label": "value"}
# Each run's config and its changes.
RUNS = {
    "default": ("default", OTHER_COLUMNS | {"data.text": "title,text", "train.class_weights": "balanced"}),
    "abstaining": ("default", {"text.lowercase": False, "train.precision": 0.8}),
    "sparse": ("default", {"data.label": "many"}),
    "spaces": ("default", MULTILABEL | {"text.tokenizer": "whitespace", "train.precision": 0.9}),
    "tweets": (
        "default",
        REGRESSION | {"text.tokenizer": "tweet", "text.lowercase": False, "text.placeholders": False},
    ),
    "fast": ("fast", MULTILABEL),
    "hashed": ("fast", {"features.words.hash_from": 0, "features.words.buckets": 4096, "text.lowercase": False}),
    "networks": ("demo", NETWORKS),
    "layers": ("demo", NETWORKS | {"features": {**EACH_VALUE, "numbers": {"names": "size"}}}),
    "pieces": ("default", OTHER_COLUMNS | {"data.chunk": 10, "data.none_label": "none"}),
    "unspaced": ("default", {"data.text": "unspaced"}),
    "columns": ("default", {"data.text": "title,text,note"}),
    "pairs": ("default", {"data.pair": "text,note"}),
    "fast pairs": ("fast", REGRESSION | {"data.pair": "note,text"}),
}
EXPORTS = [(run, {}) for run in RUNS]
EXPORTS += [(run, {"prune": 0.5}) for run in ("default", "sparse", "fast")]
EXPORTS += [(run, {"quantize": True}) for run in ("default", "sparse", "hashed", "networks", "pairs")]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for split, table in {"train": list(rows(300, 0)), "dev": list(rows(150, 3))}.items():
        with open(folder / f"{split}.csv", "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, table[0])
            writer.writeheader()
            writer.writerows(table)
    common = {"data.train": str(folder / "train.csv"), "data.dev": str(folder / "dev.csv"), "data.test": ""}
    common |= {"train.max_epochs": 2, "train.devices": 1, "log.tensorboard": False, "log.report": False}
    for name, (base, changes) in RUNS.items():
        with mock.patch.object(stack, "MOST_DENSE_WEIGHTS", 0) if name == "sparse" else contextlib.nullcontext():
            lingtext.train_and_evaluate(configs.load(base, common | changes), folder / name)
    return {
        name: lingtext.load(folder / name, head="ensemble" if name in ("networks", "layers") else None) for name in RUNS
    }


def check_answers(folder, table):
    ours, theirs = lingtext.load(folder), format_reader.read(folder)
    values, labels = zip(*(format_reader.predict(theirs, row) for row in table), strict=True)
    if ours.labels:
        np.testing.assert_allclose(values, ours.predict_proba(table), atol=1e-5, rtol=0)
        assert list(labels) == [set(each) if isinstance(each, list) else each for each in ours.predict(table)]
    else:
        np.testing.assert_allclose(np.ravel(values), ours.predict(table), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("run", "options"), EXPORTS, ids=str)
def test_the_reader_answers_as_lingtext_does(models, run, options, tmp_path):
    models[run].save(tmp_path, **options)
    check_answers(tmp_path, asked())
    if run == "networks":
        assert "cannot run the block words" in node.ask(tmp_path, inputs=[])["error"]
    else:
        node.check_predictions(tmp_path, asked())
    assert bool(beyond_javascript(read_description(tmp_path))) == (run == "networks")


def test_the_reader_takes_a_text_without_its_columns_as_lingtext_does(models, tmp_path):
    models["columns"].save(tmp_path)
    texts, theirs = [row["text"] for row in asked()], format_reader.read(tmp_path)
    assert theirs["main_column"] == 1
    values = [format_reader.predict(theirs, {"": text})[0] for text in texts]
    np.testing.assert_allclose(values, lingtext.load(tmp_path).predict_proba(texts), atol=1e-5, rtol=0)
    node.check_predictions(tmp_path, texts)


@pytest.fixture(scope="module")
def exported(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for run, model in models.items():
        model.save(folder / run)
    return {run: format_reader.read(folder / run) for run in models}


@pytest.mark.parametrize("run", ["default", "abstaining", "spaces", "tweets", "fast"])
def test_every_word_has_a_weight_so_that_a_wrong_token_would_show(exported, run):
    model = exported[run]
    inputs = [each for each in model["networks"][0]["inputs"] if each["block"] in ("words", "characters")]
    for word in set(format_reader.words_of(" ".join(PHRASES), model["tokenizer"])):
        effect = sum(format_reader.block_of(model["blocks"][i["block"]], {}, [word]) @ i["kernels"][0] for i in inputs)
        assert np.abs(effect).max() > 1e-5, word


def test_the_models_have_the_parts_that_they_stand_for(models, exported, tmp_path):
    networks = {network["head"]: network for network in exported["networks"]["networks"]}
    assert all(0 < network["weight"] < 1 for network in networks.values())
    assert "convolution" in networks["mlp"] and len(networks["mlp"]["layers"]) == 3
    assert any("kept" in each for each in networks["logistic_regression"]["inputs"])
    assert any(exported["default"]["decision"]["offsets"]) and any(exported["fast"]["decision"]["offsets"])
    assert {None, "a"} <= set(models["abstaining"].predict(asked())) and models["spaces"].threshold
    assert "keys" in exported["fast"]["blocks"]["words"]["state"]
    assert "keys" not in exported["hashed"]["blocks"]["words"]["state"]
    models["sparse"].save(tmp_path, quantize=True)
    assert all(key in (tmp_path / "model.json").read_text("utf-8") for key in ("$sparse", "$int8"))


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "TERMS.txt"])
@pytest.mark.parametrize("position", [12, -1])
def test_the_reader_notices_a_flipped_bit(models, tmp_path, name, position):
    models["fast"].save(tmp_path)
    data = bytearray((tmp_path / name).read_bytes())
    data[position] ^= 1
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        format_reader.read(tmp_path)

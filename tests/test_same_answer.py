"""A text gets one answer in any Unicode form or width, and in any language's capitals where a config ignores case."""

import csv
import itertools
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.storage import read_json
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.text.lemmas import lemmatize
from lingtext.text.normalising import caseless
from lingtext.text.tokenizers import TOKENIZERS, Tokenizer, fit_tokenizer
from lingtext.training.learned_blocks import train_block
from lingtext.workflow.run import train_and_evaluate

TOPICS = [
    "배송 straße οδός giriş café ガス น้ำ good q&a &lt;3 😀 ǆep",
    "결제 größe μάιος sıkıntı việt パン ทำ bad example.com ❤️ wait…",
    "로그인 fuß ευχαριστώ ılık ёлка ﬁle don´t not :d 👩🏽\u200d🍳 don’t",
]
WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}
SMALL = {"train.devices": 1, "log.report": False, "log.tensorboard": False, "data.dev": "", "data.test": ""}


def rows(count, seed):
    chance = random.Random(seed)
    for row in range(count):
        words = chance.choices(TOPICS[row % 3].split(), k=4) + chance.choices(" ".join(TOPICS).split(), k=2)
        yield " ".join(words), row % 3


TEXTS = [text for text, _ in rows(12, 1)] + TOPICS


def forms(texts):
    chance = random.Random(0)
    for form in ("NFD", "NFKC", "NFKD"):
        yield [unicodedata.normalize(form, text) for text in texts]
    yield [text.translate(WIDE) for text in texts]
    invisible = ["", "", "\u200b", "\xad", "\u200e", "\ufeff", "\u2060", "\u200c"]
    yield ["".join(each + chance.choice(invisible) * each.isalpha() for each in text) for text in texts]


def capitals(texts):
    yield [text.upper() for text in texts]
    yield [text.title() for text in texts]
    as_natives_write = str.maketrans({"i": "İ", "ß": "ẞ", "ό": "ο", "ά": "α", "ώ": "ω"})
    yield [text.translate(as_natives_write).upper() for text in texts]


def write_rows(path, task):
    labels = {"classification": "abc", "multilabel": ["a;b", "b", "c;a"], "regression": [1, 5, 9]}[task]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((text, labels[topic]) for text, topic in rows(90, 0))])
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        *itertools.product(["default", "fast", "demo"], ["classification", "multilabel", "regression"]),
        *itertools.product(["hashed_mlp"], ["classification", "multilabel"]),  # its head does no regression
    ],
)
def test_a_model_gives_one_answer(name, task, tmp_path):
    changes = SMALL | {"task": task, "data.train": write_rows(tmp_path / "rows.csv", task), "train.max_epochs": 1}
    if name == "hashed_mlp":
        changes |= {"heads.mlp.hidden": 4, "features.words.hash_from": 0, "features.words.buckets": 1024}
    if name == "demo":
        changes |= {"model.filters": 4, "model.widths": "2", "vectors.size": 4}
    train_and_evaluate(configs.load(name, changes | {"train.min_steps": 2, "train.steps_per_call": 1}), tmp_path / "m")
    model = lingtext.load(tmp_path / "m")
    expected = model.outputs((text, "") for text in TEXTS)
    assert np.ptp(expected, axis=0).max() > 1e-3
    # The features of `demo` count words in capitals.
    for texts in [*forms(TEXTS), *(capitals(TEXTS) if name != "demo" else ())]:
        in_a_batch = model.outputs((text, "") for text in texts)
        alone = np.concatenate([model.outputs([(text, "")]) for text in texts])
        np.testing.assert_allclose([in_a_batch, alone], [expected] * 2, rtol=1e-5, atol=1e-5, err_msg=texts[-1])
        assert model.explain(texts[-1]).score == pytest.approx(model.explain(TEXTS[-1]).score, abs=1e-5)


class Halves(Tokenizer):
    def fit(self, texts):
        self.state = {"texts": list(texts)}

    def split(self, piece):
        return piece.split("&")


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("name", ["tweet", "prose", "simple", "whitespace", "sentencepiece", "a plug-in"])
def test_every_tokenizer_learns_and_gives_the_same_words(name, lowercase):
    def words(texts):
        tokenizer = (Halves if name == "a plug-in" else TOKENIZERS[name])({"lowercase": lowercase})
        fit_tokenizer(tokenizer, texts)
        corpus = tokenizer(texts)
        return corpus.spell(corpus.words).to_pylist(), tokenizer.state.get("texts")

    expected = words(TEXTS)
    assert all(words(texts) == expected for texts in forms(TEXTS))
    assert all((words(texts)[0] == expected[0]) == lowercase for texts in capitals(TEXTS))


@pytest.mark.slow
def test_files_of_words_encoders_and_columns_meet_texts_in_any_spelling(write, tiny_encoder):
    words = [unicodedata.normalize("NFD", word) for word in ("Straße", "οδός", "배송", "sıkıntı")]
    unigrams = "".join(f"-{score} {word}\n" for score, word in enumerate(["<s>", "</s>", *words], 1))
    arpa = write("a.arpa", f"\\data\\\nngram 1=6\n\\1-grams:\n{unigrams}\\end\\\n")
    scores = write("a.tsv", "".join(f"{word}\t{score}\n" for score, word in enumerate(words, 1)))
    tagged = write("a.conll", "".join(f"{word}\tT{tag}\n\n" for tag, word in enumerate(words)) * 9)
    features = {
        "language_model": {"arpa": str(arpa), "statistics": "log_probability"},
        "mean_vector": {"source": str(scores)},
        "sentence_sentiment": {"lexicons": str(scores), "tagger": ""},
        "tags": {"extractor": "ngrams", "of": f"tags:{tagged}", "orders": 1},
        "column": {"extractor": "ngrams", "of": "column:kind", "orders": 1},
        "categories": {"names": "kind"},
        "surface": {},
        **{name: {"model": str(tiny_encoder)} for name in ("encoder", "static_vectors")},
    }
    settings = configs.settings_of({"features": features}, {"features.encoder.max_pieces": 16})
    pipeline, toolbox = Pipeline(settings.text, settings.features), Toolbox(settings)
    tools = toolbox.build_all(pipeline.needs)
    pipeline.add_taggers(tools.get)

    def blocks(texts):
        found = pipeline.transform(pipeline.read(texts, {"kind": texts}))
        return {name: block if isinstance(block, np.ndarray) else block.toarray() for name, block in found.items()}

    texts = ["straße", "οδός", "배송", "sıkıntı", "mıss the traın"]
    pipeline.fit([pipeline.read(texts, {"kind": texts})], tools, train_block)
    expected = blocks(texts)
    assert expected["language_model"][:4, 0].tolist() == [-5, -6, -7, -8]
    assert expected["mean_vector"][:4, 0].tolist() == expected["sentence_sentiment"][:4, 1].tolist() == [1, 2, 3, 4]
    tags = pipeline.read(texts[:4], {"kind": texts[:4]}).stream(f"tags:{tagged}")
    assert tags.ids.tolist() == [0, 1, 2, 3]
    for other in forms(texts):
        np.testing.assert_equal(blocks(other), expected)
    for other in capitals(texts):
        found = blocks(other)
        for name in ("language_model", "mean_vector", "categories", "surface", "encoder", "static_vectors"):
            np.testing.assert_array_equal(found[name], expected[name], name)
        assert found["sentence_sentiment"][:4, 1].tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_folded_word_keeps_its_lemma():
    assert lemmatize(caseless(pa.array(["ανθρώπων", "ΑΝΘΡΩΠΩΝ"])), "el", True).to_pylist() == ["άνθρωπος"] * 2


@pytest.mark.slow
def test_a_run_that_starts_from_a_model_reads_texts_as_that_model_does(tmp_path):
    changes = SMALL | {"data.train": write_rows(tmp_path / "rows.csv", "classification")}
    train_and_evaluate(configs.load("default", changes | {"text.tokenizer": "prose.v1"}), tmp_path / "old")
    train_and_evaluate(configs.load("default", changes | {"start_from": str(tmp_path / "old")}), tmp_path / "new")
    for folder in (tmp_path / "old", tmp_path / "new"):
        assert read_json(folder / "run.json")["config"]["text"]["tokenizer"] == "prose.v1"
        composed, decomposed = lingtext.load(folder).predict_proba(["배송", unicodedata.normalize("NFD", "배송")])
        assert composed[0] > decomposed[0] + 0.05

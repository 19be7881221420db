"""fastText's own library loads what `export --format=fasttext` writes, and gives our probabilities."""

import csv

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.sources import Source

pytestmark = pytest.mark.slow

POSTS = list(Source("demo:train").examples())
TEXTS = [text for text, _ in POSTS[:30]] + ["", " ", "Naïve 東京\u3000😡 a\xa0b", "good\tday\x0bto\x00you\r"]
TEXTS += ["__label__positive bad", "a </s> great", "</s>", "_ __label great</s>", "ｌｏｖｅ LOVE love"]


def trained(folder, changes=None, relabel=lambda text, label: label, config="portable"):
    with open(folder / "rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((text, relabel(text, label)) for text, label in POSTS)])
    common = {"data.train": str(folder / "rows.csv"), "log.tensorboard": False}
    lingtext.train_and_evaluate(configs.load(config, common | (changes or {})), folder / "run")
    return lingtext.load(folder / "run")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("portable"))


def by_fasttext(path, labels):
    loaded = pytest.importorskip("fasttext").load_model(str(path))
    # Its `predict` fails with NumPy 2, which this call beneath it does not use.
    found = [{name: p for p, name in loaded.f.predict(f"{text}\n", -1, 0, "strict")} for text in TEXTS]
    return np.array([[row[f"__label__{label}"] for label in labels] for row in found])


@pytest.mark.parametrize(
    "changes",
    [{}, {"features.portable.longest": 0, "features.portable.word_order": 3}, {"heads": {"svm": {}}}],
    ids=str,
)
@pytest.mark.parametrize("relabel", [lambda _, label: label, lambda _, label: "是否"[label == "positive"]])
def test_fasttext_gives_our_probabilities(tmp_path, changes, relabel):
    (model := trained(tmp_path, changes, relabel)).save(path := tmp_path / "model.bin", format="fasttext")
    assert np.ptp(ours := model.predict_proba(TEXTS), axis=0).max() > 0.3
    np.testing.assert_allclose(by_fasttext(path, model.labels), ours, atol=1e-4, rtol=0)
    np.testing.assert_allclose(lingtext.load(path).predict_proba(TEXTS), ours, atol=1e-4, rtol=0)


def test_several_labels_agree_within_a_step_of_the_sigmoid_table(tmp_path):
    model = trained(tmp_path, {"task": "multilabel"}, lambda text, label: f"{label},{'ab'['!' in text]}")
    model.save(tmp_path / "model.bin", format="fasttext")
    # A step is 1/32 of a logit, and the sigmoid's slope is at most 1/4.
    np.testing.assert_allclose(
        by_fasttext(tmp_path / "model.bin", model.labels), model.predict_proba(TEXTS), atol=1 / 127
    )


def test_fasttext_quantises_the_file(model, tmp_path):
    model.save(tmp_path / "model.bin", format="fasttext")
    loaded = pytest.importorskip("fasttext").load_model(str(tmp_path / "model.bin"))
    loaded.quantize()
    loaded.save_model(str(small := tmp_path / "model.ftz"))
    assert small.stat().st_size < (tmp_path / "model.bin").stat().st_size / 3
    assert (by_fasttext(small, model.labels).argmax(1) == model.predict_proba(TEXTS).argmax(1))[:30].all()


def test_an_independent_port_reads_the_quantised_file(model, tmp_path):
    from underthesea_core import FastText

    model.save(tmp_path / "model.bin", format="fasttext")
    loaded = pytest.importorskip("fasttext").load_model(str(tmp_path / "model.bin"))
    loaded.quantize(cutoff=10_000, dsub=1)  # the port needs a pruned file, whose rows are cut into equal parts
    loaded.save_model(str(small := tmp_path / "model.ftz"))
    found = [dict(FastText.load(str(small)).predict(text, 3)) for text in TEXTS[:30]]
    found = np.array([[row[label] for label in model.labels] for row in found])
    # Only labels can be compared. The port's probabilities differ from fastText's on fastText's own models too.
    assert (found.argmax(1) == model.predict_proba(TEXTS[:30]).argmax(1)).all()


def test_the_model_is_explained_by_its_words(model):
    explanation = model.explain("I love this great day")
    assert explanation.label == "positive" and max(explanation.words, key=lambda word: word[1])[0] in ("love", "great")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": "fast"}, "does not compute its features. Train with --config=portable"),
        ({"changes": {"text.tokenizer": "prose"}}, "does not compute its features"),
        ({"changes": {"data.chunk": 10}}, "reads one whole text"),
        ({"changes": {"train.precision": 0.9}}, "cut-offs of its own"),
        ({"changes": {"task": "regression"}, "relabel": lambda text, _: len(text)}, "regression"),
        ({"relabel": lambda _, label: label.replace("neu", "neu ")}, "white space, as 'neu tral' would"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        trained(tmp_path, **options).save(tmp_path / "model.bin", format="fasttext")
    assert not (tmp_path / "model.bin").exists()


@pytest.mark.parametrize("name", ["a.bin", "a.FTZ", "a.onnx"])
def test_a_file_name_never_becomes_a_folder(model, tmp_path, cli, name):
    status, _, error = cli("export", f"--workdir={model.workdir.path}", f"--output={tmp_path / name}")
    assert status and ("ONNX" if "onnx" in name else "--format=fasttext") in error and not (tmp_path / name).exists()


def test_only_an_earlier_export_is_replaced(model, tmp_path, cli):
    flags = "export", f"--workdir={model.workdir.path}", f"--output={tmp_path / 'a.bin'}", "--format=fasttext"
    assert cli(*flags)[0] == cli(*flags)[0] == 0
    (tmp_path / "a.bin").write_text("notes")
    assert "not a fastText model" in cli(*flags)[2] and (tmp_path / "a.bin").read_text() == "notes"

"""Texts of no class, labels as probabilities, long documents, and cut-offs for many labels, from training to use."""

import json

import numpy as np
import pandas as pd
import pytest
from related_rows import NO_HELD_OUT, word, write_rows

import lingtext
from lingtext import config as configs
from lingtext.text import chunks

FOREIGN = ["Καλημέρα σε όλους τους φίλους.", "สวัสดีครับ", ""]


def vocabularies(classes, seed=0):
    random = np.random.default_rng(seed)
    return [[word(random) for _ in range(12)] for _ in range(classes + 1)]


def text_of(own, common, random, size=6):
    return " ".join([*random.choice(own, size // 2), *random.choice(common, size // 2)]) + "."


def labelled(sizes, seed=1):
    """Rows whose words are half their class's and half common to all."""
    (*own, common), random = vocabularies(len(sizes)), np.random.default_rng(seed)
    return [(text_of(own[i], common, random), f"c{i}") for i, size in enumerate(sizes) for _ in range(size)]


def trained(tmp_path, rows, changes, config="default", name="run", header=("text", "label")):
    data = {"data.train": write_rows(tmp_path / f"{name}.csv", rows, header), "log.report": False}
    results = lingtext.train_and_evaluate(configs.load(config, NO_HELD_OUT | data | changes), tmp_path / name)
    return lingtext.load(tmp_path / name), results


@pytest.mark.parametrize("sizes", [(270, 30), (60,) * 4, (12,) * 25], ids=["uneven", "few", "many"])
@pytest.mark.parametrize("has_rows", [False, True])
def test_a_text_of_no_class_gets_the_none_label(sizes, has_rows, tmp_path):
    random = np.random.default_rng(2)
    strays = [" ".join(word(random) for _ in range(6)) + "." for _ in range(30)]
    rows = labelled(sizes) + [(text, "Other") for text in strays[:10]] * has_rows
    trained(tmp_path, rows, {"data.none_label": "other"})[0].save(tmp_path / "model")
    model, none = lingtext.load(tmp_path / "model"), "Other" if has_rows else "other"
    assert set(model.predict([*FOREIGN, *strays[10:]])) == {none} == {model.explain(FOREIGN[0]).label}
    scores = model.evaluate([*labelled(sizes, 3), *((text, "other") for text in strays[10:])])
    assert scores["in_scope_accuracy"] > 0.9 and scores["none_recall"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "changes"), [("fast", {}), ("default", {"data.folds": 2}), ("default", {"heads.ensemble": {"seeds": 2}})]
)
def test_other_heads_and_folds_have_the_none_label_too(config, changes, tmp_path):
    model, results = trained(tmp_path, labelled((150,) * 4), changes | {"data.none_label": "other"}, config)
    assert set(model.predict(FOREIGN)) == {"other"}
    for scores in results["splits"].values():
        assert scores["in_scope_accuracy"] == scores["accuracy"] > 0.9 and scores["none_recall"] is None


def test_a_continued_model_keeps_its_none_label_and_can_gain_one(tmp_path, cli):
    trained(tmp_path, labelled((60,) * 4), {"data.none_label": "other"}, name="with")
    trained(tmp_path, labelled((60,) * 4), {}, name="without")
    more = write_rows(tmp_path / "more.csv", labelled((30,) * 4, 5), ("text", "label"))
    for start, flags in {"with": [], "without": ["--none_label=other"]}.items():
        folder = tmp_path / f"after_{start}"
        assert (
            cli("train", f"--train={more}", f"--start_from={tmp_path / start}", f"--workdir={folder}", *flags)[0] == 0
        )
        assert set(lingtext.load(folder).predict(FOREIGN)) == {"other"}


@pytest.mark.parametrize("config", ["default", "fast"])
def test_a_text_of_which_little_is_known_gets_no_confident_label(config, tmp_path):
    # Only one class ends its texts with a full stop.
    rows = [(text if label == "c0" else text[:-1], label) for text, label in labelled((80,) * 4)]
    model, _ = trained(tmp_path, rows, {}, config)
    assert model.predict_proba(FOREIGN).max() < 0.9 < model.predict_proba([rows[0][0]]).max()


def test_the_class_that_goes_without_saying_is_not_given_surely_to_a_foreign_text(tmp_path):
    (*_, common), random = vocabularies(2), np.random.default_rng(0)
    rows = [(text_of(common, common, random) + " thanks" * (i % 2), "ab"[i % 2]) for i in range(400)]
    model, _ = trained(tmp_path, rows, {})
    texts = [*FOREIGN, rows[0][0]]
    together = model.predict_proba(texts)
    assert together[:-1].max() < 0.6 and together[-1, 0] > 0.95
    np.testing.assert_allclose([model.predict_proba([text])[0] for text in texts], together, atol=1e-6)
    explained = [model.explain(text).probability for text in texts]
    np.testing.assert_allclose(explained, together.max(axis=1), atol=1e-5)


def test_a_threshold_leaves_the_none_label_alone(tmp_path, cli, write):
    model, results = trained(tmp_path, labelled((300,) * 4), {"data.none_label": "other", "train.precision": 0.99})
    assert model.threshold < 1 and results["threshold"]["precision"] == 1
    assert results["splits"]["dev"]["macro_f1"] > 0.95 > results["splits"]["dev"]["classes"]["other"]["examples"]
    for options in ({}, {"threshold": 1.0}):
        assert model.predict(FOREIGN, **options) == ["other"] * 3
    flags = f"--workdir={tmp_path}/run", f"--input={write('new.txt', FOREIGN[0])}", "--keep_label=other"
    assert json.loads(cli("predict", *flags, "--threshold=1")[1])["label"] == "other"


def test_an_estimator_has_the_none_label_among_its_classes():
    texts, labels = zip(*labelled((40,) * 3), strict=True)
    for y, none in ((labels, "other"), ([int(label[1]) for label in labels], -1)):
        model = lingtext.TextClassifier(overrides={"data.none_label": str(none)}).fit(texts, y)
        assert model.predict([texts[0], *FOREIGN]).tolist() == [y[0], *[none] * 3] and model.classes_[-1] == none
        np.testing.assert_allclose(model.predict_proba(FOREIGN).sum(axis=1), 1)


def test_a_none_label_goes_with_audit_and_with_numbered_labels(tmp_path, cli):
    rows = [(text, label[1]) for text, label in labelled((20,) * 3)]
    train = write_rows(tmp_path / "rows.csv", rows, ("text", "label"))
    assert cli("audit", f"--train={train}", "--none_label=other")[0] == 0
    names = "--label_names=0=a,1=b,2=other"
    assert cli("train", f"--train={train}", names, "--none_label=2", f"--workdir={tmp_path}/run")[0] == 0
    assert lingtext.load(tmp_path / "run").labels == ["a", "b", "other"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--none_label=x", "--task=multilabel"], "--none_label is for classification"),
        (["--none_label=x", "--task=regression"], "--none_label is for classification"),
        (["--none_label=x", "--config=fast", "--config.data.dev_share=0"], "needs held-out rows"),
        (["--chunk=3"], "a number of words from 10"),
        (["--chunk=many"], "data.chunk"),
        (["--chunk=50", "--pair=text,id"], "--chunk goes with neither"),
    ],
)
def test_a_mistake_in_a_flag_is_refused_before_training(flags, message, tmp_path, cli):
    status, _, errors = cli("train", "--train=demo:train", f"--workdir={tmp_path}/run", *flags)
    assert status and message in errors and not (tmp_path / "run").exists()


def scored_by_a_teacher(count, seed):
    """Texts, and the probabilities of three classes that their words add up to."""
    weights, random = np.random.default_rng(0).normal(0, 0.6, (150, 3)), np.random.default_rng(seed)
    ids = random.integers(len(weights), size=(count, 6))
    powers = np.exp(weights[ids].sum(axis=1))
    return [" ".join(f"w{i}" for i in row) for row in ids], powers / powers.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("config", ["default", pytest.param("fast", marks=pytest.mark.slow)])
@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_probabilities_teach_more_than_their_top_labels(config, task, tmp_path):
    (texts, table), (new, truth) = scored_by_a_teacher(400, 1), scored_by_a_teacher(1500, 2)
    hard = table == table.max(axis=1, keepdims=True) if task == "classification" else table >= 0.5
    fits = []
    for name, cells in {"hard": hard.astype(int), "soft": table.round(4)}.items():
        rows = [(text, *row) for text, row in zip(texts, cells.tolist(), strict=True)]
        changes = {"task": task, "data.label": "a,b,c", "features.words.orders": 1}
        model, _ = trained(tmp_path, rows, changes, config, name, ("text", *"abc"))
        fits.append((model.predict_proba(new).argmax(axis=1) == truth.argmax(axis=1)).mean())
    assert fits[1] > fits[0] + 0.02


def test_columns_of_probabilities_are_tested_against_plain_labels(tmp_path):
    (texts, table), (new, truth) = scored_by_a_teacher(300, 1), scored_by_a_teacher(100, 2)
    test = write_rows(
        tmp_path / "test.csv", zip(new, np.array(list("abc"))[truth.argmax(axis=1)], strict=True), ("text", "label")
    )
    rows = [(text, *row) for text, row in zip(texts, table.tolist(), strict=True)]
    _, results = trained(tmp_path, rows, {"data.label": "a,b,c", "data.test": test}, header=("text", *"abc"))
    assert results["splits"]["test"]["examples"] == 100 and results["splits"]["test"]["accuracy"] > 0.7


def test_an_estimator_learns_probabilities_in_any_container():
    texts, table = scored_by_a_teacher(200, 1)
    frame, found = pd.DataFrame(table, columns=list("abc")), []
    for y, classes in ((table, [0, 1, 2]), (frame, list("abc")), (frame.to_dict("records"), list("abc"))):
        model = lingtext.TextClassifier().fit(texts, y)
        assert model.classes_.tolist() == classes and model.predict(texts).shape == (200,)
        found.append(model.predict_proba(texts))
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-5)
    assert np.corrcoef(found[0].ravel(), table.ravel())[0, 1] > 0.9
    assert lingtext.TextClassifier().fit(texts, np.sqrt(table)).predict(texts).shape == (200, 3)


def test_probabilities_may_tie_and_stand_beside_plain_labels(tmp_path):
    cells = {"c0": '{"c0": 0.5, "C1": 0.5}', "c1": "c1", "c2": '{"c2": 0.6, "c0": 0.2, "never": 0.2}'}
    rows = [(text, cells[label]) for text, label in labelled((20,) * 3)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "label"))
    store = lingtext.prepare(configs.load("default", {"data.train": path, "data.dev_share": 0, "data.shard_rows": 25}))
    assert store.labels == ["c0", "c1", "c2", "never"]
    expected = np.repeat([[0.5, 0.5, 0, 0], [0, 1, 0, 0], [0.2, 0, 0.6, 0.2]], 20, axis=0)
    np.testing.assert_allclose(store.probabilities["train"], expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_pieces_are_even_and_make_up_the_text(seed):
    random = np.random.default_rng(seed)
    words = random.choice(["ab ", "c\n\n", "น้", "中", "é, "], int(random.integers(300))).tolist()
    pieces = chunks.cut(["".join(words), ""], 20, normalise=True)
    *own, empty = pieces.texts.to_pylist()
    assert "".join(own) == "".join(words) and not empty and pieces.offsets.tolist() == [0, len(own), len(own) + 1]
    assert len(own) == max(1, int(len(words) / 20 + 0.5)) and not any(piece.startswith("้") for piece in own)


def documents(count, seed, telling=True):
    """Each document has words of its own, which say nothing of another document's label."""
    (*own, common), random = vocabularies(2), np.random.default_rng(seed)
    rows = []
    for side in random.permutation(count) % 2:
        words = [*common, *(word(random) for _ in range(10)), *own[side][: 3 * telling]]
        rows.append((" ".join(random.choice(words, int(random.integers(60, 200)))), f"c{side}"))
    return rows


@pytest.mark.parametrize("config", ["default", pytest.param("demo", marks=pytest.mark.slow)])
def test_documents_are_learnt_in_pieces_and_scored_whole(config, tmp_path, cli):
    test, changes = documents(9, 2), {"data.chunk": 20, "log.report": True, "train.max_epochs": 8}
    changes["data.test"] = write_rows(tmp_path / "test.csv", test, ("text", "label"))
    model, results = trained(tmp_path, train := documents(40, 1), changes, config)
    texts = [text for text, _ in test]
    assert results["data"]["test"]["rows"] == results["splits"]["test"]["examples"] == 9
    assert model.predict(texts) == [label for _, label in test]

    pieces = chunks.cut(texts[:1], 20, True).texts.to_pylist()
    logits = np.log(model.predict_proba(pieces)).mean(axis=0)
    for found in (model.predict_proba(texts[:1])[0], model.predict_proba(texts)[0]):
        np.testing.assert_allclose(found, np.exp(logits) / np.exp(logits).sum(), atol=1e-5)
    saved = model.workdir.head(model.head).outputs("test")[0]
    np.testing.assert_allclose(saved, model.outputs([(text, "") for text in texts]), atol=1e-4)

    explanation = model.explain(texts[0])
    assert [each.word for each in explanation.words] == texts[0].split()
    assert explanation.score == pytest.approx(np.ptp(logits), abs=1e-4)
    total = sum(each.contribution for each in explanation.features)
    assert total == pytest.approx(explanation.score - explanation.baseline, abs=1e-4)
    assert model.evaluate([*train[:3], *test])["copies"] == 3
    assert json.loads(cli("eval", f"--workdir={tmp_path}/run")[1])["examples"] == 9


def test_no_document_has_pieces_on_both_sides_of_a_fold(tmp_path):
    model, results = trained(tmp_path, documents(60, 1, telling=False), {"data.chunk": 20, "data.folds": 3})
    assert results["splits"]["folds"]["examples"] == 60 and results["splits"]["folds"]["accuracy"] < 0.7
    assert model.predict_proba([text for text, _ in documents(20, 2, telling=False)]).max() < 0.9


def test_many_labels_get_cutoffs_and_true_probabilities(tmp_path, cli):
    shares = np.geomspace(0.45, 0.15, 24)  # how often a label goes with its word

    def rows(count, seed):
        random = np.random.default_rng(seed)
        for number in range(count):
            ids = random.choice(24, 3, replace=False)
            given = [f"l{i:02}" for i in range(24) if random.random() < (shares[i] if i in ids else 0.01)]
            yield " ".join([*(f"w{i}" for i in ids), f"n{seed}x{number}"]), json.dumps(given)

    test = write_rows(tmp_path / "test.csv", new := list(rows(1500, 2)), ("text", "label"))
    model, results = trained(tmp_path, list(rows(3000, 1)), {"task": "multilabel", "data.test": test})
    probabilities = model.predict_proba([text for text, _ in new])
    is_true = np.array([[label in cell for label in model.labels] for _, cell in new])
    for labels in np.split(np.arange(24), 3):  # the common, the middling and the rare
        assert probabilities[:, labels].mean() == pytest.approx(is_true[:, labels].mean(), rel=0.1)
    assert results["splits"]["test"]["macro_f1"] > 0.25

    def scores(*flags):
        return json.loads(cli("eval", f"--workdir={tmp_path}/run", *flags)[1])

    assert scores()["micro_f1"] == results["splits"]["test"]["micro_f1"] > 0.3
    assert scores("--threshold=0.9")["micro_f1"] == 0
    at = scores("--threshold=0.25")
    precision, recall = at["at_threshold"]["precision"], at["at_threshold"]["recall"]
    assert at["micro_f1"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert at["p_at_1"] == scores()["p_at_1"]

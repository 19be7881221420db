"""Pairs of texts, from the blocks' values to each way of using the model."""

import json
import math
import pickle
import random

import numpy as np
import pandas as pd
import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.core.settings import TextSettings
from lingtext.features import EXTRACTORS
from lingtext.features.encoders import FrozenEncoder
from lingtext.features.pairs import Paired
from lingtext.features.pipeline import Pipeline
from lingtext.features.static_vectors import StaticVectors
from lingtext.serving import bodies

WORDS = "cat dog bird horse runs sleeps eats sings red small old wet park road house field".split()  # noqa: SIM905
THAI = "แมว หมา นก ม้า วิ่ง นอน กิน ร้อง แดง เล็ก แก่ เปียก สวน ถนน บ้าน ทุ่ง".split()  # noqa: SIM905


def pairs(count, seed, words=WORDS, space=" "):
    """The second text is the first with a word fewer or a word more, or is another text. Only comparing them tells."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        some, label = draw.sample(words, 10), draw.choice(["shorter", "longer", "other"])
        first, second = {"shorter": (some[:5], some[:4]), "longer": (some[:4], some[:5])}.get(
            label, (some[:5], some[5:])
        )
        value = len({*first} & {*second}) + len(first)
        rows.append({"a": space.join(first), "b": space.join(second), "label": label, "value": value})
    return pd.DataFrame(rows)


def blocks(rows, **features):
    """Returns the fitted pipeline, and each block's non-zeros by name, for each row."""
    features = {name: {"extractor": name, "names": ("a", "b"), **options} for name, options in features.items()}
    pipeline = Pipeline(TextSettings("prose"), features)
    corpus = pipeline.read([" ".join(row) for row in rows], dict(zip("ab", zip(*rows, strict=True), strict=True)))
    pipeline.fit([corpus], {})
    found = {}
    for name, block in pipeline.transform(corpus).items():
        columns, matrix = pipeline.extractors[name].columns, block if isinstance(block, np.ndarray) else block.toarray()
        found[name] = [{column: value for column, value in zip(columns, row, strict=True) if value} for row in matrix]
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    pairs(300, 0).to_csv(folder / "train.csv", index=False)
    config = configs.load("default", {"data.train": str(folder / "train.csv"), "data.pair": "a,b"})
    lingtext.train_and_evaluate(config, folder / "run")
    return folder / "run"


def test_the_blocks_name_what_is_shared_and_what_differs():
    rows = [("The cat sat", "the cat never sat"), ("東京", "京都"), ("", "")]
    found = blocks(rows, pair_shared={}, pair_differences={}, pair_overlap={})
    assert [set(row) for row in found["pair_shared"]] == [
        {"both: the", "both: cat", "both: sat"},
        {"both: 京"},
        {"both: (nothing)"},
    ]
    english, japanese, _ = ({name for name in row if ":" in name or "/" in name} for row in found["pair_differences"])
    assert english - {"never / (nothing)", "(nothing) / never"} == {"second: never", "either: never"}
    assert len(english) == 3
    assert {"first: 東", "first: 東京", "second: 都", "second: 京都"} < japanese and len(japanese) == 8 + 4
    overlap = {name: value for name, value in found["pair_overlap"][0].items() if name.startswith("words")}
    expected = {"shared, of first": 1, "shared, of second": 0.75, "shared, of all": 0.75, "only in second": math.log(2)}
    assert overlap == pytest.approx({f"words {name}": value for name, value in expected.items()})
    assert not found["pair_overlap"][2]


@pytest.mark.parametrize(("words", "space"), [(WORDS, " "), (THAI, "")], ids=["English", "Thai"])
def test_a_classifier_learns_which_text_has_more(words, space):
    train, test = pairs(300, 0, words, space), pairs(100, 1, words, space)
    model = lingtext.TextClassifier(pair=("a", "b")).fit(train, train["label"])
    assert model.score(test, test["label"]) > 0.95
    swapped = model.predict(test.rename(columns={"a": "b", "b": "a"}))
    assert np.mean(swapped == test["label"].replace({"shorter": "longer", "longer": "shorter"})) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("config", ["default", "fast"])
def test_numbers_and_several_labels_are_learnt_too(config):
    train, test = pairs(300, 0), pairs(100, 1)
    regressor = lingtext.TextRegressor(config, pair=("a", "b")).fit(train, train["value"])
    assert regressor.score(test.to_dict("records"), test["value"]) > 0.9
    labels = {"shorter": ["alike", "cut"], "longer": ["alike"], "other": ["apart"]}
    model = lingtext.TextClassifier(config, pair=("a", "b")).fit(train, train["label"].map(labels).tolist())
    assert model.score(test, test["label"].map(labels)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("extractor", ["static_vectors", "encoder"])
def test_vectors_become_their_product_and_difference(extractor, tiny_encoder):
    rows, features = pairs(20, 0), {"features": {"it": {"extractor": extractor, "model": str(tiny_encoder)}}}
    features["features"]["it"] |= {"max_pieces": 16} if extractor == "encoder" else {}
    single = lingtext.TextFeatures(features).fit(rows["a"])
    first, second = (single.transform(rows[side]).toarray() for side in "ab")
    paired = lingtext.TextFeatures(features, pair=("a", "b")).fit(rows)
    is_ours = [name.startswith("it:") for name in paired.get_feature_names_out()]
    expected = np.hstack([first * second, abs(first - second), first - second])
    np.testing.assert_allclose(paired.transform(rows).toarray()[:, is_ours], expected, atol=1e-5)
    model = lingtext.TextClassifier(features | {"heads": {"stack": {"blocks": ["it"]}}}, pair=("a", "b"))
    words = model.fit(pairs(200, 0), pairs(200, 0)["label"]).explain({"a": "good day", "b": "bad day"}).words
    assert words[0].contribution and words[2].contribution


def test_every_version_of_vectors_has_a_form_for_pairs():
    for name, cls in EXTRACTORS.classes.items():
        if issubclass(cls, StaticVectors | FrozenEncoder) and not issubclass(cls, Paired):
            assert not cls.__module__.startswith("lingtext.") or EXTRACTORS[f"pair_{name}"].single is cls


@pytest.mark.parametrize("name", ["default", "fast", "balanced", "accurate"])
def test_the_blocks_are_in_the_config_and_resolving_again_changes_nothing(name):
    config = configs.load(name, {"features.pair_shared.limit": 7, "data.pair": "a,b"})
    assert config.data.text == ("a", "b") and config.features.pair_shared.limit == 7
    assert not any(block["extractor"].startswith(("encoder", "static")) for block in config.features.values())
    for once in (config, configs.load(name, {"data.pair": "a,b"})):
        assert configs.resolve(once.to_dict()) == once
    assert configs.resolve(config.to_dict(), {"data.pair": "c,d"}).features.pair_overlap.names == ("c", "d")
    later = configs.load(name)
    later.data.pair = ("a", "b")
    assert configs.settings_of(later).features.keys() == set(config.features)


def test_an_explanation_has_the_words_of_both_texts(run):
    model = lingtext.load(run)
    for row, odd in (({"a": "cat dog bird old", "b": "cat dog bird"}, 3), ({"a": "cat dog", "b": "cat wet dog"}, 3)):
        found = model.explain(row)
        assert [word for word, _ in found.words] == f"{row['a']} {row['b']}".split()
        assert found.breaks == [len(row["a"].split())]
        assert np.argmax([amount for _, amount in found.words]) == odd
        assert sum(each.contribution for each in found.features) == pytest.approx(found.score - found.baseline, 1e-3)


def test_every_way_of_predicting_agrees(run, cli, tmp_path):
    rows, model = pairs(30, 1), lingtext.load(run)
    expected = model.predict_proba(rows)
    rows.to_csv(tmp_path / "new.csv", index=False)
    lines = cli("predict", f"--workdir={run}", f"--input={tmp_path / 'new.csv'}")[1].splitlines()
    printed = [[json.loads(line)["probabilities"][label] for label in model.labels] for line in lines]
    np.testing.assert_allclose(printed, expected, atol=1e-4)
    model.save(tmp_path / "export")
    for other in (lingtext.load(tmp_path / "export"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.predict_proba(rows.to_dict("records")), expected, atol=1e-6)
    body = json.dumps({"rows": rows[["b", "a"]].to_dict("records")}).encode()
    query = bodies.parse(body, bodies.PredictBody, model, bodies.Limits(), 1000)
    np.testing.assert_allclose(model.probabilities(model.outputs(query.rows)), expected, atol=1e-6)
    examples = zip(rows["a"] + " " + rows["b"], rows["label"], rows["a"], rows["b"], strict=True)
    assert model.evaluate(examples)["accuracy"] == np.mean(model.predict(rows) == rows["label"])
    assert len(lingtext.suggest(model, rows, 3)) == 3


def test_one_text_is_refused_by_a_model_of_pairs(run):
    model = lingtext.load(run)
    for texts in (["cat dog"], ["cat", "dog"], {"a": ["cat"]}):
        with pytest.raises(UserError, match="compares two texts"):
            model.predict(texts)
    with pytest.raises(UserError, match="needs the cells a, b"):
        model.evaluate([("cat dog", "other")])
    with pytest.raises(UserError, match='reads the columns a, b. Send them as "rows"'):
        bodies.parse(b'{"texts": ["cat"]}', bodies.PredictBody, model, bodies.Limits(), 1000)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pair=a"], "two different columns"),
        (["--pair=a,a"], "two different columns"),
        (["--pair=a,b,value"], "two different columns"),
        (["--pair=a,c"], "no column named 'c'"),
        (["--pair=a,label"], "both the text and the label"),
        (["--pair=a,b", "--text=a"], "does not go with --text"),
        (["--text=a", "--config.features.pair_overlap={}"], "Name their columns with --pair"),
    ],
)
def test_a_mistake_gets_a_plain_message(run, cli, tmp_path, flags, message):
    status, _, errors = cli("train", f"--train={run.parent / 'train.csv'}", f"--workdir={tmp_path / 'run'}", *flags)
    assert status and message in errors and not (tmp_path / "run/heads").exists()


def test_a_run_can_be_repeated_and_continued(run, cli, tmp_path):
    assert not cli("train", f"--config={run / 'run.json'}", f"--workdir={run}")[0]
    pairs(100, 2, [*WORDS, "fox"]).to_csv(tmp_path / "more.csv", index=False)
    flags = f"--start_from={run}", f"--train={tmp_path / 'more.csv'}", f"--workdir={tmp_path / 'next'}"
    status, _, errors = cli("train", *flags)
    assert not status, errors
    model, test = lingtext.load(tmp_path / "next"), pairs(100, 1)
    assert np.mean(model.predict(test) == test["label"]) > 0.95
    assert "first: fox" in [each.name for each in model.explain({"a": "cat fox", "b": "cat"}).features]


def test_the_columns_may_have_other_names_but_there_must_be_two(run, cli, tmp_path, write):
    rows = pairs(10, 1)
    rows.rename(columns={"a": "x", "b": "a"}).to_csv(path := tmp_path / "new.csv", index=False)
    printed = cli("predict", f"--workdir={run}", f"--input={path}", "--text=x,a")[1]
    assert [json.loads(line)["label"] for line in printed.splitlines()] == lingtext.load(run).predict(rows)
    for flags in ([f"--input={path}", "--text=x"], [f"--input={write('lines.txt', 'cat dog')}"]):
        status, _, errors = cli("predict", f"--workdir={run}", *flags)
        assert status and "compares two texts" in errors


def test_a_pair_and_its_reverse_stay_together(tmp_path):
    rows = pairs(100, 0)
    reverse = rows.rename(columns={"a": "b", "b": "a"})
    pd.concat([rows, reverse]).to_csv(tmp_path / "train.csv", index=False)
    data = {"data.train": str(tmp_path / "train.csv"), "data.pair": "a,b", "data.dev_share": 0.3}
    store = lingtext.prepare(configs.load("default", data))
    assert store.parts.any() and np.array_equal(*np.split(store.parts, 2))
    assert np.array_equal(*np.split(store.units, 2))
    rows.to_csv(tmp_path / "train.csv", index=False)
    reverse[:7].to_csv(tmp_path / "test.csv", index=False)
    store = lingtext.prepare(configs.load("default", data | {"data.test": str(tmp_path / "test.csv")}))
    assert store.kinship["test"].is_copy.all()

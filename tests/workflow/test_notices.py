"""Settings that do nothing, scores after `start_from`, and names that no file can have."""

import shutil

import numpy as np
import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.commands.eval import rows_of_split
from lingtext.core.errors import given_notices
from lingtext.core.model_files import read_description
from lingtext.workflow.notices import warn_of_ignored_settings

LONG = "n" * 300
WORDS = {f"topic{i}": f"word{'abcdefgh'[i]}" for i in range(8)}
QUICK = {"features": {"ngrams": {"orders": 1}}, "heads": {"stack": {"costs": 1.0, "folds": 2, "refit": True}}}


@pytest.fixture
def warnings_for(caplog):
    def warnings_for(name, overrides=None):
        given_notices.clear()
        caplog.clear()
        warn_of_ignored_settings(configs.settings_of(configs.load(name, overrides)))
        return caplog.messages

    return warnings_for


@pytest.mark.parametrize(
    ("name", "overrides", "reason"),
    [
        ("default", {"train.learning_rate": 0.5}, "no Flax head, only stack"),
        ("default", {"model.blocks.words.l2_factor": 2}, "no Flax head"),
        ("default", {"vectors.source": "skipgram"}, "uses word vectors"),
        ("default", {"model.sentence_scaling": "rms"}, "reads a dense block"),
        ("demo", {"heads.softmax": {"batch_size": 9}, "train.batch_size": 7}, "its own batch_size"),
        ("demo", {"train.optimizer": "adam", "train.adagrad_epsilon": 0.1}, "AdaGrad"),
        ("demo", {"heads.softmax": {}, "heads.softmax.dropout": 0.5}, "no hidden layer"),
        ("hashed_mlp", {"model.filters": 7}, "no convolution"),
    ],
)
def test_a_setting_that_no_head_reads_gets_one_notice(warnings_for, name, overrides, reason):
    (message,) = warnings_for(name, overrides)
    assert message.startswith(f"{list(overrides)[-1]} has no effect") and reason in message


def test_settings_that_are_read_get_no_notice(warnings_for):
    assert not warnings_for("default", {"train.class_weights": "balanced", "model.blocks.words.scale": 2})
    assert not warnings_for("default", {"heads.mlp": {}, "train.learning_rate": 0.5})
    assert not warnings_for("demo", {"vectors.size": 9, "model.filters": 7, "train.l2": 0.1})
    for name in set(configs.shipped_configs()) - {"semeval_svm"}:  # which inherits lingCNN's settings
        assert not warnings_for(name), name


def test_a_sweep_over_an_unread_setting_gets_a_notice(warnings_for):
    assert "train.l2 has no effect" in warnings_for("default", {"sweep.over.train.l2": [0, 1]})[0]


def posts(name, labels, count):
    return [(f"{WORDS[label]} {name}{'x' * i}", label) for label in labels for i in range(count)]


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("continued")

    def train(name, start_from="", **splits):
        for split, rows in splits.items():
            (folder / f"{name}-{split}.csv").write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in rows))
        data = {split: str(folder / f"{name}-{split}.csv") for split in splits}
        config = configs.resolve(QUICK | {"data": data, "start_from": str(start_from), "log": {"report": False}})
        return lingtext.train_and_evaluate(config, folder / name), folder / name

    return train


@pytest.fixture(scope="module")
def old(train):
    return train("old", train=posts("old", WORDS, 20))[1]


def test_seen_rows_in_a_named_split_are_counted(train, old, caplog):
    dev = posts("old", WORDS, 1) + posts("other", WORDS, 2)
    results, _ = train("named", old, train=posts("new", WORDS, 5), dev=dev, test=posts("third", WORDS, 1))
    assert (results["data"]["dev"]["seen"], results["data"]["test"]["seen"]) == (8, 0)
    assert [message[:30] for message in caplog.messages if "too high" in message] == ["8 of the 24 texts of dev are o"]


def test_dev_is_drawn_from_new_rows_and_drawn_again_without_the_old_model(train, old, caplog, tmp_path):
    moved = shutil.copytree(old, tmp_path / "old")
    results, folder = train("mixed", moved, train=posts("old", WORDS, 20) + posts("new", WORDS, 10))
    assert (results["data"]["dev"]["rows"], results["data"]["dev"]["seen"]) == (8, 0) and "too high" not in caplog.text
    shutil.rmtree(moved)
    assert [" new" in row[0] for row in rows_of_split(lingtext.load(folder), "train")[1]].count(True) == 80 - 8


def test_with_new_rows_of_one_label_dev_has_every_label_and_is_said_to_be_seen(train, old, caplog):
    results, _ = train("added", old, train=posts("old", WORDS, 20) + posts("new", ["topic0"], 60))
    assert len(results["splits"]["dev"]["classes"]) == 8 and "of the 22 texts of dev" in caplog.text


def test_with_too_few_new_rows_dev_is_said_to_be_seen(train, old, caplog):
    results, _ = train("same", old, train=posts("old", WORDS, 20))
    assert results["data"]["dev"]["seen"] == 16 and "16 of the 16 texts of dev" in caplog.text


@pytest.mark.parametrize(
    ("name", "dev", "is_kept"),
    [
        ("fair", posts("other", WORDS, 30), False),
        ("small", posts("other", WORDS, 3), True),
        ("seen", posts("other", WORDS, 30) + posts("old", WORDS, 10), True),
        ("partial", posts("other", list(WORDS)[1:], 30), True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_fair_dev_set_changes_a_linear_models_temperature(train, old, name, dev, is_kept):
    folder = train(name, old, train=posts("new", WORDS, 5), dev=dev)[1]
    assert (read_description(folder / "heads/stack/model")["calibration"]["scale"] == 1) == is_kept


def test_an_export_is_said_to_keep_no_record(train, old, caplog, tmp_path):
    lingtext.load(old).save(tmp_path / "model")
    train("exported", tmp_path / "model", train=posts("old", WORDS, 20))
    assert "keeps no record of its training texts" in caplog.text


def test_rows_of_one_label_get_true_notices(train, old, caplog):
    train("one", old, train=posts("new", ["topic0"], 60))
    assert "lack 7 of the 8 old labels: topic1, topic2, topic3, topic4, topic5 and 2 more." in caplog.text
    assert "Dev has 1 of the model's 8 labels" in caplog.text and "majority" not in caplog.text
    assert "nothing to learn" not in caplog.text


def test_a_model_that_has_learnt_nothing_is_still_said_to(train, caplog):
    train("noise", train=[(f"n{i}", label) for i, label in enumerate(np.repeat(["a", "b"], [80, 20]))])
    assert "no more accurate than always giving the majority class" in caplog.text


@pytest.mark.parametrize(
    "overrides",
    [
        {f"features.{LONG}": {"extractor": "ngrams"}},
        {f"heads.{LONG}": {"head": "stack"}},
        {f"data.more_tests.{'é' * 125}": "demo:test"},
        {"heads.liblinear": {"joblib": f"out/{LONG}"}},
        {"features.word_sentiment": {"lexicons": LONG}},
        {"start_from": LONG},
        {"distil.teacher": LONG, "distil.texts": "demo:dev"},
    ],
    ids=lambda overrides: next(iter(overrides))[:24],
)
def test_too_long_a_name_is_refused_before_any_work(overrides, tmp_path):
    with pytest.raises(UserError, match="bytes, and the most is 2[45]") as refusal:
        lingtext.train_and_evaluate(configs.load("default", {"data.train": "demo:dev"} | overrides), tmp_path / "run")
    assert len(str(refusal.value)) < 150 and not (tmp_path / "run").exists()


def test_too_long_a_folder_or_config_is_a_users_error(old, tmp_path):
    for call in (
        lambda: lingtext.train_and_evaluate(configs.load("demo"), tmp_path / LONG),
        lambda: lingtext.load(old).save(tmp_path / LONG),
        lambda: configs.load(LONG),
        lambda: configs.load("demo", {"plugins": f"{LONG}.py"}),
    ):
        with pytest.raises(UserError, match="nnn"):
            call()
    assert len(configs.default_workdir(f"{'é' * 126}.py", configs.load("demo")).encode()) <= len("runs/") + 255


def test_the_longest_names_work_and_a_label_may_have_any_length(write, tmp_path):
    block, head, split, label = "b" * 240, "h" * 240, "s" * 240, "l/" * 500
    path = str(write("rows.csv", "text,label\n" + "".join(f"tea {i},{label}\npie {i},food\n" for i in range(20))))
    heads = {head: {"head": "stack", "folds": 2}, "ensemble": {"seeds": 2}}
    config = {"features": {block: {"extractor": "ngrams"}}, "heads": heads}
    results = lingtext.train_and_evaluate(
        configs.resolve(config | {"data": {"train": path, "more_tests": {split: path}}}), tmp_path / ("w" * 255)
    )
    assert results["splits"][split]["accuracy"] == 1
    lingtext.load(tmp_path / ("w" * 255)).save(tmp_path / ("e" * 255))
    assert lingtext.load(tmp_path / ("e" * 255)).predict(["tea"]) == [label]

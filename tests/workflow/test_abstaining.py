import json
import shutil

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.workflow.folds import COUNT, train_folds
from lingtext.workflow.run import run

DEMO = ("--train=demo:train", "--test=demo:test")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def careful(tmp_path_factory):
    """A run that was asked for a precision of 0.9, and its results."""
    folder = tmp_path_factory.mktemp("careful")
    config = configs.load("default", {"data.train": "demo:train", "data.test": "demo:test", "train.precision": 0.9})
    return folder, lingtext.train_and_evaluate(config, folder)


def test_a_small_dev_set_gives_way_to_folds(careful):
    folder, results = careful
    chosen, on_test = results["threshold"], results["splits"]["test"]["at_threshold"]
    assert (chosen["chosen_on"], chosen["examples"]) == ("folds", 480)
    assert chosen["precision"] > 0.9 and 0 < chosen["coverage"] < 1
    assert on_test["precision"] > results["splits"]["test"]["accuracy"]
    page = (folder / "report.html").read_text()
    assert f"{chosen['threshold']:.4f}" in page and "Coverage against threshold" in page


def test_prediction_and_an_export_use_the_saved_threshold(careful, cli, tmp_path):
    folder, results = careful
    texts, gold = zip(*Source("demo:test").examples(), strict=True)
    lingtext.load(folder).save(tmp_path / "model")
    for path in (folder, tmp_path / "model"):
        model = lingtext.load(path)
        lines = cli("predict", f"--workdir={path}", "--input=demo:test")[1].splitlines()
        labels = [json.loads(line)["label"] for line in lines]
        assert labels == model.predict(texts)
        right = [label == truth for label, truth in zip(labels, gold, strict=True) if label]
        scores = results["splits"]["test"]["at_threshold"]
        assert (np.mean(right), len(right) / len(gold)) == pytest.approx((scores["precision"], scores["coverage"]))
        assert None in labels and None not in model.predict(texts, threshold=0)


def test_eval_takes_the_saved_threshold_or_another(careful, cli):
    folder, results = careful
    assert (
        json.loads(cli("eval", f"--workdir={folder}")[1])["at_threshold"] == results["splits"]["test"]["at_threshold"]
    )
    scores = json.loads(cli("eval", f"--workdir={folder}", "--threshold=0")[1])
    assert (scores["at_threshold"]["coverage"], scores["at_threshold"]["precision"]) == (1, scores["accuracy"])
    assert "from 0 to 1" in cli("eval", f"--workdir={folder}", "--threshold=80")[2]


def test_another_precision_keeps_the_weights(cli, tmp_path, caplog):
    command = (*DEMO, "--dev=demo:dev", f"--workdir={tmp_path}")
    assert "chosen on dev" in cli(*command, "--precision=0.85")[1]
    weights = tmp_path / "heads/stack/model/weights.safetensors"
    written = weights.stat().st_mtime_ns
    assert "coverage 0.00" in cli(*command, "--precision=0.999")[1]
    assert "No threshold shows a precision of 0.999" in caplog.text
    assert "coverage" not in cli(*command)[1]
    assert lingtext.load(tmp_path).threshold is None and weights.stat().st_mtime_ns == written


def test_a_network_gets_a_threshold_too(trained, small, tmp_path):
    shutil.copytree(trained, tmp_path / "run")
    results = lingtext.train_and_evaluate(small({"train.precision": 0.3}), tmp_path / "run")
    assert lingtext.load(tmp_path / "run").threshold == results["threshold"]["threshold"] < 1


def test_multilabel_precision_counts_labels(write, tmp_path):
    rows = [(text, [label, *["long"] * (len(text) > 55)]) for text, label in Source("demo:train").examples()]
    path = write("rows.jsonl", "".join(json.dumps({"text": text, "label": labels}) + "\n" for text, labels in rows))
    config = configs.load("default", {"data.train": str(path), "task": "multilabel", "train.precision": 0.85})
    chosen = lingtext.train_and_evaluate(config, tmp_path / "run")["threshold"]
    model, texts = lingtext.load(tmp_path / "run"), list(Source("demo:test").texts())
    assert chosen["precision"] > 0.85 and chosen["recall"] > 0
    assert list(map(len, model.predict(texts))) == (model.predict_proba(texts) >= chosen["threshold"]).sum(1).tolist()


@pytest.mark.parametrize(
    "flags, message", [(["--precision=95"], "such as 0.95"), (["--precision=0.9", "--task=regression"], "gives values")]
)
def test_a_precision_that_means_nothing_is_refused(cli, flags, message):
    status, _, errors = cli(*DEMO, *flags)
    assert status == 1 and message in errors


def test_folds_leave_out_a_drawn_test_set(tmp_path):
    settings = configs.settings_of(configs.load("default", {"data.train": "demo:train", "data.test_share": 0.25}))
    assert sum(len(fold.rows) for fold in train_folds(settings, COUNT, tmp_path, run)) == 360

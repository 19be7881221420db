import json
import shutil
import signal
import warnings

import jax
import numpy as np
import pytest
from filelock import FileLock
from learnt import flax_weights

import lingtext
from lingtext import UserError
from lingtext.core.cache import cache_dir
from lingtext.training import learner
from lingtext.training.bundle import Bundle
from lingtext.workdir.checkpoints import Checkpoints
from lingtext.workflow.run import train_and_evaluate


def steps(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints/softmax").iterdir())


def latest_weights(folder):
    return flax_weights(folder, step=steps(folder)[-1])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_results(trained):
    results = json.loads((trained / "results.json").read_text())
    assert list(results["splits"]) == ["dev", "test"]
    assert results["splits"]["test"]["accuracy"] > 0.6
    assert results["splits"]["dev"]["macro_f1"] == max(epoch["dev"]["macro_f1"] for epoch in results["history"])
    assert {name: split["rows"] for name, split in results["data"].items()} == {"train": 480, "dev": 90, "test": 90}
    assert b"dev/macro_f1" in next((trained / "tensorboard/softmax").glob("events.*")).read_bytes()


@pytest.mark.slow
def test_resumed_equals_unbroken(trained, small, tmp_path, monkeypatch):
    train_epoch = Bundle.train_epoch

    def interrupted(self, epochs, *rest):
        train_epoch(self, epochs, *rest)
        if epochs == [1]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Bundle, "train_epoch", interrupted)
        train_and_evaluate(small(), tmp_path)
    assert steps(tmp_path) == [16]
    results = train_and_evaluate(small({"train.feed": "tfdata"}), tmp_path)
    np.testing.assert_equal(latest_weights(tmp_path), latest_weights(trained))
    assert results["splits"] == json.loads((trained / "results.json").read_text())["splits"]


@pytest.mark.slow
def test_a_higher_epoch_limit_trains_on(trained, small, tmp_path):
    train_and_evaluate(small({"train.max_epochs": 1}), tmp_path)
    train_and_evaluate(small(), tmp_path)
    np.testing.assert_equal(latest_weights(tmp_path), latest_weights(trained))


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["direct", "resident"])
def test_a_run_moves_between_one_device_and_four(small, tmp_path, feed):
    sgd = {"train.optimizer": "sgd", "train.learning_rate": 0.1}
    train_and_evaluate(small(sgd), tmp_path / "one")
    for epochs, devices in ((1, 1), (2, 4), (3, 1)):
        settings = {"train.max_epochs": epochs, "train.devices": devices, "train.feed": feed}
        train_and_evaluate(small(sgd | settings), tmp_path / "mixed")
    one, mixed = latest_weights(tmp_path / "one"), latest_weights(tmp_path / "mixed")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one, mixed)


@pytest.mark.slow
def test_early_stopping_keeps_the_two_best_and_the_two_latest(small, tmp_path, monkeypatch):
    values, score_dev = iter([0.5, 0.4, 0.7, 0.6, 0.7, 0.65]), learner.Learner.score_dev

    def scripted(*arguments):
        scores, *rest = score_dev(*arguments)
        return scores | {"macro_f1": next(values, 1.0)}, *rest

    monkeypatch.setattr(learner.Learner, "score_dev", scripted)
    results = train_and_evaluate(small({"train.max_epochs": 30, "train.patience": 3}), tmp_path)
    assert (results["best"]["epoch"], len(results["history"])) == (3, 6)
    assert steps(tmp_path) == [1 * 16, 3 * 16, 5 * 16, 6 * 16]
    assert lingtext.load(tmp_path).step == 3 * 16


def test_a_finished_run_is_left_as_it_is(trained, small):
    before = contents(trained)
    assert train_and_evaluate(small(), trained) == json.loads((trained / "results.json").read_text())
    assert contents(trained) == before


def test_a_folder_from_another_config_is_refused(trained, small):
    before = contents(trained)
    with pytest.raises(UserError, match="train.learning_rate was 0.03, now 0.5"):
        train_and_evaluate(small({"train.learning_rate": 0.5}), trained)
    assert contents(trained) == before


def test_a_folder_of_other_files_is_refused(small, write, tmp_path):
    write("notes.txt", "mine")
    with pytest.raises(UserError, match="holds other files"):
        train_and_evaluate(small(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_folder_in_use_is_refused(small, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another lingtext process"):
        train_and_evaluate(small(), tmp_path)


def test_divergence_is_named_and_the_last_good_checkpoint_survives(trained, small, tmp_path, monkeypatch):
    folder = shutil.copytree(trained, tmp_path / "run")
    latest = learner.latest_readable

    def with_a_wild_rate(*arguments):
        progress = latest(*arguments)
        progress.state["objective"]["rates"]["rate"] = np.float32(1e30)
        return progress

    monkeypatch.setattr(learner, "latest_readable", with_a_wild_rate)
    with pytest.raises(UserError, match="diverged at step 50.*learning_rate lower"):
        train_and_evaluate(small({"train.max_epochs": 5}), folder)
    np.testing.assert_equal(latest_weights(folder), latest_weights(trained))


def test_a_failed_save_fails_the_run_and_keeps_the_first(small, tmp_path, monkeypatch):
    save = Checkpoints.save

    def second_fails(self, state, history):
        if len(history) == 2:
            raise OSError("no space")
        save(self, state, history)

    monkeypatch.setattr(Checkpoints, "save", second_fails)
    with pytest.raises(OSError, match="no space"):
        train_and_evaluate(small(), tmp_path)
    assert lingtext.load(tmp_path).step == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    "off", [["embeddings"], ["word_features", "sentence_features"], ["embeddings", "word_features"]], ids=str
)
def test_parts_switch_off(small, tmp_path, off):
    results = train_and_evaluate(small({f"model.{part}": False for part in off}), tmp_path)
    assert results["history"][-1]["loss"] < results["history"][0]["loss"]
    weights = latest_weights(tmp_path)
    assert bool(weights["tables"]) == ("embeddings" not in off)
    inputs = 16 * (off != ["embeddings", "word_features"]) + 17 * ("sentence_features" not in off)
    assert weights["params"]["layers"]["layer0"]["kernel"].shape == (inputs, 3)


@pytest.mark.slow
def test_two_rows_that_differ_in_one_letter_are_both_learnt(small, write, tmp_path):
    rows = str(write("grades.csv", "text,label\ngrade A,pass\ngrade F,fail\n"))
    settings = {"data.train": rows, "data.dev": rows, "data.test": "", "model.dropout": 0.0, "train.max_epochs": 8}
    train_and_evaluate(small(settings), tmp_path / "run")
    model = lingtext.load(tmp_path / "run")
    assert model.predict(["grade A", "grade F"]) == ["pass", "fail"]
    probabilities = model.predict_proba(["grade A", "grade F"])
    assert ((probabilities >= 0) & (probabilities <= 1)).all()

    write("grades.csv", "text,label\ngrade B,pass\ngrade F,fail\n")
    with pytest.raises(UserError, match="the content of dev has changed"):
        train_and_evaluate(small(settings), tmp_path / "run")


@pytest.mark.slow
def test_sixty_separable_rows_are_fitted(write, tmp_path):
    rows = [f"order {i} {word},{label}" for i in range(30) for word, label in (("refund", "money"), ("crash", "bug"))]
    path = write("rows.csv", "\n".join(["text,label", *rows]))
    config = lingtext.config.load("demo", {"data.train": str(path), "data.dev": "", "data.test": ""})
    assert train_and_evaluate(config, tmp_path / "run")["splits"]["dev"]["accuracy"] == 1


@pytest.mark.slow
def test_a_model_no_better_than_the_majority_warns(small, write, tmp_path, caplog):
    rows = str(write("rows.csv", "text,label\n,a\n,a\n,b\n"))
    train_and_evaluate(small({"data.train": rows, "data.dev": rows, "data.test": ""}), tmp_path / "run")
    assert "majority class" in caplog.text


@pytest.mark.slow
def test_a_flag_writes_a_profiler_trace(cli, small_flags, tmp_path):
    assert cli(*small_flags, "--config.train.max_epochs=1", "--profile", f"--workdir={tmp_path}")[0] == 0
    (trace,) = tmp_path.glob("tensorboard/softmax/plugins/profile/*/*.xplane.pb")
    assert b"_step" in trace.read_bytes()


def test_training_and_predicting_leave_the_process_as_they_found_it(small, tmp_path):
    def process_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return (
            handlers,
            warnings.showwarning,
            {key: value for key, value in jax.config.values.items() if "cache" in key},
        )

    before = process_state()
    train_and_evaluate(small({"train.max_epochs": 1}), tmp_path)
    lingtext.load(tmp_path).predict(["a good day"] * 600)  # enough for the compiled pass
    assert process_state() == before
    assert jax.config.values["jax_compilation_cache_dir"] is None
    assert list((cache_dir() / "compiled").iterdir())

"""The records of a run's rows and results, and the notices that it gives."""

import json
import shutil

import pytest
from related_rows import guessable_only_from_relatives, write_rows

import lingtext


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    path = write_rows(folder / "rows.csv", guessable_only_from_relatives("classification", size=1))
    config = lingtext.config.load("default", {"data.train": path, "data.test_share": 0.3})
    lingtext.train_and_evaluate(config, folder / "run")
    return folder / "run"


@pytest.mark.parametrize(
    "name, verb",
    [
        ("seen.npy", "eval"),
        ("parts.npy", "eval"),
        ("results.json", "eval"),
        ("heads/stack/model/weights.safetensors", "eval"),
        ("heads/stack/model/model.json", "eval"),
        ("gold/test.npy", "compare"),
        ("gold/test.kinship.npy", "compare"),
        ("heads/stack/predictions/test.npy", "compare"),
    ],
)
def test_a_cut_off_record_is_named_and_the_advice_mends_it(finished, tmp_path, cli, name, verb):
    folder = shutil.copytree(finished, tmp_path / "run")
    command = [verb, f"--workdir={folder}"] if verb == "eval" else [verb, folder, folder]
    _, before, _ = cli(*command)
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    status, _, errors = cli(*command)
    damaged = (folder / name).parent if "/model/" in name else folder / name
    assert status == 1 and f"{damaged} is damaged. Repeat the command that trained this run" in errors
    assert cli("train", f"--config={folder}/run.json", f"--workdir={folder}")[0] == 0
    assert cli(*command)[:2] == (0, before) and json.loads((folder / "results.json").read_text())


def test_a_deleted_model_is_missed_and_trained_again(finished, tmp_path, cli):
    folder = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(folder / "heads/stack/model")
    assert "model is missing. Repeat the command" in cli("eval", f"--workdir={folder}")[2]
    cli("train", f"--config={folder}/run.json", f"--workdir={folder}")
    assert lingtext.load(folder).predict_proba(["a"]).tolist() == lingtext.load(finished).predict_proba(["a"]).tolist()


def test_a_changed_label_in_the_description_of_a_run_is_noticed(finished, tmp_path):
    path = shutil.copytree(finished, tmp_path / "run") / "run.json"
    path.write_bytes(path.read_bytes().replace(b'"b"', b'"c"'))
    with pytest.raises(lingtext.UserError, match="run.json is damaged"):
        lingtext.load(path.parent)


@pytest.mark.slow
def test_the_folds_that_choose_a_threshold_have_one_precision(tmp_path, cli):
    flags = "--train=demo:train", "--folds=3", f"--workdir={tmp_path}/run"
    cli("train", *flags)
    before = json.loads(cli("eval", flags[-1])[1])
    assert cli("train", *flags, "--precision=0.8")[1].count("precision is") == 2  # on the folds and on dev
    chosen, scores = json.loads((tmp_path / "run/results.json").read_text()), json.loads(cli("eval", flags[-1])[1])
    assert scores["at_threshold"]["precision"] == chosen["threshold"]["precision"] >= 0.8
    assert scores["confusion"] == before["confusion"]


def test_each_fit_in_a_process_gives_its_notices(caplog):
    frame = {"text": ["tea", "pie"] * 5, "size": [None, *range(9)]}
    for fits in (1, 2):
        lingtext.TextClassifier(numbers=["size"]).fit(frame, ["a", "b"] * 5)
        assert caplog.text.count("'size' lacks 1 numbers") == fits

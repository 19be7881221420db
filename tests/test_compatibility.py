"""What earlier versions saved must open here, whole."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.settings import DistilSettings, Settings
from lingtext.core.storage import read_json, write_json
from lingtext.core.version import FORMAT
from lingtext.extraction.teacher import teacher_digest
from lingtext.sweeps.sweep import sweep
from lingtext.workflow.claiming import changed_inputs
from lingtext.workflow.run import train_and_evaluate

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=[1, 2, 3], ids="format {}".format)
def saved(request, tmp_path):
    zipfile.ZipFile(FIXTURES / f"format-{request.param}.zip").extractall(tmp_path)
    return read_json(tmp_path / "expected.json")


def outputs_of(model, saved):
    return (model.predict_proba if model.labels else model.predict)({"text": saved["texts"], **saved["columns"]})


@pytest.mark.slow
def test_every_kind_of_model_predicts_as_it_did(saved, tmp_path):
    assert len(saved["outputs"]) >= 14
    for name, expected in saved["outputs"].items():
        folder, _, head = name.partition(" ")
        found = outputs_of(lingtext.load(tmp_path / folder, head=head or None), saved)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, err_msg=name)
    for folder, threshold in saved.get("thresholds", {}).items():
        assert lingtext.load(tmp_path / folder).threshold == threshold


def test_a_work_folder_is_still_compared_and_exported(saved, tmp_path, cli):
    folder = tmp_path / "everything"
    assert cli("compare", folder, folder, "--head=svm,stack")[0] == 0
    assert cli("export", f"--workdir={folder}", "--head=stack", f"--output={tmp_path}/model")[0] == 0
    found = outputs_of(lingtext.load(tmp_path / "model"), saved)
    np.testing.assert_allclose(found, saved["outputs"]["everything stack"], rtol=0, atol=1e-5)


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_the_same_end(saved, tmp_path, caplog):
    folder = tmp_path / "stopped"
    with pytest.raises(UserError, match=f"go on with that run by --config={folder}/run.json"):
        train_and_evaluate(configs.load("demo"), folder)
    train_and_evaluate(configs.load(f"{folder}/run.json", {"train.devices": 1}), folder)
    assert "Resuming after step 17" in caplog.text
    np.testing.assert_allclose(outputs_of(lingtext.load(folder), saved), saved["resumed"], atol=1e-4)


@pytest.mark.parametrize("saved", [1, 2], indirect=True)
def test_a_run_whose_vectors_gensim_trained_is_recognised_by_its_other_inputs(saved, tmp_path):
    run = read_json(tmp_path / "everything/run.json")
    (trained,) = (name for name in run["inputs"] if name.startswith("vectors:"))
    assert changed_inputs(run, run["inputs"] | {trained: "another"}) == []
    assert changed_inputs(run, run["inputs"] | {"train": "another", "vectors": "a file"}) == ["train", "vectors"]
    run["config"]["vectors"]["trainer"] = "lingtext"
    assert changed_inputs(run, run["inputs"] | {trained: "another"}) == [trained]


def test_a_teacher_keeps_the_digest_by_which_its_students_resume(tmp_path):
    zipfile.ZipFile(FIXTURES / "format-2.zip").extractall(tmp_path)
    assert teacher_digest(DistilSettings(str(tmp_path / "everything"))) == "83767aac0ed52769"


def test_a_sweep_is_taken_up_where_it_ended(saved, tmp_path):
    settings = Settings.from_saved(read_json(tmp_path / "sweep/sweep.json")["config"])
    config = configs.settings_of(settings, {"sweep.seeds": 2})
    assert sweep(config, tmp_path / "sweep")["best"] == saved["best"]
    assert not list(tmp_path.glob("sweep/trials/*/*.log")), "a trial was run again"


def test_a_newer_format_is_refused_with_both_versions(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run")
    write_json(tmp_path / "run/run.json", {"format": FORMAT + 1})
    for read in (lambda: lingtext.load(tmp_path / "run"), lambda: lingtext.config.load(f"{tmp_path}/run/run.json")):
        with pytest.raises(UserError, match=f"has format {FORMAT + 1}; this lingtext reads up to {FORMAT}"):
            read()

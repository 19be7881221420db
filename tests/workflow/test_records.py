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
    assert status == 1 and f"{folder / name} is damaged. Repeat the command that trained this run" in errors
    assert cli("train", f"--config={folder}/run.json", f"--workdir={folder}")[0] == 0
    assert cli(*command)[:2] == (0, before) and json.loads((folder / "results.json").read_text())


def test_each_fit_in_a_process_gives_its_notices(caplog):
    frame = {"text": ["tea", "pie"] * 5, "size": [None, *range(9)]}
    for fits in (1, 2):
        lingtext.TextClassifier(numbers=["size"]).fit(frame, ["a", "b"] * 5)
        assert caplog.text.count("'size' lacks 1 numbers") == fits

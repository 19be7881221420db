"""Whole runs on data as it is published, and the verbs that then use the model."""

import csv
import json

import pytest

import lingtext
from lingtext.data.sources import Source

NAMES = ["negative", "neutral", "positive"]
ROWS = {split: list(Source(f"demo:{split}").examples()) for split in ("train", "dev", "test")}


@pytest.fixture
def run(cli):
    def checked(*words):
        status, out, errors = cli(*words)
        assert status == 0, errors
        return out

    return checked


def test_splits_under_keys_and_numbered_labels_reach_eval_and_an_export(run, cli, write, tmp_path):
    numbered = {split: [[text, NAMES.index(label) + 1] for text, label in rows] for split, rows in ROWS.items()}
    data, names, workdir = write("a.json", json.dumps(numbered)), write("names.txt", "\n".join(NAMES)), tmp_path / "run"
    run("train", f"--train={data}", f"--label_names={names}", f"--workdir={workdir}")
    results = json.loads((workdir / "results.json").read_text())
    assert results["check"]["rows"] == {split: len(rows) for split, rows in ROWS.items()}

    names.unlink()
    lingtext.load(workdir).save(model := tmp_path / "model")
    assert lingtext.load(model).labels == NAMES
    for flags in ([workdir], [model, f"--input={data}:test"], [model, "--input=demo:test"]):
        scores = json.loads(run("eval", "--workdir", *flags))
        assert scores["accuracy"] == results["splits"]["test"]["accuracy"] > 0.6
    # On its own, this file could count from 0.
    few = write("few.csv", "text,label\n" + "awful and sad :(,1\n" * 3)
    assert json.loads(run("eval", f"--workdir={model}", f"--input={few}"))["accuracy"] == 1
    status, _, errors = cli("eval", f"--workdir={model}", "--input", write("zero.csv", "text,label\ntea,0\n"))
    assert status and "a number without a name" in errors


def test_a_file_of_lines_for_each_class_works_in_every_verb(run, write, tmp_path, caplog):
    for name in NAMES:
        start = "Neutral: " * (name == "neutral")
        write(f"in/posts.{name}", "".join(f"{start}{text}\n" for text, label in ROWS["train"] if label == name))
    data, workdir, count = tmp_path / "in", f"--workdir={tmp_path / 'run'}", len(ROWS["train"])
    run("train", f"--train={data}", workdir)
    assert "gives the class away in 100% of the texts of neutral" in (tmp_path / "run/report.html").read_text()
    scores = json.loads(run("eval", workdir, f"--input={data}"))
    assert (scores["examples"], list(scores["classes"])) == (count, NAMES)
    assert len(run("predict", workdir, f"--input={data}").splitlines()) == count
    assert len(run("predict", workdir, f"--input=documents:{data}").splitlines()) == len(NAMES)
    run("audit", f"--train={data}", f"--output={tmp_path / 'sheet.csv'}")
    rows = list(csv.DictReader((tmp_path / "sheet.csv").open(encoding="utf-8-sig")))
    assert len(rows) == count and {(row["label"], row["file"]) for row in rows} == {(n, f"posts.{n}") for n in NAMES}

"""No verb replaces a file that is not its own, and what a verb writes is read back as the texts that it was given."""

import csv
import re
import shutil

import pyarrow.csv
import pytest

from lingtext import UserError
from lingtext.commands import audit
from lingtext.data.sources import Source
from lingtext.files.outputs import writing_output

TEXTS = ["@you hi", "=1+1", "'=quoted", "''+two", "-5", "-0", "0.00001", "- a list", "'tis", "plain"]
WRITERS = [
    *(("predict", name) for name in ("x.csv", "x.tsv.gz", "x.jsonl", "x.xlsx", "x.parquet")),
    *(("explain", name) for name in ("x.html", "x.jsonl")),
    *((verb, name) for verb in ("suggest", "audit") for name in ("x.csv", "x.xlsx", "x.jsonl")),
    ("features", "x.train.npz"),
    ("features", "x.columns.json"),
]


@pytest.fixture
def audits(monkeypatch):
    """Stands in for the five runs of training, and counts its calls."""
    calls = []
    row = {"row": 1, "label": "a", "suggested": "b", "doubt": 0.9, "words": ["=x"], "conflicts_with": []}
    monkeypatch.setattr(audit, "audit", lambda *_, **options: calls.append(options) or [row])
    return calls


@pytest.fixture
def command(cli, linear, write, tmp_path, audits):
    source = write("in.csv", "text,label\n" + "".join(f"{text},{'ab'[i % 2]}\n" for i, text in enumerate(TEXTS)))

    def run(verb, name, *flags):
        given = [f"--train={source}"] if verb in ("audit", "features") else [f"--workdir={linear}", f"--input={source}"]
        status, _, errors = cli(verb, *given, f"--output={tmp_path}/{'x' if verb == 'features' else name}", *flags)
        return errors if status else ""

    return run


@pytest.mark.parametrize(("verb", "name"), WRITERS)
def test_a_verb_replaces_only_its_own_unchanged_output(command, write, audits, verb, name):
    path = write(name, "mine")
    assert f"{path} exists, and was not written by lingtext {verb}" in command(verb, name)
    assert path.read_text() == "mine" and not audits
    path.write_text("")  # as mktemp leaves it
    assert command(verb, name) == command(verb, name) == ""
    path.write_bytes(edited := path.read_bytes() + b"filled in")
    assert f"{path} has changed since" in command(verb, name) and path.read_bytes() == edited


def test_one_verbs_output_is_not_anothers(command):
    assert command("suggest", "x.csv") == "" and "not written by lingtext predict" in command("predict", "x.csv")


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="not written by"), writing_output(tmp_path / "x.csv", "audit") as draft:
        draft.write_text("ours")
        (tmp_path / "x.csv").write_text("mine")
    assert (tmp_path / "x.csv").read_text() == "mine" and not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.xlsx"])
@pytest.mark.parametrize("verb", ["audit", "suggest", "predict"])
def test_a_sheet_is_safe_and_gives_back_the_original_texts(command, tmp_path, verb, name):
    assert command(verb, name) == ""
    (tmp_path / "mail").mkdir()
    copy = shutil.copy(tmp_path / name, tmp_path / f"mail/checked {name}")  # without its receipt
    assert sorted(Source(str(tmp_path / name)).texts()) == sorted(Source(str(copy)).texts()) == sorted(TEXTS)
    if name != "x.xlsx":
        with (tmp_path / name).open(encoding="utf-8-sig") as file:
            cells = [cell for row in csv.reader(file, delimiter="," if name == "x.csv" else "\t") for cell in row]
        assert {cell for cell in cells if re.match("[-=+@]", cell)} == {"-5", "-0"}


def test_a_sheet_that_has_lost_our_columns_is_still_known_where_it_was_written(command, tmp_path):
    command("audit", "x.csv")
    lines = (tmp_path / "x.csv").read_text("utf-8-sig").splitlines()
    (tmp_path / "x.csv").write_text("".join(",".join(line.split(",")[:2]) + "\n" for line in lines))
    assert list(Source(str(tmp_path / "x.csv")).texts()) == TEXTS


def test_only_the_apostrophes_that_we_added_are_taken_off(command, cli, linear, tmp_path):
    command("predict", "bare.csv", "--noescape_formulas"), command("predict", "folder"), command("audit", "x.csv")
    cli("predict", f"--workdir={linear}", f"--input={tmp_path}/x.csv", f"--output={tmp_path}/again")
    for name in ("in.csv", "bare.csv", "folder/in.csv", "again/x.csv"):
        assert list(Source(str(tmp_path / name)).texts()) == TEXTS
    assert "\n'=1+1," in (tmp_path / "again/x.csv").read_text("utf-8")


def test_audit_refuses_a_long_cell_before_it_trains(command, write, audits):
    write("in.csv", f"text,label,notes\ntea,a,\npie,b,{'a' * 32_768}\n")
    assert "one in row 2 has more. Write a .csv" in command("audit", "x.xlsx") and not audits
    assert command("audit", "x.csv") == ""


def test_a_sheet_of_json_lines_has_every_key_and_every_row(cli, audits, write, tmp_path):
    write("in.jsonl", '{"text": "tea", "label": "a"}\n' * 1000 + '{}\n{"text": "pie", "late": [1]}\n')
    cli("audit", f"--train={tmp_path}/in.jsonl", f"--output={tmp_path}/x.csv")
    table = pyarrow.csv.read_csv(tmp_path / "x.csv")
    assert len(table) == 1002 and table["late"][-1].as_py() == "[1]"

"""The exports of annotation tools, trackers and surveys: what is not a true answer never becomes a label."""

import re
import subprocess

import pandas as pd
import pytest

from lingtext import UserError
from lingtext.data.sources import Source

SAVERS = {
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
}


def examples(path, **options):
    return list(Source(str(path), **options).examples())


@pytest.mark.parametrize("name", SAVERS)
def test_what_was_rejected_in_prodigy_has_no_label(tmp_path, caplog, name):
    answers = ["accept", "reject", "ignore"]
    frame = pd.DataFrame({"text": list("abc"), "label": "BILL", "_task_hash": [1, 2, 3], "answer": answers})
    SAVERS[name](frame, path := tmp_path / name)
    assert examples(path) == [("a", "BILL")] and "give --label=answer" in caplog.text
    assert examples(path, label="answer") == [("a", "accept"), ("b", "reject")]


@pytest.mark.parametrize("name", SAVERS)
def test_only_the_submitted_responses_of_argilla_count(tmp_path, caplog, name):
    rows = [
        ("agreed", ["x", "x"], ["submitted", "submitted"]),
        ("outvoted", ["x", "y"], ["discarded", "submitted"]),
        ("discarded", ["x"], ["discarded"]),
        ("draft", ["x"], ["draft"]),
        ("disputed", ["x", "y"], ["submitted", "submitted"]),
        ("pending", None, None),
    ]
    SAVERS[name](pd.DataFrame(rows, columns=["text", "label.responses", "label.responses.status"]), tmp_path / name)
    with pytest.raises(UserError, match="Argilla. Give --label=label.responses"):
        examples(tmp_path / name)
    assert examples(tmp_path / name, label="label.responses") == [("agreed", "x"), ("outvoted", "y")]
    assert "disagree" in caplog.text and "discarded in Argilla" in caplog.text


def test_a_repeated_label_column_is_named_with_the_way_to_join_it(write):
    with pytest.raises(UserError, match="several columns named 'Labels'.*join them into one column with commas"):
        examples(write("a.csv", "text,Labels,Labels\ntea,hot,drink\n"), label="Labels")


def test_the_extra_header_rows_of_qualtrics_are_named(write):
    lines = ["Id,Q1,Q2\n", 'Response,"What went\n', 'wrong?",Team\n', '"{""ImportId"":""a""}",{},{}\n', "1,tea,x\n"]
    with pytest.raises(UserError, match="Qualtrics' extra header rows.*Delete lines 2 to 4"):
        examples(write("a.csv", "".join(lines)), text=["Q1"], label="Q2")
    assert examples(write("a.csv", lines[0] + lines[4]), text=["Q1"], label="Q2") == [("tea", "x")]


@pytest.mark.parametrize("prefix", ["__tag__", "#", "class:", "*.l_"])
def test_another_label_prefix_is_named_with_a_command_that_mends_it(write, tmp_path, prefix):
    path = write("it's.txt", f"{prefix}hot {prefix}drink tea, no{prefix}1\n{prefix}food pie\n")
    with pytest.raises(UserError, match=f"marks its labels with {re.escape(prefix)},") as refusal:
        examples(path)
    subprocess.run(str(refusal.value).partition("this makes: ")[2], shell=True, check=True, cwd=tmp_path)
    assert examples(tmp_path / "relabelled.txt") == [(f"tea, no{prefix}1", '["hot", "drink"]'), ("pie", "food")]

import csv
import json

import numpy as np
import pytest

import lingtext
from lingtext.data.sources import Source
from lingtext.labelling import suggesting
from lingtext.labelling.suggesting import suggest

TEXTS = list(Source("demo:test").texts())


def margins(model, texts):
    return np.diff(np.sort(model.predict_proba(texts), axis=1))[:, -1]


def test_picks_are_uncertain(linear):
    model = lingtext.load(linear)
    assert margins(model, TEXTS)[suggest(model, TEXTS, 5)].mean() < np.quantile(margins(model, TEXTS), 0.3)


@pytest.mark.parametrize("at_a_time", [500, 1])
def test_near_copies_are_picked_once(linear, monkeypatch, at_a_time):
    monkeypatch.setattr(suggesting, "_PICKS_AT_A_TIME", at_a_time)
    model = lingtext.load(linear)
    near_copies = [f"{TEXTS[margins(model, TEXTS).argmin()]} {number}" for number in range(9001, 9006)]
    picked = suggest(model, [*near_copies, *np.delete(TEXTS, margins(model, TEXTS).argmin())], 5)
    assert len(set(picked)) == 5 and sum(row < 5 for row in picked) == 1


def test_blank_repeated_and_known_texts_are_never_picked(linear, cli, write):
    known = next(Source("demo:train").texts())
    path = write("new.csv", f"id,text\na,\nb,{known}\nc,the bus was late\nd,The bus  was late\ne,=1+1\n")
    lines = cli("suggest", f"--workdir={linear}", f"--input={path}", "--count=5")[1].splitlines()
    picked = sorted(map(json.loads, lines), key=lambda line: line["row"])
    assert [line["row"] for line in picked] in ([3, 5], [4, 5]) and picked[1] == {"row": 5, "text": "=1+1"}
    assert suggest(lingtext.load(linear), []) == suggest(lingtext.load(linear), ["", None, known]) == []


def test_a_sheet_has_the_users_columns_and_a_label_to_fill_in(linear, cli, write, tmp_path, caplog):
    path = write("new.csv", "id,text,row\na,=1+1,x\n")
    assert cli("suggest", f"--workdir={linear}", f"--input={path}", f"--output={tmp_path}/next.csv")[0] == 0
    rows = list(csv.reader((tmp_path / "next.csv").open(encoding="utf-8-sig")))
    assert rows == [["id", "text", "input_row", "row", "label"], ["a", "'=1+1", "x", "1", ""]]


@pytest.mark.slow
def test_other_tasks_and_a_bad_count(linear, cli, write, tmp_path):
    assert "at least 1" in cli("suggest", f"--workdir={linear}", "--input=demo:test", "--count=0")[2]
    path = write("rows.jsonl", "".join(json.dumps({"text": text, "label": len(text) % 3}) + "\n" for text in TEXTS))
    for task in ("multilabel", "regression"):
        assert cli(f"--train={path}", f"--task={task}", f"--workdir={tmp_path / task}")[0] == 0
    command = ("suggest", "--input=demo:dev", "--count=7")
    assert len(cli(*command, f"--workdir={tmp_path}/multilabel")[1].splitlines()) == 7
    assert "gives values" in cli(*command, f"--workdir={tmp_path}/regression")[2]

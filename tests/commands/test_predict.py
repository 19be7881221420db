import csv
import datetime
import gzip
import io
import json
import os
import queue
import sys
import threading

import pyarrow as pa
import pytest
from pyarrow import parquet

from lingtext.commands.parsing import parse
from lingtext.core.parallel import as_they_come
from lingtext.main import execute

GOOD, BAD = "love it, wonderful :)", "awful and sad :("


@pytest.fixture
def predict(cli, linear):
    def run(*flags):
        status, out, errors = cli("predict", f"--workdir={linear}", *flags)
        assert status == 0, errors
        return [json.loads(line) for line in out.splitlines()]

    return run


def test_kept_columns_have_their_own_types(predict, write, tmp_path):
    rows = [{"id": 7, "tags": ["a"], "text": GOOD}, {"id": None, "tags": None, "text": BAD}]
    table = pa.Table.from_pylist(rows).append_column("day", [[datetime.date(2024, 1, 2), None]])
    parquet.write_table(table.append_column("x", [[float("nan"), 1.5]]), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", write("a.jsonl", "\n".join(map(json.dumps, rows)))):
        found = [list(line.values())[:3] for line in predict(f"--input={path}", "--keep=id,tags")]
        assert found == [[7, ["a"], "positive"], [None, None, "negative"]]
    found = predict(f"--input={tmp_path}/a.parquet", "--keep=day,x")
    assert [(line["day"], line["x"]) for line in found] == [("2024-01-02", None), (None, 1.5)]
    assert predict(f"--input={write('a.json', json.dumps(rows))}", "--keep=text")[1]["text"] == BAD


@pytest.mark.parametrize("flags", [[], ["--keep=id"]])
def test_a_null_text_gets_no_label_and_is_counted(predict, write, caplog, flags):
    path = write("a.jsonl", '{"id": 1, "text": null}\n{"id": 2}\n{"id": 3, "text": ""}\n')
    found = predict(f"--input={path}", *flags)
    assert [(line["label"] is None, len(line["probabilities"])) for line in found] == [(True, 0), (True, 0), (False, 3)]
    assert "null text, which got no label: 2." in caplog.text and "scored like any other: 1." in caplog.text


def test_keep_label_prints_the_whole_rows_that_get_it(predict, write):
    path = write("a.txt", f"{GOOD}\n{BAD}\n")
    assert [line["text"] for line in predict(f"--input={path}", "--keep_label=negative")] == [BAD]


def test_any_input_can_be_written_as_parquet_or_compressed(predict, write, tmp_path):
    path = write("a.txt", f"{GOOD}\n{BAD}\n")
    for name in ("b.parquet", "b.jsonl.gz", "b.csv.zst"):
        predict(f"--input={path}", f"--output={tmp_path / name}")
    assert parquet.read_table(tmp_path / "b.parquet")["predicted_label"].to_pylist() == ["positive", "negative"]
    expected = predict(f"--input={path}")
    assert list(map(json.loads, gzip.decompress((tmp_path / "b.jsonl.gz").read_bytes()).splitlines())) == expected
    assert predict(f"--input={tmp_path}/b.csv.zst") == expected


def test_the_apostrophe_before_a_formula_can_be_turned_off(predict, write, tmp_path):
    for flags, expected in (([], "'=1+1"), (["--noescape_formulas"], "=1+1")):
        predict(f"--input={write('a.txt', '=1+1')}", f"--output={tmp_path}/b.csv", *flags)
        assert list(csv.reader((tmp_path / "b.csv").read_text("utf-8").splitlines()))[1][0] == expected


def test_a_folder_of_documents_gets_a_prediction_for_each_file(predict, cli, linear, write, tmp_path):
    write("docs/b.txt", f"{GOOD}\n\n{GOOD}\n")
    write("docs/a/x.md", BAD)
    write("docs/c.pdf", "%PDF")
    expected = [("a/x.md", "negative"), ("b.txt", "positive"), ("c.pdf", None)]
    assert [(line["file"], line["label"]) for line in predict(f"--input={tmp_path}/docs")] == expected
    predict(f"--input={tmp_path}/docs", f"--output={tmp_path}/a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8-sig").startswith("file,predicted_label,probability\na/x.md,negative,")
    cli("explain", f"--workdir={linear}", f"--input={tmp_path}/docs", f"--output={tmp_path}/why.jsonl")
    lines = map(json.loads, (tmp_path / "why.jsonl").read_text().splitlines())
    assert [(line["file"], line["label"]) for line in lines] == expected


def test_a_pattern_that_the_shell_has_expanded_is_read_whole(predict, write, tmp_path, caplog, monkeypatch):
    paths = [write("it's one.csv", f"text\n{BAD}\n"), write("two [2].csv", f'text\n"{GOOD}"\n')]
    assert [line["label"] for line in predict("--input", *paths, "--top_k", "1")] == ["negative", "positive"]
    predict(f"--input={paths[0]}", paths[1], f"--output={tmp_path}/out")
    assert sorted(path.name for path in tmp_path.glob("out/*.csv")) == [path.name for path in paths]
    assert len(predict(*(f"--input={path}" for path in paths))) == 2
    monkeypatch.chdir(write("predict", "").parent)
    assert parse(["lingtext", "--input", str(paths[0]), "predict"])[1].input == str(paths[0])


def test_an_output_that_cannot_be_written_is_refused_by_its_name(predict, cli, linear, write, tmp_path):
    flags = f"--workdir={linear}", f"--input={write('a.txt', GOOD)}"
    predict(flags[1], f"--output={tmp_path}/{'a' * 251}.csv")
    for verb, name in (("predict", f"{'a' * 252}.csv"), ("explain", f"{'a' * 252}.html")):
        assert cli(verb, *flags, f"--output={tmp_path}/{name}")[::2] == (
            1,
            f"lingtext: {tmp_path}/{name}: File name too long.\n",
        )


def test_each_line_of_standard_input_is_answered_before_the_next_comes(linear, monkeypatch):
    class Answers(io.StringIO):
        def flush(self):
            for line in self.getvalue().splitlines():
                answers.put(json.loads(line)["label"])
            self.truncate(self.seek(0))

    answers, found, (reading, writing) = queue.SimpleQueue(), [], os.pipe()

    def converse():
        with open(writing, "w", buffering=1) as pipe:
            for text in (GOOD, f"__label__positive {BAD}", GOOD):
                pipe.write(f"{text}\n")
                found.append(answers.get(timeout=60))

    monkeypatch.setattr(sys, "stdout", Answers())
    with open(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        (partner := threading.Thread(target=converse)).start()
        assert execute(["lingtext", "predict", f"--workdir={linear}", "--input=-"]) == 0
    partner.join()
    assert found == ["positive", "negative", "positive"]


def test_a_pipes_error_comes_after_the_answers_before_it():
    def rows():
        yield from range(7)
        raise ValueError("bad line")

    found = []
    with pytest.raises(ValueError, match="bad line"):
        found.extend(as_they_come(str, rows()))
    assert "".join(found) == "0123456"

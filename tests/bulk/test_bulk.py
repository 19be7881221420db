import datetime
import decimal
import functools
import gzip
import itertools
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import pyarrow as pa
import pytest
from filelock import FileLock
from pyarrow import parquet

import lingtext
from lingtext import UserError
from lingtext.bulk import ray_workers
from lingtext.bulk.job import Job
from lingtext.bulk.scorer import RowScorer
from lingtext.core.storage import open_bytes
from lingtext.files import decoding, json_records

GOOD, BAD = "love it, wonderful :)", "awful and sad :("


@pytest.fixture(scope="module")
def model(linear):
    return lingtext.load(linear)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 100)
    monkeypatch.setenv("LINGTEXT_THREADS", "3")


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def content(path):
    with open_bytes(path) as file:
        return file.read()


def records(path):
    return [json.loads(line) for line in content(path).splitlines()]


def outputs(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file() and ".lingtext" not in p.parts)


def test_parquet_keeps_its_types_nulls_metadata_and_codec(model, tmp_path):
    table = pa.table(
        {
            "id": pa.array([2**62 + 1, None, 3, 4]),
            "Text": pa.array([GOOD, None, BAD, ""], pa.large_string()),
            "label": pa.array(["a", "b", None, "a"]).dictionary_encode(),
            "when": pa.array([1, None, 3, 4], pa.timestamp("ns", "Europe/Paris")),
            "price": [decimal.Decimal("1.10"), None, None, None],
            "meta": [{"tags": ["x"]}, None, {"tags": None}, {"tags": []}],
        },
        metadata={"origin": "test"},
    )
    (tmp_path / "in/year=2024").mkdir(parents=True)
    parquet.write_table(table, source := tmp_path / "in/year=2024/a.parquet", compression="zstd")
    parquet.write_table(table.slice(0, 0), tmp_path / "in/empty.parquet")
    (tmp_path / "in/_SUCCESS").touch()
    tally = model.predict_files(tmp_path / "in", tmp_path / "out")
    assert (tally.rows, tally.null_texts, tally.empty_texts, tally.bad_files) == (4, 1, 1, [])
    assert outputs(tmp_path / "out") == ["empty.parquet", "year=2024/a.parquet"]
    written = parquet.ParquetFile(tmp_path / "out/year=2024/a.parquet")
    found = written.read()
    assert found.select(table.column_names).to_pylist() == table.to_pylist()
    assert found.select(table.column_names).schema.equals(parquet.read_schema(source), check_metadata=True)
    assert found["predicted_label"].to_pylist() == model.predict([GOOD, None, BAD, ""])
    assert found["probability"].to_pylist()[:2] == [round(model.predict_proba([GOOD]).max(), 6), None]
    assert written.metadata.row_group(0).column(0).compression == "ZSTD"
    assert parquet.read_schema(tmp_path / "out/empty.parquet").names == found.column_names


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.json.gz", "a.ndjson.zst"])
def test_json_lines_keep_their_bytes(model, write, tmp_path, name):
    lines = [f'{{"id":{10**30 + i},  "x": 1.10, "text": "{GOOD} é", "label": null}}' for i in range(6)]
    lines += ['{"text": null}', "{}", '{"TEXT": "awful and sad :( \\ud83d"}', '{"text": 5}', '{"text": "\\udc00"}']
    data = b"\xef\xbb\xbf" + "\r\n".join([*lines[:3], "  ", *lines[3:]]).encode()
    pack = {".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
    write(f"in/{name}", pack.get(Path(name).suffix, bytes)(data))
    assert model.predict_files(tmp_path / "in", tmp_path / "out").null_texts == 2
    found = content(tmp_path / "out" / name).decode().splitlines()
    assert all(after.startswith(before[:-1]) for before, after in zip(lines, found, strict=True))
    assert [json.loads(line)["predicted_label"] for line in found[:9]] == [*["positive"] * 6, None, None, "negative"]
    assert found[7] == '{"predicted_label": null, "probability": null}'


def test_csv_keeps_its_cells_and_its_delimiter(model, write, tmp_path, cli, linear):
    rows = ["id;text;note", f'007;"{BAD};\n""so"" sad";=1+1', "8;;", f"9;@you {GOOD};"]
    write("in/a.csv", "\ufeff" + "\n".join(rows))
    write("in/b.tsv.gz", gzip.compress(f"text\n{GOOD}\n".encode()))
    model.predict_files(tmp_path / "in", tmp_path / "out")
    found = [line.rsplit(";", 2)[:2] for line in (tmp_path / "out/a.csv").read_bytes().decode().split("\r\n")[:-1]]
    labels = ["predicted_label", "negative", *model.predict([""]), "positive"]
    assert found == list(map(list, zip([f"\ufeff{rows[0]}", *rows[1:]], labels, strict=True)))
    assert content(tmp_path / "out/b.tsv.gz").startswith(f"text\tpredicted_label\tprobability\r\n{GOOD}\tpos".encode())
    cli("predict", f"--workdir={linear}", f"--input={tmp_path}/in", f"--output={tmp_path}/safe", "--escape_formulas")
    assert ";'=1+1;" in (tmp_path / "safe/a.csv").read_text("utf-8")


def test_scoring_twice_keeps_the_first_answers_under_other_names(model, write, tmp_path):
    write("0/a.jsonl", as_lines({"text": GOOD, "inner": {"probability": 1}}))
    for turn in range(3):
        model.predict_files(tmp_path / str(turn), tmp_path / str(turn + 1))
    (record,) = records(tmp_path / "3/a.jsonl")
    assert [key for key in record if key.endswith("label")] == [
        f"{p}predicted_label" for p in ("input_", "input_" * 2, "")
    ]


def test_keep_label_filters_and_keep_chooses_columns(model, write, tmp_path):
    rows = [{"id": i, "text": text} for i, text in enumerate([GOOD, BAD, None, "nice", GOOD] * 3)]
    write("in/a.jsonl", as_lines(*rows))
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "in/b.parquet")
    threshold = model.predict_proba([GOOD]).max() - 1e-6
    assert model.predict(["nice"], threshold=threshold) == [None]
    options = {"keep_label": "positive", "threshold": threshold, "keep": ["id"], "top_k": 1}
    tally = model.predict_files(f"{tmp_path}/in/*", tmp_path / "out", **options)
    found = records(tmp_path / "out/a.jsonl")
    assert (tally.rows, tally.written, [row["id"] for row in found]) == (30, 12, [0, 4, 5, 9, 10, 14])
    assert list(found[0]) == ["id", "predicted_label", "probability", "label_1", "probability_1"]
    assert parquet.read_table(tmp_path / "out/b.parquet").to_pylist() == found
    with pytest.raises(UserError, match="labels are negative, neutral, positive"):
        model.predict_files(tmp_path / "in", tmp_path / "other", keep_label="good")


@pytest.mark.parametrize("output", ["out", "a.jsonl", "a.parquet"])
def test_a_threshold_keeps_a_row_whose_likeliest_label_is_another(model, write, tmp_path, output):
    texts = [GOOD, BAD, "nice", "the bus", "not bad"]
    source = write("in/a.jsonl", as_lines(*({"text": text} for text in [*texts, None])))
    chances = dict(zip(texts, model.predict_proba(texts)[:, model.labels.index("negative")], strict=True))
    runner_up = max((text for text in texts if model.predict([text]) != ["negative"]), key=chances.get)
    model.predict_files(source, tmp_path / output, keep_label="negative", threshold=chances[runner_up] * 0.999)
    path = tmp_path / ("out/a.jsonl" if output == "out" else output)
    found = parquet.read_table(path).to_pylist() if output == "a.parquet" else records(path)
    assert [row["text"] for row in found] == [text for text in texts if chances[text] >= chances[runner_up]]
    (row,) = (row for row in found if row["text"] == runner_up)
    assert row.get("predicted_label", row.get("label")) == model.predict([runner_up])[0]
    assert (row["kept_label"], row["kept_probability"]) == ("negative", pytest.approx(chances[runner_up], abs=1e-5))


def test_only_a_threshold_that_is_asked_for_keeps_second_choices(linear, write, tmp_path):
    model, source = lingtext.load(linear), write("a.jsonl", as_lines({"text": GOOD}, {"text": BAD}))
    model.threshold = 1e-30  # as train.precision would have saved it
    for threshold, written in ((None, 1), (0, 1), (1e-29, 2)):
        tally = model.predict_files(source, tmp_path / "b.csv", keep_label="negative", threshold=threshold)
        assert tally.written == written


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["c, a"], ["a", "c"]),
        (["a,b"], ["a,b"]),
        (["a", "b", "a"], ["a", "b"]),
        (["c,Arts, Music,a"], ["Arts, Music", "a", "c"]),
    ],
)
def test_labels_to_keep_may_have_commas_between_and_inside_them(given, kept):
    model = types.SimpleNamespace(labels=["Arts, Music", "a", "a,b", "b", "c"])
    assert RowScorer(model, None, 100, keep_labels=given).keep_labels == kept
    with pytest.raises(UserError, match="keep_label is 'a,Music'"):
        RowScorer(model, None, 100, keep_labels=["a,Music"])


def test_a_rerun_with_another_filter_is_refused_and_one_in_other_words_is_not(model, write, tmp_path, caplog):
    write("in/a.jsonl", as_lines({"text": GOOD}, {"text": BAD}))
    run = functools.partial(model.predict_files, tmp_path / "in", tmp_path / "out")
    run(keep_label="positive,neutral", threshold=0.3)
    run(keep_label=["neutral", "positive"], threshold=0.3)
    assert "1 of 1 files were scored by an earlier run" in caplog.text
    for labels, threshold in (("positive", 0.3), ("positive,neutral", 0.2), ("positive,neutral", None)):
        with pytest.raises(UserError, match="other options"):
            run(keep_label=labels, threshold=threshold)


def test_one_parquet_file_gets_the_columns_of_every_input(model, write, tmp_path, caplog):
    early = [{"text": GOOD, "n": None, "mixed": 1, "meta": {}}] * 4
    write("in/a.jsonl", as_lines(*early, {"text": BAD, "n": 1, "mixed": "x", "meta": {"a": 1}}))
    parquet.write_table(
        pa.table({"text": [GOOD], "n": [2.5], "day": [datetime.date(2024, 1, 2)]}), tmp_path / "in/b.parquet"
    )
    model.predict_files(tmp_path / "in", tmp_path / "all.parquet")
    found = parquet.read_table(tmp_path / "all.parquet").to_pydict()
    assert list(found) == ["text", "n", "mixed", "meta", "day", "predicted_label", "probability"]
    assert (found["n"][3:], found["mixed"][3:]) == ([None, 1, 2.5], ["1", "x", None])
    assert (found["meta"][4], found["day"][4:]) == ({"a": 1}, [None, datetime.date(2024, 1, 2)])
    assert found["predicted_label"] == model.predict(found["text"])
    assert "column 'mixed'" in caplog.text and sorted(os.listdir(tmp_path)) == [".lingtext", "all.parquet", "in"]


def test_columns_of_one_name_all_reach_a_parquet_file(model, write, tmp_path):
    model.predict_files(write("a.csv", "n,n,n.1,text\n1,2,3,nice\n"), tmp_path / "a.parquet")
    (row,) = parquet.read_table(tmp_path / "a.parquet").to_pylist()
    assert list(row.items())[:3] == [("n", "1"), ("n.2", "2"), ("n.1", "3")]


def test_bad_rows_and_files_are_named_and_the_rest_is_scored(cli, linear, write, tmp_path, caplog):
    good = f'{{"text": "{GOOD} é"}}\n'.encode()
    faulty = [
        b'{"text": "cut\n',
        b"[1]\n",
        b'{"text": "\xe9"}\n',
        good[:-2] + good,
        as_lines({"text": "a" * 51}).encode(),
    ]
    write("in/a.jsonl", good + b"".join(faulty) + good + b'{"text": "' + b"a" * 10_500_000 + b'"}\n' + good)
    write("in/b.csv", f'id,text\n1,"{GOOD}"\n2,one,too many\n3,{BAD}\n')
    write("in/c.parquet", "PAR1 and no more")
    write("in/d.jsonl.gz", gzip.compress(good * 50)[:-9])
    write("in/e.jsonl", as_lines({"body": GOOD}))
    write("in/f.json", json.dumps({"text": {"0": GOOD, "1": BAD}}))
    command = "predict", f"--workdir={linear}", f"--input={tmp_path}/in", f"--output={tmp_path}/out"
    for _ in range(2):  # the second run scores nothing again, and still tells of every fault
        caplog.clear()
        status, _, errors = cli(*command, "--config.limits.text_characters=50")
        assert status == 1 and "Bad rows: 7. Bad files: 4." in errors
        places = [
            *(f"a.jsonl, line {n}" for n in (2, 3, 4, 5, 6, 8)),
            "b.csv, line 3",
            "c.parquet",
            "d.jsonl.gz",
            "e.jsonl",
            "f.json",
        ]
        assert [place for place in places if f"{tmp_path}/in/{place}" not in caplog.text + errors] == []
    assert outputs(tmp_path / "out") == ["a.jsonl", "b.csv"]
    assert [row["predicted_label"] for row in records(tmp_path / "out/a.jsonl")] == [
        "positive",
        None,
        "positive",
        "positive",
    ]
    assert [line[0] for line in (tmp_path / "out/b.csv").read_text().splitlines()] == ["i", "1", "3"]


def test_a_higher_limit_scores_again_the_files_that_had_bad_rows(linear, write, tmp_path):
    model, source = lingtext.load(linear), write("in/a.jsonl", as_lines({"text": GOOD}))
    for limit, bad_rows in ((5, 1), (50, 0)):
        model.config.limits.text_characters = limit
        assert model.predict_files(source, tmp_path / "out").bad_rows == bad_rows


def test_only_new_and_changed_files_are_scored_again(model, write, tmp_path):
    for name in "ab":
        write(f"in/{name}.jsonl", as_lines({"text": GOOD}))
    out = tmp_path / "in/out"  # an output among the inputs is not taken for one
    model.predict_files(tmp_path / "in", out)
    before = (out / "a.jsonl").stat().st_mtime_ns
    for name in "bc":
        write(f"in/{name}.jsonl", as_lines({"text": BAD}))
    assert model.predict_files(tmp_path / "in", out).rows == 3
    assert (out / "a.jsonl").stat().st_mtime_ns == before
    assert [records(out / name)[0]["predicted_label"] for name in outputs(out)] == ["positive", "negative", "negative"]


def test_no_file_of_the_user_or_of_another_job_is_replaced(model, linear, write, tmp_path):
    source, out = write("in/a.jsonl", as_lines({"text": GOOD})).parent, tmp_path / "out"
    model.predict_files(source, out)
    before = (out / "a.jsonl").read_bytes()
    refusals = {
        "would overwrite": lambda: model.predict_files(source, source),
        "not written by lingtext": lambda: model.predict_files(source, write("mine/a.jsonl", "mine").parent),
        "other options": lambda: model.predict_files(source, out, threshold=0.5),
        "another model": lambda: lingtext.load(linear, head=({"stack", "mlp"} - {model.head}).pop()).predict_files(
            source, out
        ),
        "was scored from": lambda: model.predict_files(write("else/a.jsonl", as_lines({"text": "hm"})), out),
        "has no Parquet": lambda: model.predict_files(write("texts/a.txt", GOOD).parent, out),
        "--gpus needs --ray": lambda: model.predict_files(source, out, gpus=1),
        "is not a folder": lambda: model.predict_files(source, write("notes", "mine")),
        "For a pipe": lambda: model.predict_files("-", out),
    }
    for message, refused in refusals.items():
        with pytest.raises(UserError, match=message):
            refused()
    with FileLock(out / ".lingtext/lock"), pytest.raises(UserError, match="Another lingtext process"):
        model.predict_files(source, out)
    assert ((out / "a.jsonl").read_bytes(), (tmp_path / "mine/a.jsonl").read_text()) == (before, "mine")


def test_reading_stays_a_few_blocks_ahead_of_writing(model, write, tmp_path, monkeypatch):
    write("in/a.jsonl", as_lines(*[{"text": GOOD * 5}] * 40))
    read, counts, ahead = json_records.whole_lines, [0], []

    def counted(*arguments):
        for lines in read(*arguments):
            counts[0] += 1
            yield lines

    monkeypatch.setattr(json_records, "whole_lines", counted)
    monkeypatch.setattr("lingtext.bulk.running.advance", lambda bar, rows: ahead.append(counts[0] - len(ahead)))
    model.predict_files(tmp_path / "in", tmp_path / "out")
    assert len(ahead) == 40 and max(ahead) == 7


def test_a_file_on_which_three_workers_have_died_is_given_up(model, corpus, tmp_path, monkeypatch):
    def on_ray(job, tasks, attempts, *_):
        """Stands in for a cluster on which as many workers die on each file as its name says."""
        attempts.mkdir()
        for task in tasks:
            for _ in range(int(task.part.path.stem)):
                with monkeypatch.context() as patch, pytest.raises(SystemExit):
                    patch.setattr(Job, "run", lambda *_: sys.exit())
                    ray_workers.attempt(job, task, attempts / task.target.name)
            yield task, ray_workers.attempt(job, task, attempts / task.target.name)

    monkeypatch.setattr("lingtext.bulk.running.on_ray", on_ray)
    tally = model.predict_files(corpus, tmp_path / "out", ray="auto")
    assert tally.rows == 36 and tally.bad_files[0].startswith(f"{corpus}/3.jsonl: 3 workers died")


# Kills its own process, once, at the last block of the file 2.jsonl, whose draft is then half written.
KILLER = """
import os, signal
from lingtext.bulk.scorer import RowScorer
from lingtext.files import decoding

decoding._BLOCK_BYTES, score = 100, RowScorer.__call__

def score_or_die(scorer, parse):
    if parse().place(0).endswith("2.jsonl, line 10") and not os.path.exists(os.environ["KILLED"]):
        open(os.environ["KILLED"], "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return score(scorer, parse)

RowScorer.__call__ = score_or_die
"""


# Records which cards each process that scores a block can see.
WITNESS = """
def score_and_record(scorer, parse):
    with open(os.environ["KILLED"] + ".cards", "a") as file:
        print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=file)
    return score_or_die(scorer, parse)

RowScorer.__call__ = score_and_record
"""


@pytest.fixture
def corpus(write, tmp_path):
    for file in range(4):
        write(f"in/{file}.jsonl", as_lines(*({"id": 12 * file + i, "text": (GOOD, BAD)[i % 2]} for i in range(12))))
    return tmp_path / "in"


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_a_killed_job_resumes_with_every_row_once(cli, linear, corpus, tmp_path, output, caplog):
    command = ["predict", f"--workdir={linear}", f"--input={corpus}", f"--output={tmp_path / output}"]
    program = [sys.executable, "-c", f"{KILLER}\nfrom lingtext.main import main; main()", *command]
    environment = os.environ | {"KILLED": str(tmp_path / "killed"), "LINGTEXT_THREADS": "1"}
    assert subprocess.run(program, env=environment).returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*.part")) and not (tmp_path / "out.parquet").exists()
    assert output != "out" or outputs(tmp_path / "out") == ["0.jsonl", "1.jsonl"]
    assert cli(*command)[0] == 0 and "2 of 4 files were scored by an earlier run" in caplog.text
    if output == "out":
        rows = [row for name in outputs(tmp_path / "out") for row in records(tmp_path / "out" / name)]
    else:
        rows = parquet.read_table(tmp_path / output).to_pylist()
    assert [(row["id"], row["predicted_label"]) for row in rows] == list(enumerate(["positive", "negative"] * 24))
    assert not list(tmp_path.rglob("*.part*"))


@pytest.mark.slow
def test_ray_gives_the_same_files_although_a_worker_is_killed(model, linear, corpus, write, tmp_path, request):
    pytest.importorskip("ray.data")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Without this file, Ray's head asks the clouds' metadata addresses where it runs, even with reports off.
    write("ray_bootstrap_config.yaml", "provider: {type: local}\n")
    write("killer.py", f"{KILLER}\ndef install(): pass\n{WITNESS}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "KILLED": str(tmp_path / "killed"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(lingtext.__file__).parents[1])]),
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{port}",
        "http_proxy": f"http://127.0.0.1:{port}",  # so that no other look-up could leave the machine
        "no_proxy": "127.0.0.1,localhost",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps it on loopback
    }
    sockets = Path(tempfile.mkdtemp())  # their paths must be shorter than pytest's
    request.addfinalizer(lambda: shutil.rmtree(sockets, ignore_errors=True))
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
    start += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=1"]
    start += ["--num-gpus=1", "--object-store-memory=100000000", f"--temp-dir={sockets}"]
    # Unpickling the model imports the killer in each worker, since the model has been given one of its functions.
    code = "import killer, sys, lingtext; model = lingtext.load(sys.argv[1]); model.hook = killer.install;"
    code += "assert model.predict_files(*sys.argv[2:4], ray=sys.argv[4]).rows == 48;"
    code += "assert model.predict_files('in/0.jsonl', 'one.csv', ray=sys.argv[4], gpus=0.5).rows == 12"
    with subprocess.Popen(start, env=environment) as head:
        try:
            deadline = time.monotonic() + 120
            while not list(sockets.glob("session_latest/sockets/raylet")) and time.monotonic() < deadline:
                time.sleep(0.1)
            command = [sys.executable, "-c", code, linear, "in", "out", f"127.0.0.1:{port}"]
            subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=300)
        finally:
            head.terminate()
    assert (tmp_path / "killed").exists() and not list(tmp_path.rglob("*.part"))
    # The cluster only declares a card. The workers of the first job see none, and that of the second sees its own.
    assert [cards for cards, _ in itertools.groupby((tmp_path / "killed.cards").read_text().split())] == ["''", "'0'"]
    model.predict_files(corpus, tmp_path / "local")
    assert outputs(tmp_path / "out") == outputs(tmp_path / "local")
    assert all(content(tmp_path / "out" / n) == content(tmp_path / "local" / n) for n in outputs(tmp_path / "out"))

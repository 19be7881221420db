"""A file means the same whichever format it is in, and whichever format its predictions are written in."""

import datetime
import gzip
import itertools
import json

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

import lingtext
from lingtext.data.sources import Source

GOOD, BAD = "love it, wonderful :)", "awful and sad :("
OUTPUTS = ["x.csv", "x.tsv.gz", "x.xlsx", "x.parquet", "x.jsonl.zst"]


@pytest.fixture(scope="module")
def model(linear):
    return lingtext.load(linear)


def read_back(path):
    """Returns each row's id and label."""
    label = "label" if path.name.startswith("x.jsonl") else "predicted_label"
    return list(Source(str(path), ["id"], label).rows())


FAULTY = {
    "a.csv": f'id,text\n1,"{GOOD}"\n2,\n3,one,too many\n4,{BAD}\n5,{"a" * 51}\n',
    "a.jsonl": "\n".join(
        [
            *(json.dumps({"id": 1, "text": GOOD}), '{"id": 2, "text": ""}', '{"id": 3, "te'),
            *(json.dumps({"id": 4, "text": BAD}), json.dumps({"id": 5, "text": "a" * 51})),
        ]
    ),
}


@pytest.mark.parametrize(("name", "output"), list(itertools.product(FAULTY, [*OUTPUTS, "folder"])))
def test_an_empty_cell_a_bad_row_and_a_long_text_mean_the_same_in_every_output(
    model, cli, linear, write, tmp_path, caplog, name, output
):
    flags = f"--workdir={linear}", f"--input={write(name, FAULTY[name])}", "--config.limits.text_characters=50"
    status, _, errors = cli("predict", *flags, "--keep=id", f"--output={tmp_path / output}")
    assert status == 1 and "Bad rows: 2." in errors and f"{name}, line {3 + (name == 'a.csv')}" in caplog.text
    assert "scored like any other: 1." in caplog.text and "null text" not in caplog.text
    found = read_back(tmp_path / output / name if output == "folder" else tmp_path / output)
    assert found == [("1", "positive"), ("2", model.predict([""])[0]), ("4", "negative"), ("5", "")]


def test_answers_without_columns_stay_in_step_with_their_rows(model, cli, linear, write, tmp_path):
    flags = f"--workdir={linear}", f"--input={write('in/a.csv', FAULTY['a.csv']).parent}"
    printed = cli("predict", *flags)[1]
    assert [json.loads(line)["label"] for line in printed.splitlines()][2:4] == [None, "negative"]
    cli("predict", *flags, f"--output={tmp_path}/x.jsonl")
    assert (tmp_path / "x.jsonl").read_text() == printed
    write("in/0.csv.gz", gzip.compress(b"text\ntea\n")[:-9])
    for output in ([], [f"--output={tmp_path}/y.jsonl"]):
        status, printed, errors = cli("predict", *flags, *output)
        assert (status, printed) == (1, "") and "0.csv.gz is a damaged" in errors
    assert not (tmp_path / "y.jsonl").exists()


@pytest.mark.parametrize("output", OUTPUTS)
def test_files_of_every_format_go_into_one_output(model, tmp_path, output):
    (folder := tmp_path / "in").mkdir()
    savers = {
        "a.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-16"),
        "b.json": lambda frame, path: frame.to_json(path),
        "c.jsonl": lambda frame, path: frame.assign(more=1).to_json(path, orient="records", lines=True),
        "d.parquet": lambda frame, path: frame.to_parquet(path),
        "e.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    }
    for name, save in savers.items():
        save(pd.DataFrame({"id": [f"{name}1", f"{name}2"], "text": [GOOD, BAD]}), folder / name)
    tally = model.predict_files(folder, tmp_path / output, keep_label=["positive", "negative"])
    assert (tally.rows, tally.bad_files) == (10, [])
    labels = {1: "positive", 2: "negative"}
    assert read_back(tmp_path / output) == [(f"{name}{n}", label) for name in savers for n, label in labels.items()]


@pytest.mark.parametrize("output", ["out", "a.parquet"])
def test_sparks_times_are_unchanged_and_spark_will_see_the_new_columns(model, tmp_path, output):
    times = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime.datetime(1, 1, 1), None]
    table = pa.table({"text": [GOOD] * 3, "until": times, "spans": [[{"end": time}] for time in times]})
    (tmp_path / "in").mkdir()
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with parquet.ParquetWriter(tmp_path / "in/a.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": "{}", "owner": "me"})
    model.predict_files(tmp_path / "in", tmp_path / output)
    found = parquet.ParquetFile(tmp_path / ("out/a.parquet" if output == "out" else output))
    instants = [time and time.replace(tzinfo=datetime.UTC) for time in times]
    assert found.read()["until"].to_pylist() == instants == [row[0]["end"] for row in found.read()["spans"].to_pylist()]
    assert "isAdjustedToUTC=true, timeUnit=microseconds" in str(found.schema.column(1).logical_type)
    assert set(found.metadata.metadata) == {b"ARROW:schema", b"owner"}


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_the_columns_in_folders_names_are_kept(model, tmp_path, form):
    rows = [
        {"id": f"r{i}", "text": GOOD, "year": year, "shop": shop}
        for i, (year, shop) in enumerate([(2023, "a/b c"), (2024, None), (None, "web")])
    ]
    source = tmp_path / "run=1/in"  # a folder above the data set is none of its partitions
    options = {"partitioning": ["year", "shop"], "partitioning_flavor": "hive"}
    dataset.write_dataset(pa.Table.from_pylist(rows), source, format=form, **options)
    for name in (source, f"{source}/*/*/*"):
        model.predict_files(name, tmp_path / "all.parquet")
        assert parquet.read_table(tmp_path / "all.parquet").drop(["predicted_label", "probability"]).to_pylist() == rows
    model.predict_files(source, tmp_path / "out")
    mirrored = dataset.dataset(tmp_path / "out", format=form, partitioning="hive").to_table().sort_by("id")
    assert mirrored.select(list(rows[0])).to_pylist() == rows
    assert dataset.dataset(tmp_path / "out", format=form).schema.names[:3] == ["id", "text", "predicted_label"]


@pytest.mark.parametrize("output", ["out", "a.parquet", "a.csv", "a.jsonl"])
def test_keep_label_filters_columns_of_any_type(model, tmp_path, output):
    texts = [GOOD, BAD, GOOD, GOOD, None, BAD]
    columns = {
        "text": pa.array(texts, pa.string_view()),
        "raw": pa.array([text and text.encode() for text in texts], pa.binary_view()),
        "nested": pa.array([[text] for text in texts], pa.list_(pa.string_view())),
        "map": pa.array([[("k", i)] for i in range(6)], pa.map_(pa.string(), pa.int8())),
        "pair": pa.array([[i, i] for i in range(6)], pa.list_(pa.float32(), 2)),
        "key": pa.array([bytes([65 + i] * 16) for i in range(6)], pa.uuid()),
        "kind": pa.array(texts).dictionary_encode(),
    }
    (tmp_path / "in").mkdir()
    parquet.write_table(pa.table(columns), source := tmp_path / "in/a.parquet")
    tally = model.predict_files(source, tmp_path / output, keep_label="positive")
    assert (tally.written, tally.bad_files) == (3, [])
    path = tmp_path / ("out/a.parquet" if output == "out" else output)
    assert list(Source(str(path)).texts()) == [GOOD] * 3
    if path.suffix == ".parquet":
        before, after = parquet.read_table(source), parquet.read_table(path).select(list(columns))
        assert after.schema == before.schema and after.to_pylist() == [before.to_pylist()[i] for i in (0, 2, 3)]


def test_a_key_to_keep_may_be_rare_but_not_absent(model, write, tmp_path):
    source = write("a.jsonl", '{"text": "tea"}\n' * 99 + '{"text": "pie", "rare": 1}\n')
    model.predict_files(source, tmp_path / "x.parquet", keep="rare")
    assert parquet.read_table(tmp_path / "x.parquet")["rare"].to_pylist() == [None] * 99 + [1]
    assert "no column named 'absent'" in model.predict_files(source, tmp_path / "y.parquet", keep="absent").bad_files[0]

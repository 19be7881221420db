"""After any runs, kills, renames and damage, each row stands once in the output, or the run says what is wrong."""

import contextlib
import datetime
import decimal
import gzip
import itertools
import json
import os
import random
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import lingtext
from lingtext import UserError
from lingtext.files import outputs

FORMATS = (".parquet", ".jsonl", ".jsonl.gz", ".csv")


@pytest.fixture(scope="module")
def model(linear):
    return lingtext.load(linear)


def save(path, ids):
    rows = [{"id": f"{i:05}", "text": f"post {i}"} for i in ids]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        typed = {"price": decimal.Decimal("1.10"), "day": datetime.date(2024, 1, 2), "tags": ["a"]}
        parquet.write_table(pa.Table.from_pylist([row | typed for row in rows]), path)
    elif path.suffix == ".csv":
        csv.write_csv(pa.Table.from_pylist(rows), path)
    else:
        lines = "".join(json.dumps(row | {"big": 2**62 + 1, "ok": True}) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)
    os.utime(path, (0, 0))  # as in an archive, where files of one size also have one time


def load(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    if path.suffix == ".csv":
        return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types={"id": pa.string()})).to_pylist()
    return list(map(json.loads, (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).splitlines()))


def files_in(place):
    paths = [place] if place.is_file() else sorted(place.rglob("*"))
    return [path for path in paths if path.is_file() and ".lingtext" not in path.parts]


def rows_in(place):
    """Returns the rows in order of id, each as text that shows its cells' types, without nulls and predictions."""
    rows, ours = [row for path in files_in(place) for row in load(path)], ("predicted_label", "probability")
    return sorted(repr([(k, v) for k, v in sorted(row.items()) if v is not None and k not in ours]) for row in rows)


def run_until_killed(model, source, output, moment, monkeypatch):
    """Copies the output as it is just before or after a file is renamed, and puts that back: all that a kill leaves."""
    replace, moments, frozen = Path.replace, itertools.count(), output.parent.with_name("frozen")

    def tick():
        if next(moments) == moment:
            shutil.copytree(output.parent, frozen)

    with monkeypatch.context() as patch, contextlib.suppress(UserError):
        patch.setattr(Path, "replace", lambda *paths: (tick(), replace(*paths), tick())[1])
        model.predict_files(source, output)
    if frozen.exists():
        shutil.rmtree(output.parent)
        frozen.rename(output.parent)


def damage(path, chance):
    content = bytearray(path.read_bytes())
    status, kind = path.stat(), chance.choice(["empty", "cut", "flip", "delete", "rename", "receipt"])
    if kind == "delete":
        path.unlink()
    elif kind == "rename":
        path.rename(path.with_name(f"copy of {path.name}"))
    elif kind == "receipt":
        shutil.rmtree(path.parent / outputs.HIDDEN, ignore_errors=True)
    elif content:
        content[chance.randrange(len(content))] ^= kind == "flip"
        path.write_bytes(content[: {"empty": 0, "cut": len(content) // 2, "flip": None}[kind]])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_ROUNDS", 12))))
def test_each_row_stands_once_or_the_run_says_what_is_wrong(model, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("LINGTEXT_THREADS", "1")  # so that a seed always kills at the same moment
    chance, ids, names = random.Random(seed), itertools.count(), itertools.count()
    source, output = tmp_path / "in", tmp_path / "place" / ("out" if seed % 3 else "out.parquet")
    output.parent.mkdir()

    def new_name(suffix):
        (folder := source / chance.choice(["", "deep"])).mkdir(parents=True, exist_ok=True)
        return folder / f"{next(names)}{suffix}"

    for suffix in FORMATS:
        save(new_name(suffix), itertools.islice(ids, 3))
    for _ in range(6):
        for step in chance.choices(["add", "change", "rename", "swap", "remove", "damage", "kill"], k=2):
            path = chance.choice(inputs := files_in(source))
            if step in ("add", "change"):
                save(path if step == "change" else new_name(chance.choice(FORMATS)), itertools.islice(ids, 3))
            elif step == "rename":
                path.rename(new_name("".join(path.suffixes)))
            elif step == "swap":  # one input takes the place of another
                path.rename(chance.choice([other for other in inputs if other.suffixes == path.suffixes]))
            elif step == "remove" and len(inputs) > 1:
                path.unlink()
            elif step == "damage" and files_in(output):
                damage(chance.choice(files_in(output)), chance)
            elif step == "kill":
                run_until_killed(model, source, output, chance.randrange(8), monkeypatch)
        # Doing what each message says must lead to the right output.
        for _ in range(len(files_in(output)) + 1):
            try:
                named = model.predict_files(source, output).other_files
            except UserError as refusal:
                named = [re.fullmatch(r"(.+?) (exists|has changed).* Delete it.*", str(refusal))[1]]
            if not named:
                break
            list(map(os.unlink, named))
        assert rows_in(output) == rows_in(source)


@pytest.mark.parametrize("moment", range(6))
def test_a_kill_at_any_moment_needs_nothing_but_the_same_command(model, tmp_path, monkeypatch, moment):
    source, output = tmp_path / "in", tmp_path / "place" / ("out" if moment < 4 else "out.parquet")
    save(source / "a.csv", [1, 2])
    model.predict_files(source, output)
    save(source / "a.csv", [3, 4])
    run_until_killed(model, source, output, moment, monkeypatch)
    assert model.predict_files(source, output).other_files == [] and rows_in(output) == rows_in(source)


def test_a_renamed_input_and_an_emptied_output_need_nothing_but_the_same_command(model, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    save(source / "a.jsonl", [1]), save(source / "b.parquet", [2])
    model.predict_files(source, output)
    (source / "a.jsonl").rename(source / "c.jsonl")
    (output / "b.parquet").write_bytes(b"")
    assert model.predict_files(source, output).other_files == [] and rows_in(output) == rows_in(source)


def test_the_output_of_a_removed_input_is_named_and_kept(model, tmp_path, caplog):
    source, output = tmp_path / "in", tmp_path / "out"
    save(source / "a.csv", [1]), save(source / "b.csv", [2])
    for name in ("a.csv", "b.csv"):  # a folder may also be filled by several commands
        assert model.predict_files(source / name, output).other_files == []
    (source / "a.csv").unlink()
    assert model.predict_files(source, output).other_files == [str(output / "a.csv")]
    assert "a.csv, that came from none of the input files" in caplog.text and len(rows_in(output)) == 2


def test_an_output_folder_that_holds_input_files_is_refused(model, tmp_path):
    save(tmp_path / "in/a.csv", [1]), save(tmp_path / "in/old/b.csv", [2])
    with pytest.raises(UserError, match="holds the input file .*in/old/b.csv"):
        model.predict_files(tmp_path / "in", tmp_path / "in/old")
    assert model.predict_files(tmp_path / "in/old", tmp_path / "in").rows == 1  # the other way round hides nothing

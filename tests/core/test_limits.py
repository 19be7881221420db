import gzip
import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.settings import Task
from lingtext.data.sources import Source
from lingtext.evaluation.scored import ScoredSplit
from lingtext.files import rows as shards
from lingtext.heads.blend import fit_blend
from lingtext.workflow.run import prepare

LONG = "word " * 400_001


@pytest.mark.parametrize("verb", ["train", "predict", "eval", "explain", "tokenize"])
def test_a_text_past_the_limit_is_refused_by_its_row(cli, linear, write, tmp_path, verb):
    path = write("rows.csv", f"text,label\nfine,positive\n{LONG},negative\n")
    flags = {"train": [f"--train={path}", f"--workdir={tmp_path}/run"], "tokenize": [f"--input={path}"]}
    status, _, errors = cli(verb, *flags.get(verb, [f"--input={path}", f"--workdir={linear}"]))
    assert status == 1 and "line 3: a text has 2,000,005 characters" in errors and "limits.text_characters" in errors


def test_the_limit_on_a_text_can_be_raised_for_a_trained_model(cli, linear, write):
    flags = ["predict", f"--workdir={linear}", f"--input={write('long.txt', LONG)}"]
    status, output, _ = cli(*flags, "--config.limits.text_characters=3000000")
    model = lingtext.load(linear)
    with pytest.raises(UserError, match="limits.text_characters"):
        model.predict([LONG])
    model.config.limits.text_characters = 3_000_000
    assert (status, [json.loads(output)["label"]]) == (0, model.predict([LONG]))
    assert "does not take --config.seed" in cli(*flags, "--config.seed=1")[2]


def test_the_limit_counts_characters_and_not_bytes(write):
    assert len(list(Source(str(write("rows.txt", "é" * 10)), label="", longest=10).rows())) == 1


def test_long_texts_make_short_shards(monkeypatch):
    monkeypatch.setattr(shards, "_MOST_TEXT", 100_000)
    rows = [(f"{i:1000}", "") for i in range(1000)]
    tables = [pa.table({"text": [text for text, _ in some]}) for some in shards.in_shards(rows, 10)]
    by_rows, by_tables = list(shards.in_shards(rows, 20_000)), list(shards.resized(tables, 20_000))
    assert max(map(len, by_rows + by_tables)) <= 128
    assert sum(by_rows, []) == rows and pa.concat_tables(by_tables) == pa.concat_tables(tables)


@pytest.mark.parametrize("count", [1, 2, 3, 99, 250, 1000])
def test_even_shards_keep_every_text_and_only_long_ones_shorten_them(count, monkeypatch):
    monkeypatch.setattr(shards, "_MOST_TEXT", 1000)
    texts = ["x" * 2000, *map(str, range(1, count))]
    found = list(shards.even_shards(texts, 100))
    assert sum(found, []) == texts and found[0] == texts[:1]
    assert max(map(len, found)) <= 150 and len(found) <= 8 + count // 100


@pytest.mark.parametrize(("cores", "sizes"), [(1, [110]), (2, [55, 55]), (8, [55, 55])])
def test_one_shard_of_texts_is_halved_only_for_a_second_core(cores, sizes, monkeypatch):
    monkeypatch.setattr(shards, "cores", lambda: cores)
    assert list(map(len, shards.even_shards(["a"] * 110, 100))) == sizes


def test_ids_as_labels_are_refused_before_the_file_is_read_to_its_end(write):
    rows = "".join(f"some text,{i}\n" for i in range(400_000))
    with pytest.raises(UserError, match="Is --label an id.*limits.classes"):
        prepare(configs.load("fast", {"data.train": str(write("rows.csv", f"text,label\n{rows}a,bad,row\n"))}))


@pytest.mark.slow
def test_scores_of_many_classes_do_not_grow_with_their_square():
    gold, labels = np.arange(600), list(map(str, range(600)))
    scores = ScoredSplit(Task.CLASSIFICATION, "", labels, gold, np.eye(600)[gold // 2 * 2]).summary()
    assert "confusion" not in scores and scores["accuracy"] == 0.5
    np.testing.assert_allclose(scores["intervals"]["accuracy"], [0.46, 0.54], atol=0.01)


def test_blending_many_classes_does_not_take_their_square():
    classes, labels = 4000, np.arange(30)
    outputs = np.random.default_rng(0).normal(size=(30, 2, classes)).astype(np.float32)
    outputs[labels, 1, labels] += 5
    tracemalloc.start()
    blend = fit_blend(outputs, labels, np.ones(30), Task.CLASSIFICATION)
    logits = sum(blend.part(member, outputs[:, member], np.arange(classes)) for member in (0, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < classes**2 and blend.trust[1] > 5 * blend.trust[0]
    assert (logits.argmax(axis=1) == labels).mean() > 0.7


def bomb(path):
    """About 130 MB, in well under 1."""
    line = b"a" * 999 + b"\n"
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(line * 1000) * 130)
    elif path.suffix == ".xlsx":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/sharedStrings.xml", line * 130_000)
    else:
        parquet.write_table(
            pa.table({"text": pa.DictionaryArray.from_arrays([0] * 1300, ["a" * 100_000])}), path, store_schema=False
        )
    return Source(str(path), label="")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.txt.gz", "rows.parquet.gz", "rows.xlsx", "rows.parquet"])
def test_a_file_that_unpacks_too_far_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=rf"{name} unpacks to over 250 times.*\$LINGTEXT_MAX_EXPANSION"):
        list(bomb(tmp_path / name).tables())


@pytest.mark.slow
def test_the_limit_on_unpacking_can_be_raised(tmp_path, monkeypatch):
    source = bomb(tmp_path / "rows.txt.gz")
    with pytest.raises(UserError, match="unpacks"):
        source.digest()
    monkeypatch.setenv("LINGTEXT_MAX_EXPANSION", "1000")
    assert sum(map(len, source.tables())) == 130_000

"""Exporting a model, and predicting with it."""

import csv
import json
import shutil
import threading

import numpy as np
import openpyxl
import pytest
from processes import in_a_process

import lingtext
from lingtext.data import tool_files
from lingtext.data.sources import Source
from lingtext.inference.other_runtimes import character_tables
from lingtext.text.needs import Need
from lingtext.training.bundle import Bundle
from lingtext.workflow.run import train_and_evaluate

TEXTS = ["love it, wonderful :)", "", "awful and sad :(", "the bus is at nine"]


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_an_export_is_small_self_contained_and_predicts_the_same(small, write, cli, tmp_path, monkeypatch):
    lexicon, tags = write("own/mine.tsv", "love\t3\nawful\t-2\n"), write("own/tags.conll", "love\tV\nit\tO\n")
    settings = {
        "features.word_sentiment.lexicons": [str(lexicon), "vader"],
        "features.sentence_sentiment.tagger": str(tags),
    }
    settings |= {"features.language_model": {"of": f"tags:{tags}", "order": 2}, "data.train_rows": 100}
    settings |= {"vectors.source": str(write("own/vectors.txt", "love" + " 1" * 8))}
    train_and_evaluate(small(settings), tmp_path / "run")
    expected = lingtext.load(tmp_path / "run").predict_proba(TEXTS)
    assert cli("export", f"--workdir={tmp_path}/run", f"--output={tmp_path}/model")[0] == 0
    for name in ("run", "own"):
        shutil.rmtree(tmp_path / name)
    moved = (tmp_path / "model").rename(tmp_path / "moved")

    assert {path.name for path in files(moved)} == {"model.json", "weights.safetensors", "TERMS.txt"}
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in files(moved))
    assert sum(path.stat().st_size for path in files(moved)) < 1e6
    assert "lexicon vader: VADER, by Hutto" in (moved / "TERMS.txt").read_text()
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / "empty"))
    done = in_a_process(
        "predict", f"--workdir={moved}", "--input=-", without=("tensorflow", "orbax"), stdin="\n".join(TEXTS)
    )
    found = [list(json.loads(line)["probabilities"].values()) for line in done.stdout.splitlines()]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_lexicon_that_forbids_redistribution_is_warned_of(trained, tmp_path, monkeypatch, caplog):
    restricted = tool_files.terms_of(Need("lexicon:hashtag"))
    monkeypatch.setattr("lingtext.inference.exporting.terms_of", lambda need: restricted * need.startswith("lexicon"))
    lingtext.load(trained).save(tmp_path / "model")
    assert "embeds vader, which may not be redistributed" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("head", ["stack", "mlp"])
def test_pruning_and_quantising_shrink_a_model_and_print_their_cost(linear, head, cli, tmp_path):
    flags = ["export", f"--workdir={linear}", f"--head={head}"]
    sizes, expected = [], lingtext.load(linear, head=head).predict_proba(TEXTS)
    tables = sum(each.nbytes for each in character_tables()["classes"].values())  # the same in every export
    for options in ([], ["--quantize"], ["--quantize", "--prune=0.7"]):
        out = cli(*flags, *options, f"--output={tmp_path}/model")[1]
        sizes.append(sum(path.stat().st_size for path in files(tmp_path / "model")) - tables)
        if len(options) < 2:
            np.testing.assert_allclose(
                lingtext.load(tmp_path / "model").predict_proba(TEXTS), expected, atol=0.02 * len(options)
            )
    assert sizes[0] > sizes[1] > 2.5 * sizes[2]
    accuracy = lingtext.load(tmp_path / "model").evaluate(Source("demo:test").examples())["accuracy"]
    assert accuracy > 0.65
    assert f"before, {100 * accuracy:.2f} as exported" in out


def test_an_export_overwrites_nothing_else(linear, cli, write, tmp_path):
    write("notes.txt", "mine")
    assert "holds other files" in cli("export", f"--workdir={linear}", f"--output={tmp_path}")[2]
    assert "would overwrite" in cli("export", f"--workdir={linear}", f"--output={linear}")[2]


def test_top_k_threshold_and_kept_columns(linear, cli, write):
    path = write("new.csv", "label;Text\nold;love it, wonderful :)\nother;zzz\n")
    out = cli("predict", f"--workdir={linear}", f"--input={path}", "--top_k=2", "--threshold=0.9", "--keep=label")[1]
    sure, unsure = map(json.loads, out.splitlines())
    assert (sure["input_label"], sure["label"], unsure["label"]) == ("old", "positive", None)
    assert list(sure["probabilities"].values()) == sorted(sure["probabilities"].values(), reverse=True)
    assert len(sure["probabilities"]) == 2


def test_tables_keep_the_inputs_columns_and_its_text_stays_text(linear, cli, write, tmp_path):
    path = write("new.csv", 'id,text\n007,"=cmd|"" /C calc""!A0"\n-5,"awful,\nsad\x07 :("\n')
    for name in ("out.csv", "out.xlsx"):
        assert (
            cli("predict", f"--workdir={linear}", f"--input={path}", f"--output={tmp_path / name}", "--top_k=1")[0] == 0
        )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["id", "text", "predicted_label", "probability", "label_1", "probability_1"]
    assert (first[:2], second[:3]) == (["007", '\'=cmd|" /C calc"!A0'], ["-5", "awful,\nsad\x07 :(", "negative"])
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2][:2]] == [("007", "s"), ('=cmd|" /C calc"!A0', "s")]
    assert list(Source(str(tmp_path / "out.xlsx")).texts()) == list(Source(str(path)).texts())


def test_prediction_streams(linear, cli, write, monkeypatch):
    monkeypatch.setattr("lingtext.files.decoding._BLOCK_BYTES", 4)
    monkeypatch.setenv("LINGTEXT_THREADS", "1")  # more would read further ahead
    path = write("new.csv", "id,text\n1,a\n2,b\n3,c\n4,d,one cell too many\n")
    status, out, _ = cli("predict", f"--workdir={linear}", f"--input={path}")
    assert status == 1 and [json.loads(line)["label"] is None for line in out.splitlines()] == [False] * 3 + [True]


@pytest.mark.slow
def test_eval_follows_a_running_job(small, cli, tmp_path, monkeypatch):
    """Each epoch waits until the one before has been scored."""
    scored, evaluate, train_epoch = (
        threading.Semaphore(1),
        lingtext.inference.classifier.Classifier.summary,
        Bundle.train_epoch,
    )
    monkeypatch.setattr(Bundle, "train_epoch", lambda *given: scored.acquire(timeout=120) and train_epoch(*given))
    monkeypatch.setattr(
        lingtext.inference.classifier.Classifier, "summary", lambda *given: (evaluate(*given), scored.release())[0]
    )
    job = threading.Thread(target=train_and_evaluate, args=(small(), tmp_path / "run"))
    job.start()
    out = cli("eval", f"--workdir={tmp_path}/run", "--follow", "--split=dev")[1]
    job.join()
    history = json.loads((tmp_path / "run/results.json").read_text())["history"]
    found = [(line["step"], line["macro_f1"]) for line in map(json.loads, out.splitlines())]
    assert found == [(record["step"], record["dev"]["macro_f1"]) for record in history]

import csv
import json
from pathlib import Path

import pytest
from processes import in_a_process
from scipy import sparse

import lingtext
from lingtext.text.arpa import read_arpa
from lingtext.text.corpus import Corpus

DEMO = Path(lingtext.__file__).parent / "data/demo"


def test_train_prints_a_table_into_a_default_folder(cli, small_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli(*small_flags)
    (folder,) = Path("runs").glob("demo-*")
    accuracy = json.loads((folder / "results.json").read_text())["splits"]["test"]["accuracy"]
    assert status == 0
    assert out.splitlines()[2].split()[:3] == ["test", "90", f"{100 * accuracy:.2f}"]
    assert cli("train", *small_flags)[1] == out


@pytest.mark.slow
def test_own_files_replace_the_configs_data(cli, small_flags, write, tmp_path):
    path = write("rows.csv", (DEMO / "train.tsv").read_text("utf-8").replace(",", "").replace("\t", ","))
    assert cli(*small_flags, f"--train={path}", f"--workdir={tmp_path}/run")[0] == 0
    splits = json.loads((tmp_path / "run/results.json").read_text())["splits"]
    assert list(splits) == ["dev"]
    assert json.loads(cli("eval", f"--workdir={tmp_path}/run")[1]) == splits["dev"]


def test_eval_repeats_the_runs_scores(cli, trained):
    results = json.loads((trained / "results.json").read_text())
    assert json.loads(cli("eval", f"--workdir={trained}")[1]) == results["splits"]["test"]
    on_file = json.loads(cli("eval", f"--workdir={trained}", f"--input={DEMO}/dev.tsv")[1])
    assert on_file == results["splits"]["dev"] | {"copies": 90}  # the model was selected on them
    latest = json.loads(cli("eval", f"--workdir={trained}", "--split=dev", "--step=48")[1])
    assert latest["macro_f1"] == results["history"][-1]["dev"]["macro_f1"]


def test_predict_gives_a_line_for_each_row(cli, trained, write, tmp_path):
    path = write("new.csv", 'id,text\n1,"love it,\nwonderful :)"\n2,\n3,awful and sad :(\n')
    out = cli("predict", f"--workdir={trained}", f"--input={path}")[1]
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["label"] for line in lines[::2]] == ["positive", "negative"]
    assert list(lines[1]["probabilities"]) == ["negative", "neutral", "positive"]

    output = tmp_path / "out.jsonl"
    assert cli("predict", f"--workdir={trained}", f"--input={path}", f"--output={output}")[:2] == (0, "")
    assert cli("predict", f"--workdir={trained}", f"--input={write('bad.csv', 'a')}", f"--output={output}")[0] == 1
    assert output.read_text() == out


def test_tokenize(cli, write):
    path = write("texts.txt", "@desk Wow!?!? 😡\n\n")
    tweet = "tokenize", f"--input={path}", "--config.text.tokenizer=tweet"
    assert cli(*tweet)[1] == '["<user>", "Wow", "[!?]", "😡"]\n[]\n'
    assert cli(*tweet, "--config.text.placeholders=false")[1].startswith('["@desk", "Wow", "!?!?"')
    write("texts.txt", "我爱北京 #BigNews sooooo good\n")
    assert cli(*tweet[:2])[1] == cli(*tweet[:2], "--config=default")[1] != cli(*tweet)[1]


def test_exported_features_are_the_stores(cli, write, tmp_path):
    train = write("train.csv", 'text,label\nit\'s 50%,"good, mostly"\n{ ?,bad\n')
    test = write("test.csv", "text,label\n? ?,awful\n")
    blocks = "--config.features={'ngrams': {'orders': 1, 'values': 'count'}, 'language_model': {'order': 2}}"
    flags = [f"--train={train}", f"--test={test}", blocks, "--config.text.tokenizer=whitespace"]
    assert cli("features", *flags, "--format=csv,npz,arpa", f"--output={tmp_path}/new/out")[0] == 0
    with (tmp_path / "new/out.test.csv").open() as file:
        (row,) = csv.DictReader(file)
    spelt_out = "ngrams:_left_curly_bracket_", "ngrams:_question_mark_"  # R would read { and ? as one
    assert list(row)[4:] == ["ngrams:it's", "ngrams:50%", *spelt_out, "label"]
    assert (row[spelt_out[1]], row["label"]) == ("2", "awful")
    assert sparse.load_npz(tmp_path / "new/out.train.npz").toarray()[:, 4:].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    described = json.loads((tmp_path / "new/out.columns.json").read_text())
    assert described["columns"][4] == {"index": 4, "block": "ngrams", "extractor": "ngrams.v1", "name": "it's"}
    model = read_arpa(tmp_path / "new/out.language_model.arpa")
    assert model.score(Corpus.from_tokens([["?", "?"]])).sum() == pytest.approx(
        float(row["language_model:log probability"])
    )

    _, _, err = cli(
        "features", *flags, "--format=csv", f"--output={tmp_path}/big", "--config.limits.dense_export_cells=9"
    )
    assert "raise limits.dense_export_cells" in err


def test_prepare(cli, small_flags):
    assert cli("prepare", *small_flags)[1].startswith("train: 480 rows\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fly", "Unknown command 'fly'"),
        ("train", "needs --train or --config"),
        ("--config=nope", "neither a file nor one of"),
        ("--config=demo --speed=9", "Unknown command line flag 'speed'"),
        ("--config=demo --config.seed", "needs a value"),
        ("--config=demo --split=dev", "train does not take --split"),
        ("--config=demo --config.train.devices=99 --workdir={new}", "this machine has 4"),
        ("eval --workdir={new}", "not a lingtext work folder"),
        ("eval --workdir={run} --split=sms", "It has train, dev, test"),
        ("eval --workdir={run} --step=5", "no checkpoint at step 5"),
        ("predict --workdir={run}", "needs --input"),
        ("predict --workdir={run} --input={new}/a.txt", "no such file"),
        ("tokenize --input={new}/a.txt", "no such file"),
    ],
)
def test_a_mistake_gives_one_plain_line(cli, trained, tmp_path, arguments, message):
    status, out, err = cli(*(word.format(run=trained, new=tmp_path) for word in arguments.split()))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_help_and_version_need_no_jax():
    assert "lingtext predict" in in_a_process("--help", without=("jax", "numpy")).stdout
    assert in_a_process("--version", without=("jax", "numpy")).stdout == f"lingtext {lingtext.__version__}\n"


@pytest.mark.slow
def test_training_and_prediction_work_without_tensorflow(small_flags, tmp_path):
    absent = ("tensorflow", "tensorflow_datasets")
    trained = in_a_process(*small_flags, f"--workdir={tmp_path}", without=absent)
    assert trained.returncode == 0, trained.stderr
    predicted = in_a_process("predict", f"--workdir={tmp_path}", "--input=-", without=absent, stdin="awful :(\n")
    assert json.loads(predicted.stdout)["label"] == "negative"


@pytest.mark.slow
def test_a_run_through_tfdata_prints_only_its_own_lines(small_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    done = in_a_process(*small_flags, "--config.train.feed=tfdata", f"--workdir={tmp_path}")
    assert [line.split()[0] for line in done.stderr.splitlines()] == [
        "Work",
        "Rows:",
        "Classes",
        "Check:",
        "Training",
        "Epoch",
        "Epoch",
        "Epoch",
    ]


def test_the_full_lingcnn_on_semeval(real_data, cli, tmp_path):
    """Every feature on the real tweets. Training the vectors takes minutes, so these come from a file."""
    vectors = [
        f"--config.vectors.source={real_data}/other/glove.twitter.27B.25d.subset.txt.gz",
        "--config.vectors.size=25",
    ]
    short = ["--config.train.max_epochs=2", "--config.train.devices=1", "--config.model.filters=50"]
    assert cli("--config=semeval", *vectors, *short, f"--workdir={tmp_path}")[0] == 0
    splits = json.loads((tmp_path / "results.json").read_text())["splits"]
    assert {name: split["examples"] for name, split in splits.items()} == {
        "dev": 3813 + 1853 + 1999,
        "test": 2390,
        "sentiment140": 498,
    }
    assert splits["dev"]["f1_pos_neg"] > 0.6
    assert json.loads(cli("eval", f"--workdir={tmp_path}", "--split=sentiment140")[1]) == splits["sentiment140"]
    assert json.loads(cli("eval", f"--workdir={tmp_path}", "--split=sms")[1])["examples"] == 2093

"""Tables in an object store, against a mock of S3 on loopback."""

import gzip
import json
import logging
import os
import subprocess
import sys

import boto3
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer

import lingtext
from lingtext import UserError
from lingtext.core.stores import path_of
from lingtext.data.sources import Source
from lingtext.files import expand

GOOD, BAD = "love it, wonderful :)", "awful and sad :("
FRAME = pd.DataFrame({"id": [1, 2], "text": [GOOD, BAD], "label": ["positive", "negative"]})


@pytest.fixture(scope="module")
def client():
    """With its address, region and keys all given, no client looks anything up."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "mock"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield boto3.client("s3")
    server.stop()


class Bucket:
    def __init__(self, client, name):
        self.client, self.name, self.url = client, name, f"s3://{name}"
        client.create_bucket(Bucket=name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return [item["Key"] for item in listed if ".lingtext" not in item["Key"] and not item["Key"].endswith("/")]


@pytest.fixture
def bucket(client, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    yield Bucket(client, f"b{len(client.list_buckets()['Buckets'])}-test")
    assert not list(here.iterdir())  # such as a folder named s3:


@pytest.mark.slow
def test_every_format_is_read_from_a_store_as_from_a_disk(bucket, tmp_path):
    FRAME.to_csv(tmp_path / "a b%20.csv.gz"), FRAME.to_json(tmp_path / "a.json"), FRAME.to_excel(tmp_path / "a.xlsx")
    FRAME.to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.glob("a*"):
        remote, local = Source(bucket.put(f"in/{path.name}", path.read_bytes())), Source(str(path))
        assert list(remote.examples()) == list(local.examples()) and remote.digest() == local.digest()
    bucket.put("in/_SUCCESS", b""), bucket.put("in/deep/b.csv", FRAME.to_csv())
    counts = {"in": 5, "in/": 5, "in/a.*": 3, "in/?.json": 1, "**/*.csv": 1, f"in/a.json {bucket.url}/in/deep": 2}
    assert {name: len(expand(f"{bucket.url}/{name}")) for name in counts} == counts
    bucket.put("mail/spam/1.txt", BAD), bucket.put("mail/ham/1.txt", GOOD)
    assert list(Source(f"{bucket.url}/mail").examples()) == [(GOOD, "ham"), (BAD, "spam")]
    for name, message in {"in/b.csv": "no such file", "in/*.tsv": "no file matches"}.items():
        with pytest.raises(UserError, match=message):
            list(Source(f"{bucket.url}/{name}").examples())


@pytest.mark.slow
def test_a_bulk_job_in_a_store_resumes_and_keeps_to_its_own_files(bucket, linear, tmp_path, caplog):
    model, source, output = lingtext.load(linear), f"{bucket.url}/in", f"{bucket.url}/out"
    lines = gzip.compress(FRAME.to_json(orient="records", lines=True).encode())
    bucket.put("in/day=1/a.jsonl.gz", lines), bucket.put("in/day=2/b.parquet", FRAME.to_parquet())
    assert model.predict_files(source, output).rows == 4
    found = map(json.loads, gzip.decompress(bucket.get("out/day=1/a.jsonl.gz")).splitlines())
    assert [row["predicted_label"] for row in found] == ["positive", "negative"]
    bucket.put("in/day=1/c.jsonl.gz", lines), path_of(f"{source}/day=1/a.jsonl.gz").unlink()
    assert model.predict_files(source, output).other_files == [] and "1 of 2 files were scored" in caplog.text
    assert bucket.keys("out") == ["out/day=1/c.jsonl.gz", "out/day=2/b.parquet"]
    bucket.put("out/day=2/b.parquet", b"damaged")
    with pytest.raises(UserError, match="b.parquet has changed since"):
        model.predict_files(source, output)
    model.predict_files(source, f"{bucket.url}/all.parquet"), model.predict_files(source, tmp_path / "all.parquet")
    assert bucket.get("all.parquet") == (tmp_path / "all.parquet").read_bytes()
    assert list(pd.read_parquet(tmp_path / "all.parquet")["day"]) == [1, 1, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("verb", "name"), [("predict", "x.csv"), ("explain", "x.html"), ("suggest", "x.jsonl")])
def test_a_verb_writes_to_a_store_what_it_writes_to_a_disk(bucket, cli, linear, tmp_path, verb, name):
    flags = verb, f"--workdir={linear}", f"--input={bucket.put('a.csv', FRAME.to_csv())}"
    options = f"?endpoint_override={os.environ['AWS_ENDPOINT_URL']}&region=us-east-1"
    for output in (tmp_path / name, f"{bucket.url}/{name}", f"{bucket.url}/{name}{options}"):
        assert cli(*flags, f"--output={output}")[0] == 0
    assert bucket.get(name) == (tmp_path / name).read_bytes()
    assert "not written by lingtext" in cli(*flags, f"--output={bucket.put(f'mine/{name}', 'mine')}")[2]
    assert "no bucket s3://absent" in cli(*flags, f"--output=s3://absent/{name}")[2]


@pytest.mark.slow
def test_training_reads_from_a_store_and_features_are_exported_to_one(bucket, cli, tmp_path):
    source = bucket.put(
        "train.parquet", pd.concat([FRAME.assign(text=FRAME.text + f" {i}") for i in range(20)]).to_parquet()
    )
    # In a process of its own, since the command line may fork after it has connected.
    command = [sys.executable, "-m", "lingtext.main", "train", f"--train={source}", f"--workdir={tmp_path}/run"]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"PYTHONPATH": lingtext.__path__[0] + "/.."})
    assert json.loads(cli("eval", f"--workdir={tmp_path}/run", f"--input={source}")[1])["accuracy"] == 1
    assert cli("features", f"--train={source}", f"--output={bucket.url}/out/x")[0] == 0
    assert bucket.keys("out") == ["out/x.columns.json", "out/x.train.npz", "out/x.train.rows.csv"]


def test_a_url_that_cannot_be_used_is_refused_by_name(cli, linear, write, tmp_path, monkeypatch):
    source = write("a.csv", FRAME.to_csv())
    monkeypatch.chdir(tmp_path)
    for *command, message in [
        ("predict", f"--workdir={linear}", f"--input={source}", "--output=s4://b/out", "cannot open s4://b"),
        ("explain", f"--workdir={linear}", f"--input={source}", "--output=ftp://b/x.html", "cannot open ftp://b"),
        ("train", "--train=https://example.org/a.csv", "cannot open https://example.org"),
        ("features", f"--train={source}", "--output=r2://b/x", "cannot open r2://b"),
        ("train", f"--train={source}", "--workdir=s3://b/run", "must be on this machine, and not at s3://"),
        ("sweep", "--config=demo", "--seeds=2", "--workdir=s3://b/run", "must be on this machine"),
        ("train", "--config=auto", f"--train={source}", "--workdir=s3://b/run", "must be on this machine"),
        ("predict", "--workdir=s3://b/run", f"--input={source}", "must be on this machine, and not at s3://"),
        ("export", f"--workdir={linear}", "--output=gs://b/model", "must be on this machine, and not at gs://"),
    ]:
        status, _, errors = cli(*command)
        assert status == 1 and message in errors
    with pytest.raises(UserError, match="must be on this machine"):
        lingtext.load(linear).save("s3://b/model")
    assert os.listdir(tmp_path) == ["a.csv"]
    assert list(Source(source.as_uri()).texts()) == [GOOD, BAD]

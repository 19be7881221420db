"""`fast` on a CPU takes JAX's steps without JAX, however many cores and however much memory it has."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from learnt import saved_network

import lingtext
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.workflow.run import train_and_evaluate

pytestmark = pytest.mark.slow

ROWS = list(Source("demo:train").rows())
LABELS = {
    "classification": lambda text, label: label,
    "two classes": lambda text, label: label == "positive",
    "two with probabilities": lambda text, label: json.dumps({"yes": (p := len(text) % 9 / 8), "no": 1 - p}),
    "multilabel": lambda text, label: ";".join([label, f"length {len(text) % 3}"]),
    "regression": lambda text, label: len(text),
}


def weights_after(folder, overrides):
    settings = {"data.train": "demo:train", "data.dev_share": 0, "train.max_epochs": 2, "train.min_steps": 20}
    results = train_and_evaluate(configs.load("fast", settings | {"train.devices": 1} | overrides), folder)
    network = saved_network(folder, results["head"])
    kernels = [each["kernels"][0] for each in network["inputs"]]
    return (folder / "checkpoints").exists(), np.vstack([*kernels, network["layers"][0]["bias"]])


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("classification", {"train.class_weights": "positive=3", "train.l2": 1e-3}),
        ("two classes", {"task": "classification", "train.class_weights": "True=3", "train.l2": 1e-3}),
        ("two with probabilities", {"task": "classification"}),
        ("multilabel", {"features.more": {"extractor": "character_ngrams"}, "model.sparse_scaling": "maxabs"}),
        ("regression", {}),
    ],
)
def test_the_kernel_learns_what_jax_learns(task, overrides, write, tmp_path):
    rows = "".join(f"{text}\t{LABELS[task](text, label)}\n" for text, label in ROWS)
    overrides = {"task": task, "data.train": str(write("rows.tsv", "text\tlabel\n" + rows))} | overrides
    ours, jaxs = (weights_after(tmp_path / feed, overrides | {"train.feed": feed}) for feed in ("direct", "resident"))
    assert (ours[0], jaxs[0]) == (False, True) and np.abs(ours[1]).max() > 0.1  # only JAX leaves checkpoints
    np.testing.assert_allclose(ours[1], jaxs[1], atol=1e-4)


def test_the_result_is_the_same_on_any_cores_and_from_disk(tmp_path, monkeypatch):
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("LINGTEXT_THREADS", threads)
        monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path / f"cache{threads}"))
        found.append(weights_after(tmp_path / threads, {"data.shard_rows": 100})[1])
        monkeypatch.setattr("lingtext.extraction.shards._MOST_BYTES", 1)
        monkeypatch.setattr("lingtext.files.rows._MOST_HELD", 1)
    np.testing.assert_array_equal(*found)


def test_a_stopped_second_training_leaves_the_first_model(tmp_path, monkeypatch):
    weights_after(tmp_path, {})
    before = (first := lingtext.load(tmp_path)).predict_proba(["I love it"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lingtext.kernels.linear_steps.train_steps", mock.Mock(side_effect=KeyboardInterrupt))
        weights_after(tmp_path, {"train.max_epochs": 3})
    np.testing.assert_array_equal(lingtext.load(tmp_path).predict_proba(["I love it"]), before)
    weights_after(tmp_path, {"train.max_epochs": 3})
    assert lingtext.load(tmp_path).step == 3 * first.step // 2


def test_training_loads_no_jax_and_prediction_no_scipy_or_pandas(tmp_path):
    def imports(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "lingtext", *arguments, f"--workdir={tmp_path}/run"]
        done = subprocess.run(command, input="I love it\n", capture_output=True, text=True, check=True)
        found = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
        return found & {"numba", "jax", "scipy.sparse", "scipy.linalg", "pandas.core"}

    assert "jax" not in imports("train", "--config=fast", "--train=demo:train")
    assert imports("predict", "--input=-") == {"numba"}

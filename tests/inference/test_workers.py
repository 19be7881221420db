"""A loaded model in other threads and processes."""

import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.workflow.run import train_and_evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

TEXTS = ["love it, wonderful :)", "", "awful and sad :(", "the bus is at nine"]
DEMO = {"data.train": "demo:train", "data.dev": "demo:dev", "train.devices": 1, "log.report": False}
PLUGIN = """
import dataclasses
from lingtext.features import EXTRACTORS, Extractor

@EXTRACTORS.register("pickled_length.v1")
@dataclasses.dataclass
class Length(Extractor):
    kind = "dense"
    columns = ["length"]

    def transform(self, corpus):
        return corpus.lengths[:, None]
"""
_inherited = []


@pytest.fixture(scope="module", params=["fast", "default", "lingCNN", "encoder"])
def folder(request, tmp_path_factory):
    if request.param in ("default", "lingCNN"):
        return request.getfixturevalue("linear" if request.param == "default" else "trained")
    if request.param == "fast":
        config = configs.load("fast", DEMO | {"features.words.buckets": 4096, "train.max_epochs": 1})
    else:
        encoder = {"model": str(request.getfixturevalue("tiny_encoder")), "max_pieces": 16}
        config = configs.load("default", DEMO | {"features": {"encoder": encoder}})
    train_and_evaluate(config, folder := tmp_path_factory.mktemp(request.param))
    return folder


def in_a_fork(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=120)


def use_inherited_and_sent(sent, texts):
    return _inherited[-1].predict_proba(texts), sent.predict_proba(texts)


@pytest.mark.slow
def test_a_used_model_pickles_with_its_weights_and_limits(folder, tmp_path):
    model = lingtext.load(shutil.copytree(folder, tmp_path / "run"))
    expected, explanation = model.predict_proba(TEXTS), model.explain(TEXTS[0])
    model.config.limits.text_characters = 50
    content = pickle.dumps(model)
    shutil.rmtree(tmp_path / "run")
    copy = pickle.loads(content)
    np.testing.assert_array_equal(copy.predict_proba(TEXTS), expected)
    assert copy.explain(TEXTS[0]).words == explanation.words
    with pytest.raises(UserError, match="the most is 50"):
        copy.predict(["a" * 51])


@pytest.mark.slow
def test_workers_read_the_weights_in_place_from_read_only_memory(folder):
    model, buffers = lingtext.load(folder), []
    content = pickle.dumps(model.for_sharing(), 5, buffer_callback=buffers.append)  # as Ray does
    shared = [np.frombuffer(bytes(buffer), np.uint8) for buffer in buffers]
    worker = pickle.loads(content, buffers=shared)
    np.testing.assert_array_equal(worker.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert shared
    if model.has_encoder:
        panels, *_ = worker._model.pipeline.extractors["encoder"]._embed._layers[0]["qkv"]
        assert any(np.shares_memory(panels, buffer) for buffer in shared)


@pytest.mark.slow
def test_threads_can_share_a_model_from_its_first_use(folder):
    model, batches = lingtext.load(folder), [TEXTS[i % 4 :] for i in range(16)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.predict_proba, batches))
    for texts, probabilities in zip(batches, found, strict=True):
        np.testing.assert_array_equal(probabilities, model.predict_proba(texts))


@pytest.mark.slow
def test_a_forked_worker_predicts_after_its_parent_has(folder):
    """The parent runs JAX: in bfloat16 for an encoder, and for lingCNN since there are many texts."""
    model, texts = lingtext.load(folder, encoder_dtype="bfloat16"), TEXTS * 130
    model.predict(texts)
    expected = lingtext.load(folder).predict_proba(texts)
    _inherited.append(model)
    for found in in_a_fork(use_inherited_and_sent, model, texts):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
def test_a_pickle_imports_the_models_plugins_in_a_new_process(write, tmp_path):
    overrides = {"plugins": str(write("length.py", PLUGIN)), "features": {"pickled_length": {}}}
    train_and_evaluate(configs.load("default", DEMO | overrides), tmp_path / "run")
    model = lingtext.load(tmp_path / "run")
    code = (
        "import pickle, sys; model, texts = pickle.load(sys.stdin.buffer); print(model.predict_proba(texts).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((model, TEXTS)), stdout=subprocess.PIPE)
    assert done.stdout.decode().strip() == str(model.predict_proba(TEXTS).tolist())

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data import pretrained
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.testing import check_extractor
from lingtext.text.needs import Need
from lingtext.workflow.run import train_and_evaluate

MODELS = (
    "distilled",
    "float16",
    "int8",
    "clustered",
    "short",
    "unlimited",
    "unigram",
    "sentence_transformers",
    "nested",
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Models that model2vec distilled and saved, with its vectors. See experiments/model2vec_reference.py."""
    folder = tmp_path_factory.mktemp("model2vec")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/tiny_model2vec.zip", folder)
    return folder


def fitted(model, **options):
    settings = configs.settings_of({"features": {"it": {"extractor": "static_vectors", "model": str(model)} | options}})
    pipeline = Pipeline(settings.text, settings.features)
    pipeline.fit([pipeline.read(["a"])], Toolbox(settings).build_all(pipeline.needs))
    return pipeline.extractors["it"], pipeline.read


@pytest.mark.parametrize("name", MODELS)
def test_vectors_are_those_of_model2vec(models, name):
    reference, (extractor, read) = np.load(models / "expected.npz"), fitted(models / name)
    found = extractor.transform(read(reference["texts"].tolist()))
    np.testing.assert_allclose(found, reference[name], rtol=1e-3 if name == "float16" else 1e-5, atol=1e-6)


def test_the_options_lift_the_limit_and_keep_the_first_dimensions(models):
    reference, (extractor, read) = np.load(models / "expected.npz"), fitted(models / "short", size=2, max_pieces=9999)
    expected = reference["unlimited"][:, :2]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(extractor.transform(read(reference["texts"].tolist())), expected, atol=1e-5)


def test_each_word_gets_its_own_pieces(models):
    extractor, read = fitted(models / "int8")
    bad, ab = extractor.transform(read(["bad", "ab"]))
    np.testing.assert_allclose(extractor.by_word(read(["", "Bad 😍 ab"])), [bad / 3, 0 * bad, 2 * ab / 3], rtol=1e-5)
    check_extractor("static_vectors", {"model": str(models / "clustered")})


@pytest.mark.parametrize("name", ["distilled", "nested"])
def test_a_model_is_found_by_its_name_on_the_hub(models, name, tmp_path, monkeypatch):
    cached = tmp_path / "models--some--model"
    shutil.copytree(models / name, cached / "snapshots/abc")
    for file, content in {
        "refs/main": "abc",
        ".no_exist/abc/config.json": "",
        ".no_exist/abc/tokenizer.json": "",
    }.items():
        if not (models / name / Path(file).name).exists():
            (cached / file).parent.mkdir(parents=True, exist_ok=True)
            (cached / file).write_text(content)
    monkeypatch.setattr(pretrained._hub().constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(pretrained._hub(), "hf_hub_download", lambda *_, **__: pytest.fail("the hub was asked"))
    extractor, read = fitted("some/model")
    np.testing.assert_allclose(
        extractor.transform(read(["Not bad at all!"]))[0], np.load(models / "expected.npz")[name][0], atol=1e-6
    )


@pytest.mark.slow
def test_balanced_takes_a_model2vec_model_and_carries_it(models, tmp_path):
    own = {"data.train": "demo:train", "data.test": "demo:test"}
    own["features.static_vectors.model"] = str(shutil.copytree(models / "float16", tmp_path / "model2vec"))
    train_and_evaluate(configs.load("balanced", own), tmp_path / "run")
    lingtext.load(tmp_path / "run").save(tmp_path / "model")
    shutil.rmtree(tmp_path / "model2vec")
    outputs = lingtext.load(tmp_path / "model").outputs((text, "") for text in Source("demo:test").texts())
    np.testing.assert_allclose(outputs, np.load(tmp_path / "run/heads/stack/predictions/test.npy"), atol=1e-4)


def test_word_vectors_can_start_from_a_model2vec_model(models):
    settings = configs.settings_of({"vectors": {"source": f"encoder:{models / 'clustered'}", "size": 6}})
    words = ["not", "bad", "the", "q"]
    ours, (extractor, read) = Toolbox(settings).build(Need("vectors")).compose(words), fitted(models / "clustered")
    theirs = extractor.transform(read(words))  # ours are rotated and scaled
    np.testing.assert_allclose(*(each @ each.T / np.sum(each**2) for each in (ours, theirs)), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda tensors: {"other": tensors["embeddings"]}, {}, "no table of embeddings"),
        (lambda tensors: {"embeddings": tensors["embeddings"][:5]}, {}, "one vector for each of the 59 pieces"),
        (dict, {"extractor": "static_vectors.v1"}, "needs the extractor static_vectors.v2"),
        (dict, {"extractor": "encoder"}, "is for the extractor static_vectors"),
    ],
)
def test_a_faulty_model_is_named(models, tmp_path, change, options, message):
    folder = shutil.copytree(models / "distilled", tmp_path / "model")
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    with pytest.raises(UserError, match=message):
        fitted(folder, **options)

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.pretrained import read_encoder, read_usage
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.workflow.run import prepare, train_and_evaluate


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """Random models as sentence-transformers saved them, with its vectors. See experiments/encoder_reference.py."""
    shutil.unpack_archive(
        Path(__file__).parents[1] / "fixtures/tiny_encoders.zip", folder := tmp_path_factory.mktemp("e")
    )
    return folder


def vectors(folder, texts, **options):
    block = {"extractor": "encoder.v2", "model": str(folder), "max_pieces": 160} | options
    settings = configs.settings_of({"data": {"train": "demo:train"}, "features": {"it": block}})
    pipeline = Pipeline(settings.text, settings.features)
    corpus = pipeline.read(texts)
    pipeline.fit([corpus], Toolbox(settings).build_all(pipeline.needs))
    return pipeline.transform(corpus)["it"]


def changed(folder, target, file, change):
    shutil.copytree(folder, target)
    (target / file).write_text(json.dumps(change(json.loads((target / file).read_text()))))
    return target


@pytest.mark.parametrize("family", ["distilbert", "mpnet", "modernbert"])
def test_vectors_match_sentence_transformers(encoders, family):
    expected = np.load(encoders / family / "expected.npz")
    for name, options in (
        ("default", {}),
        ("document", {"prompt": "document"}),
        ("document", {"prefix": "find this "}),
    ):
        found = vectors(encoders / family, expected["texts"].tolist(), **options)
        np.testing.assert_allclose(found, expected[name], atol=1e-5, rtol=0)


def test_the_first_version_takes_the_mean_whatever_the_files_say(encoders, tmp_path):
    plain = shutil.copytree(encoders / "distilbert", tmp_path / "plain", ignore=shutil.ignore_patterns("modules.json"))
    first = vectors(encoders / "distilbert", ["a text"], extractor="encoder.v1")
    np.testing.assert_array_equal(first, vectors(plain, ["a text"]))
    assert np.abs(first - vectors(encoders / "distilbert", ["a text"])).max() > 0.1


def test_files_of_older_library_versions_mean_the_same(encoders, tmp_path):
    flags = {"word_embedding_dimension": 8, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    older = changed(encoders / "distilbert", tmp_path / "cls", "1_Pooling/config.json", lambda _: flags)
    assert read_usage(str(older)) == read_usage(str(encoders / "distilbert"))
    (older / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    np.testing.assert_array_equal(vectors(older, ["LOUD"]), vectors(encoders / "distilbert", ["loud"]))

    keys = {"global_rope_theta": 160_000, "local_rope_theta": 10_000, "global_attn_every_n_layers": 3}
    keys |= {"rope_parameters": None, "layer_types": None}
    older = changed(encoders / "modernbert", tmp_path / "modern", "config.json", lambda config: config | keys)
    assert read_encoder(str(older))["architecture"] == read_encoder(str(encoders / "modernbert"))["architecture"]


def test_a_prompt_must_be_one_of_the_models(encoders):
    with pytest.raises(UserError, match="no prompt 'passage'. It has .*query"):
        vectors(encoders / "mpnet", ["a"], prompt="passage")
    with pytest.raises(UserError, match="only one of them"):
        vectors(encoders / "mpnet", ["a"], prompt="query", prefix="query: ")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for the hub's client. It gives the files under tmp_path/hub, and returns the names asked for."""
    asked = []

    def download(_, file, revision):
        asked.append(file)
        if not (tmp_path / "hub" / file).exists():
            error = OSError("Not found")
            error.response = SimpleNamespace(status_code=404)
            raise error
        return str(tmp_path / "hub" / file)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "deberta-v2"}, "is a deberta-v2 model, but must be one of bert"),
        ("config.json", {"hidden_activation": "silu"}, "has hidden_activation 'silu'"),
        ("config.json", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "has rope_type 'yarn'"),
        ("config.json", {"layer_types": ["sliding_attention"] * 4}, "regular intervals"),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "max"]}, "pools by mean and max"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}], "ends in a Dense"),
        ("config_sentence_transformers.json", {"default_prompt_name": "lost"}, "cannot be understood.*lost"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights(encoders, hub, small, tmp_path, file, change, message):
    changed(
        encoders / "modernbert", tmp_path / "hub", file, lambda old: old + change if type(old) is list else old | change
    )
    with pytest.raises(UserError, match=message):
        prepare(small({"features.encoder": {"extractor": "encoder.v2", "model": "some/encoder"}}))
    assert "config.json" in hub and "model.safetensors" not in hub


def test_a_file_that_the_hub_lacks_differs_from_one_that_it_cannot_be_asked_for(
    encoders, hub, tmp_path, monkeypatch, caplog
):
    shutil.copytree(encoders / "mpnet", tmp_path / "hub", ignore=shutil.ignore_patterns("modules.json"))
    assert read_usage("some/encoder") == {} and not caplog.text

    def offline(*_, **__):
        raise OSError("No network")

    cached = {"config.json": str(tmp_path / "hub/config.json")}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, file, revision: cached.get(file))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match="is cached without modules.json"):
        read_usage("some/encoder")


def test_shards_in_a_folder_under_home_give_the_same_weights(encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = shutil.copytree(encoders / "mpnet", tmp_path / "sharded")
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {key: f"model-{number % 2}.safetensors" for number, key in enumerate(weights)}
    for file in set(files.values()):
        save_file({key: array for key, array in weights.items() if files[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    np.testing.assert_equal(read_encoder("~/sharded"), read_encoder(str(encoders / "mpnet")))
    (folder / "model-1.safetensors").unlink()
    with pytest.raises(UserError, match="lacks model-1.safetensors"):
        read_encoder("~/sharded")


@pytest.mark.slow
def test_a_tokenizer_that_has_used_its_threads_answers_after_a_fork(tiny_encoder):
    program = f"""
import os, signal, tokenizers
from lingtext.text.pieces import Pieces
pieces = Pieces(tokenizers.Tokenizer.from_file({str(tiny_encoder / "tokenizer.json")!r}), 16, "", True)
texts = ["what a lovely morning, " * size for size in range(50)]
expected = pieces(texts)
if not os.fork():
    signal.alarm(30)
    os._exit(int((pieces(texts) != expected).any()))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TOKENIZERS_PARALLELISM": "true"}, check=True)


@pytest.mark.slow
def test_a_tuned_modernbert_predicts_as_it_was_scored(encoders, small, tmp_path):
    block = {"extractor": "tuned_encoder.v2", "model": str(encoders / "modernbert"), "max_pieces": 16}
    own = {"features.encoder": block | {"frozen_layers": 2}, "heads.softmax": {"blocks": ("encoder",)}}
    own |= {"train.max_epochs": 1, "train.rates.encoder": 1.0, "train.feed": "direct", "log.report": False}
    train_and_evaluate(small(own), tmp_path)
    outputs = lingtext.load(tmp_path).outputs((text, "") for text in Source("demo:test").texts())
    np.testing.assert_allclose(outputs, np.load(tmp_path / "heads/softmax/predictions/test.npy"), atol=1e-4)

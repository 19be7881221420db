import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import tokenizers
from learnt import flax_weights

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.pretrained import read_encoder
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features import encoders
from lingtext.features.memo import Memo
from lingtext.features.pipeline import Pipeline
from lingtext.inference.tracing import Trace, score_slopes
from lingtext.models.embedder import Embedder
from lingtext.models.encoder import Encoder
from lingtext.models.transformer import Architecture, CpuEncoder
from lingtext.text.pieces import Pieces
from lingtext.workflow.run import prepare, train_and_evaluate

DEMO = {f"data.{split}": f"demo:{split}" for split in ("train", "dev", "test")}
TEXTS = list(Source("demo:test").texts())


def pieces_of(found, most, placeholders=False):
    return Pieces(tokenizers.Tokenizer.from_str(found["tokenizer"]), most, "", placeholders)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"])
def test_outputs_match_the_reference_implementation(name):
    try:
        found = read_encoder(name)
    except UserError as error:
        if "the hub did not give" not in str(error):
            raise
        pytest.skip(f"{name} cannot be downloaded here")
    reference = np.load((Path(__file__).parents[1] / "fixtures") / "encoder_reference.npz")
    ids = pieces_of(found, reference[f"{name} ids"].shape[1])(reference["texts"].tolist())
    np.testing.assert_array_equal(ids, reference[f"{name} ids"])
    architecture = Architecture(**found["architecture"], tuned_layers=2)
    states = np.asarray(Encoder(architecture, found["weights"]).states(ids))
    np.testing.assert_allclose(states[ids >= 0][:, ::16], reference[f"{name} states"], atol=1e-4, rtol=0)
    means = CpuEncoder(architecture, found["weights"])(ids)
    np.testing.assert_allclose(means, reference[f"{name} means"], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_vector_does_not_depend_on_the_texts_beside_it(tiny_encoder):
    found = read_encoder(str(tiny_encoder))
    embed, ids = Embedder(Architecture(**found["architecture"]), found["weights"]), pieces_of(found, 16)(TEXTS)
    np.testing.assert_allclose(embed(ids)[:3], np.vstack([embed(ids[i : i + 1]) for i in range(3)]), atol=1e-5)


@pytest.mark.slow
def test_bfloat16_rounds_the_vectors_only_a_little(tiny_encoder):
    found = read_encoder(str(tiny_encoder))
    exact, rounded = (
        Embedder(Architecture(**found["architecture"], dtype=dtype), found["weights"])(pieces_of(found, 16)(TEXTS))
        for dtype in ("float32", "bfloat16")
    )
    assert 1e-5 < np.abs(exact - rounded).max() < 0.02


def test_markers_in_a_text_are_only_text(tiny_encoder):
    pieces = pieces_of(read_encoder(str(tiny_encoder)), 12, placeholders=True)
    assert pieces(["[SEP] [CLS]"])[0].tolist().count(2) == 1
    np.testing.assert_array_equal(*pieces(["@ann https://t.co/a1 &amp;", "@bob http://b.org &"]))
    omissions = pieces.without_each(["not so good"], ["not", "?", "so"])
    np.testing.assert_array_equal(omissions.ids, pieces(["so good", "not good"]))
    assert omissions.runs.tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    "text", [" ".join(TEXTS).replace("://", " "), "東京、大阪。" * 50, "a " * 200 + "x" * 900 + " b" * 9, "", "a " * 10]
)
def test_windows_hold_every_piece_of_a_text(tiny_encoder, text):
    found = read_encoder(str(tiny_encoder))
    pieces = pieces_of(found, 12)
    (windows,), (whole,) = pieces.windows([text]), pieces_of(found, 10_000).windows([text])
    assert "".join(windows) == whole[0]
    ids, expected = pieces.encode(windows), pieces_of(found, 10_000).encode(whole)
    np.testing.assert_array_equal(ids[ids > 2], expected[expected > 2])
    assert (ids == 0).sum() >= (expected == 0).sum()  # a long unknown word may be cut in two
    assert len(windows) <= 1 + (expected >= 0).sum() // 4


def frozen(folder, **options):
    """Returns a fitted frozen encoder, and the function that reads texts for it."""
    block = {"extractor": "encoder", "model": str(folder), "max_pieces": 8} | options
    settings = configs.settings_of({"features": {"it": block}})
    pipeline = Pipeline(settings.text, settings.features)
    pipeline.fit([pipeline.read(["a"])], Toolbox(settings).build_all(pipeline.needs))
    return pipeline.extractors["it"], pipeline.read


def test_a_long_text_is_the_mean_of_its_windows_and_a_short_one_is_as_it_was(tiny_encoder):
    (new, read), (old, _) = frozen(tiny_encoder), frozen(tiny_encoder, extractor="encoder.v2", dtype="int16")
    start, end = "i love it so so", "worst coffee morning"
    short = [start, end, "", "i love it so so much"]
    np.testing.assert_array_equal(new.transform(read(short)), expected := old.transform(read(short)))
    found = new.transform(read([end, f"{start} {end}", start]))
    np.testing.assert_allclose(found, [expected[1], (5 * expected[0] + 3 * expected[1]) / 8, expected[0]], atol=1e-6)
    np.testing.assert_array_equal(*old.transform(read([f"{start} {end}", f"{start} worst"])))
    with pytest.raises(UserError, match="no room for the text"):
        frozen(tiny_encoder, prefix="a a a a a a ")


def test_the_last_words_of_a_long_text_are_explained(tiny_encoder, monkeypatch):
    encoder, read = frozen(tiny_encoder)
    start = "i love it so so"
    whole, first, *ends = encoder.transform(read([f"{start} worst coffee morning", start, "worst morning", "worst"]))
    drops = encoder.by_leaving_out(read(["", f"{start} worst coffee morning"]))
    np.testing.assert_allclose(drops[6], whole - (5 * first + 2 * ends[0]) / 7, atol=1e-5)
    monkeypatch.setattr(encoders, "_MOST_OMISSIONS", 4)  # two words at a time, which share what they add
    drops = encoder.by_leaving_out(read([f"{start} worst coffee morning"]))
    np.testing.assert_allclose(drops[6:], np.tile((whole - (5 * first + ends[1]) / 6) / 2, (2, 1)), atol=1e-5)


def test_a_memo_computes_each_row_once():
    asked = []

    def rows(hashes):
        def compute(positions):
            asked.extend(hashes[positions].tolist())
            return hashes[positions, None] * 2

        return Memo("test", "doubles", "").rows(hashes, -hashes.astype(int), compute)[:, 0].tolist()

    assert rows(np.array([5, 3, 5], np.uint64)) == [10, 6, 10]
    assert rows(np.array([9, 3, 1, 5], np.uint64)) == [18, 6, 2, 10]
    assert asked == [5, 3, 9, 1]


def encoders_drop(model, text, shorter):
    """What the score of a linear model's label for a text loses when the encoder reads a shorter text."""
    (forward,), features = model._model.networks.passes, model._model.extract([[text, shorter], ()])[1]
    (reader,), trace = [each for each in forward.block_inputs if each.block.name == "encoder"], Trace(forward, features)
    slopes = score_slopes(trace.typical, trace.outputs, model.margins(trace.outputs).argmax(axis=1), "classification")
    return np.subtract(*reader.term(trace.features)) @ slopes[0] * forward.calibration.scale


@pytest.mark.slow
def test_a_frozen_encoder_is_cached_and_travels_with_its_model(tiny_encoder, tmp_path, monkeypatch):
    shutil.copytree(tiny_encoder, tmp_path / "bert")
    own = DEMO | {"features.encoder": {"model": str(tmp_path / "bert"), "max_pieces": 16}}
    results = train_and_evaluate(configs.load("default", own), tmp_path / "run")
    assert "weight" in results["chosen"]["encoder"]
    with monkeypatch.context() as patch:  # other features, and so another store
        patch.setattr(CpuEncoder, "__call__", lambda *_: pytest.fail("a text was encoded twice"))
        store = prepare(configs.load("default", own | {"features.words.orders": (1,)}))
    assert store.splits["test"].per_text["encoder"].shape == (90, 16)

    lingtext.load(tmp_path / "run").save(tmp_path / "model")
    shutil.rmtree(tmp_path / "bert")
    assert str(tmp_path) not in (tmp_path / "model/model.json").read_text()
    outputs = lingtext.load(tmp_path / "model").outputs((text, "") for text in TEXTS)
    np.testing.assert_allclose(outputs, np.load(tmp_path / "run/heads/stack/predictions/test.npy"), atol=1e-4)
    only = configs.load("default", own | {"features.encoder.model": str(tiny_encoder), "heads.stack.blocks": "encoder"})
    train_and_evaluate(only, tmp_path / "only")
    model = lingtext.load(tmp_path / "only")
    assert model.explain("love it").words[0].contribution == pytest.approx(
        encoders_drop(model, "love it", "it"), abs=1e-4
    )


@pytest.fixture(scope="module")
def tuning(tiny_encoder, small):
    encoder = {"extractor": "tuned_encoder", "model": str(tiny_encoder), "max_pieces": 16, "frozen_layers": 1}
    settings = {"features.encoder": encoder, "train.optimizer": "adam", "train.rates.encoder": 1.0}
    settings["heads.softmax"] = {"blocks": ("encoder", "sentence_sentiment")}
    return lambda more=None: small(settings | (more or {}))


@pytest.fixture(scope="module")
def tuned(tuning, tmp_path_factory):
    train_and_evaluate(tuning(), folder := tmp_path_factory.mktemp("tuned"))
    return folder


@pytest.mark.slow
def test_tuning_moves_only_the_upper_layers(tuned, tiny_encoder):
    weights, start = flax_weights(tuned), read_encoder(str(tiny_encoder))["weights"]
    fixed, moved = (weights[kind]["encoders"]["encoder"] for kind in ("fixed", "params"))
    np.testing.assert_array_equal(fixed["frozen"]["qkv"], start["layers"]["qkv"][:1])
    np.testing.assert_array_equal(fixed["embeddings"]["pieces"], start["embeddings"]["pieces"])
    assert np.abs(moved["tuned"]["qkv"] - start["layers"]["qkv"][1:]).max() > 0.05
    losses = [epoch["loss"] for epoch in json.loads((tuned / "results.json").read_text())["history"]]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_a_run_that_starts_from_a_tuned_model_takes_its_encoder(tuning, tuned, tmp_path):
    frozen = {"start_from": str(tuned), "train.freeze": "encoder", "train.max_epochs": 1}
    train_and_evaluate(tuning(frozen), tmp_path)
    old = flax_weights(tuned)
    for kind in ("fixed", "params"):
        np.testing.assert_equal(flax_weights(tmp_path)[kind]["encoders"], old[kind]["encoders"])


@pytest.mark.slow
def test_a_tuned_model_predicts_and_explains_as_it_was_scored(tuned, tmp_path):
    lingtext.load(tuned).save(tmp_path / "model")
    model = lingtext.load(tmp_path / "model")
    outputs = model.outputs((text, "") for text in TEXTS)
    np.testing.assert_allclose(outputs, np.load(tuned / "heads/softmax/predictions/test.npy"), atol=1e-4)

    # "the" is in no lexicon, so all that it adds comes through the encoder.
    why = model.explain("love the coffee")
    assert abs(why.words[1].contribution) > 1e-3
    assert why.words[1].contribution == pytest.approx(encoders_drop(model, why.text, "love coffee"), abs=1e-4)
    assert sum(each.contribution for each in why.features) == pytest.approx(why.score - why.baseline, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tuned", "frozen"])
def test_a_teacher_labels_in_the_dtype_that_is_asked_for(tuned, tiny_encoder, small, write, tmp_path, kind):
    teacher = tuned if kind == "tuned" else tmp_path / "run"
    if kind == "frozen":
        own = {"features.encoder": {"model": str(tiny_encoder), "max_pieces": 16}, "heads.stack.blocks": "encoder"}
        train_and_evaluate(configs.load("default", DEMO | own), teacher)
    texts = ["a fine morning for it", "the worst bus in town", "so it goes"]
    own = DEMO | {"distil.teacher": str(teacher), "distil.texts": str(write("texts.txt", "\n".join(texts)))}
    exact, rounded = (
        prepare(small(own | {"distil.dtype": dtype})).probabilities["train"][-3:] for dtype in ("", "bfloat16")
    )
    assert 1e-6 < np.abs(exact - rounded).max() < 0.02
    np.testing.assert_allclose(
        rounded, lingtext.load(teacher, encoder_dtype="bfloat16").predict_proba(texts), atol=1e-6
    )
    with pytest.raises(UserError, match="encoder_dtype.*half"):
        lingtext.load(teacher, encoder_dtype="half")


@pytest.mark.slow
def test_tuning_on_four_devices_gives_the_same_loss(tuning, tuned, tmp_path):
    four = train_and_evaluate(
        tuning({"train.devices": 4, "train.max_epochs": 1, "train.feed": "resident", "log.report": False}), tmp_path
    )
    one = json.loads((tuned / "results.json").read_text())
    assert len(jax.devices()) == 4
    assert four["history"][0]["loss"] == pytest.approx(one["history"][0]["loss"], rel=1e-3)


@pytest.mark.slow
def test_prediction_needs_neither_pytorch_nor_the_hub(tuned):
    code = f"""import sys, lingtext
lingtext.load({str(tuned)!r}).predict(["good"])
print(sorted({{"torch", "transformers", "huggingface_hub"}} & set(sys.modules)))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ)
    assert done.stdout == "[]\n"


@pytest.mark.slow
def test_the_hub_is_asked_for_the_encoder_and_nothing_else(tmp_path):
    asked = set()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        own = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        code = "from lingtext.data.pretrained import read_encoder; read_encoder('some/encoder')"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=own)
        server.shutdown()
    assert "the hub did not give its config.json" in done.stderr
    assert asked == {"/some/encoder/resolve/main/config.json"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "content", "options", "message"),
    [
        ("tokenizer.json", None, {}, "lacks tokenizer.json"),
        ("tokenizer.json", "{}", {}, "tokenizer.json of .* cannot be read"),
        ("model.safetensors", "not weights", {}, "model.safetensors is damaged"),
        ("config.json", '{"model_type": "gpt2"}', {}, "is a gpt2 model"),
        ("config.json", '{"model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": 3}', {}, "lacks .*layer.2"),
        ("README", "", {"max_pieces": 33}, "only 32 positions"),
        ("README", "", {"extractor": "tuned_encoder", "frozen_layers": 2}, "frozen_layers must be below 2"),
    ],
)
def test_a_faulty_encoder_is_named(tiny_encoder, small, tmp_path, file, content, options, message):
    folder = shutil.copytree(tiny_encoder, tmp_path / "bert")
    (folder / file).unlink() if content is None else (folder / file).write_text(content)
    with pytest.raises(UserError, match=message):
        prepare(small({"features.encoder": {"model": str(folder), "max_pieces": 16} | options}))


@pytest.mark.slow
def test_only_a_flax_head_tunes(tuning):
    with pytest.raises(UserError, match="only a Flax head can tune encoder"):
        prepare(tuning({"heads.stack": {"blocks": ("encoder",)}}))

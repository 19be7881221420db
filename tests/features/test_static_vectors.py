import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.pretrained import read_encoder
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.words import Words
from lingtext.models.transformer import Architecture, CpuEncoder
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need
from lingtext.workflow.run import train_and_evaluate

DEMO = {f"data.{split}": f"demo:{split}" for split in ("train", "dev", "test")}
TEXTS = list(Source("demo:test").texts())


def static_vectors(folder):
    return Toolbox(configs.settings_of({"data": {"train": "demo:train"}})).build(Need(f"static_vectors:{folder}"))


def with_tokenizer(encoder, folder, tokenizer):
    shutil.copytree(encoder, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return static_vectors(folder)


def pieces(vectors, word):
    return vectors.pieces.take(vectors.pieces_of([word]).indices).to_pylist()


def test_words_are_cut_as_wordpiece_cuts_them(tiny_encoder, tmp_path):
    vocabulary = ["[UNK]", "[unused0]", "un", "unb", "##believ", "##able", "##a", "able", "n", "t", "'", "-", "cafe"]
    tokenizer = tokenizers.Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(vocabulary)}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(["[UNK]"])
    vectors = with_tokenizer(tiny_encoder, tmp_path / "bert", tokenizer)
    assert len(vectors.pieces) == len(vocabulary) - 2
    for word in ("Unable", "unba", "CAFÉ", "n't", "un-able", "ableable", ""):
        expected = [piece[2:] if "##" in piece else f" {piece}" for piece in tokenizer.encode(word).tokens]
        assert pieces(vectors, word) == expected
    assert pieces(vectors, "un😍able") == [" un", "able"]


@pytest.mark.parametrize("kind", ["unigram", "bytes"])
def test_other_tokenizers_keep_case_and_accents(tiny_encoder, tmp_path, kind):
    if kind == "unigram":
        vocabulary = ["<unk>", "▁", "▁Grüße", "▁grüße", "n", "東京"]
        tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in vocabulary], 0))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
        tokenizer.train_from_iterator(["Grüße grüße n .東京"], trainers.BpeTrainer(show_progress=False))
    vectors = with_tokenizer(tiny_encoder, tmp_path / "model", tokenizer)
    found = [pieces(vectors, word) for word in ("Grüße", "gru\u0308ßen", "東京")]
    assert found == [[" Grüße"], [" grüße", "n"], ["東京"]]


def test_the_table_keeps_the_angles_of_the_encoders_inputs_and_outputs(tiny_encoder):
    found = read_encoder(str(tiny_encoder))
    ids = np.arange(3, found["architecture"]["pieces"], dtype=np.int32)
    texts = np.stack([np.full_like(ids, 1), ids, np.full_like(ids, 2)], axis=1)
    outputs = CpuEncoder(Architecture(**found["architecture"]), found["weights"])(texts)
    halves = [half - half.mean(axis=0) for half in (outputs, found["weights"]["embeddings"]["pieces"][ids])]

    def cosines(rows):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return rows @ rows.T

    vectors = static_vectors(tiny_encoder)
    expected = cosines(np.hstack([half / half.std() for half in halves]))
    np.testing.assert_allclose(cosines(vectors.reduced(32).table), expected, atol=1e-3)
    spreads = vectors.reduced(32).table.std(axis=0)
    assert spreads.max() < 1.5 * spreads.min()


@pytest.mark.slow
def test_balanced_predicts_with_neither_the_encoder_nor_its_libraries(tiny_encoder, tmp_path, monkeypatch):
    static_vectors(tiny_encoder)
    monkeypatch.setattr(CpuEncoder, "__call__", lambda *_: pytest.fail("the vectors were made twice"))
    own = DEMO | {"features.static_vectors.model": str(shutil.copytree(tiny_encoder, tmp_path / "bert"))}
    assert "weight" in train_and_evaluate(configs.load("balanced", own), tmp_path / "run")["chosen"]["static_vectors"]
    lingtext.load(tmp_path / "run").save(tmp_path / "model")
    shutil.rmtree(tmp_path / "bert")
    code = f"""import json, sys
sys.modules.update(dict.fromkeys(["jax", "sklearn", "tokenizers", "huggingface_hub", "vaderSentiment"]))
import lingtext
model = lingtext.load({str(tmp_path / "model")!r})
model.explain("a lovely day")
print(json.dumps(model.outputs((text, "") for text in {TEXTS!r}).tolist()))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ)
    expected = np.load(tmp_path / "run/heads/stack/predictions/test.npy")
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-4)


def test_lingcnn_starts_from_the_vectors_of_its_words_pieces(tiny_encoder, small):
    def tools(size):
        settings = configs.settings_of(small({"vectors.source": f"encoder:{tiny_encoder}", "vectors.size": size}))
        return {"vectors": Toolbox(settings).build(Need("vectors"))}

    words, vectors = Words(), static_vectors(tiny_encoder).reduced(8)
    words.fit([Corpus.from_tokens([["can't"]])], tools(8))
    row_of = dict(zip(words.columns, words.starting_table(tools(8)), strict=True))
    vector_of = dict(zip(vectors.pieces.to_pylist(), vectors.table, strict=True))
    np.testing.assert_allclose(row_of["coffee"], vector_of[" coffee"], rtol=1e-6)
    np.testing.assert_allclose(row_of["can't"], (vector_of[" can"] + vector_of[" t"]) / np.sqrt(2), rtol=1e-5)
    assert np.isnan(row_of["<unk>"]).all()  # it starts at random
    with pytest.raises(UserError, match="at most 32, not 33"):
        tools(33)

import json
import logging
import os
import re
from pathlib import Path

import numpy as np
import pytest

# Before JAX starts: the tests compare one device with four, on any machine.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Compiling takes most of the tests' time, and their steps are too small to gain from it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

from lingtext import config as configs  # noqa: E402
from lingtext.data import resources  # noqa: E402
from lingtext.data.sources import Source  # noqa: E402
from lingtext.main import execute  # noqa: E402
from lingtext.training.run import train_and_evaluate  # noqa: E402

# A small lingCNN on the demo posts. Tests share its compiled steps where they leave the shapes alone.
SMALL = {
    "model.filters": 8,
    "model.widths": "2,3",
    "vectors.size": 8,
    "train.batch_size": 30,
    "train.max_epochs": 3,
    "train.devices": 1,
}


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of the tests' own, and no downloads but from loopback."""
    get = resources._get

    def loopback_only(address, path):
        assert address.startswith("http://127.0.0.1:"), f"a test tried to download {address}"
        get(address, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(resources, "_get", loopback_only)
        logging.getLogger("lingtext").setLevel(logging.INFO)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of published corpora and lexicons, which cannot be shipped."""
    for folder in resources.data_dirs():
        if all((folder / part).is_dir() for part in ("semeval", "sentiment140", "lexicons", "pos")):
            return folder.resolve()
    pytest.skip("the published corpora and lexicons are not in the data folder")


@pytest.fixture(scope="session")
def small():
    return lambda overrides=None: configs.load("demo", SMALL | (overrides or {}))


@pytest.fixture(scope="session")
def small_flags():
    return ["--config=demo", *(f"--config.{key}={value}" for key, value in SMALL.items())]


@pytest.fixture(scope="session")
def trained(small, tmp_path_factory):
    """A finished run's folder. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("trained")
    train_and_evaluate(small(), folder)
    return folder


@pytest.fixture(scope="session")
def linear(tmp_path_factory):
    """A finished run of the default config on the demo posts, with a small MLP beside its stack."""
    folder = tmp_path_factory.mktemp("linear")
    mlp = {"hidden": 16, "optimizer": "adam", "learning_rate": 0.01, "max_epochs": 4}
    data = {f"data.{split}": f"demo:{split}" for split in ("train", "dev", "test")}
    train_and_evaluate(configs.load("default", data | {"heads.mlp": mlp, "train.devices": 1}), folder)
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process. Returns its status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        status = execute(["lingtext", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = Path(tmp_path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A random BERT with two layers, as its makers would save it, whose vocabulary is the demo's words."""
    import tokenizers
    from safetensors.numpy import save_file

    folder, random, size = tmp_path_factory.mktemp("bert"), np.random.default_rng(0), 16
    words = sorted({word for text in Source("demo:train").texts() for word in re.findall(r"\w+", text.lower())})
    vocabulary = {word: i for i, word in enumerate(["[UNK]", "[CLS]", "[SEP]", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": 2, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(settings))

    tables = {"word": (len(vocabulary), 1), "position": (32, 0.1), "token_type": (2, 0.1)}
    weights = {f"embeddings.{k}_embeddings.weight": random.normal(0, s, (n, size)) for k, (n, s) in tables.items()}
    norms = ["embeddings"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        shapes = {
            f"attention.{part}": (size, size) for part in ("self.query", "self.key", "self.value", "output.dense")
        }
        for name, shape in (shapes | {"intermediate.dense": (32, size), "output.dense": (size, 32)}).items():
            weights |= {
                f"{layer}.{name}.weight": random.normal(0, 0.1, shape),
                f"{layer}.{name}.bias": np.zeros(shape[0]),
            }
        norms += [f"{layer}.attention.output", f"{layer}.output"]
    for name in norms:
        weights |= {f"{name}.LayerNorm.gamma": np.ones(size), f"{name}.LayerNorm.beta": np.zeros(size)}
    save_file(
        {f"bert.{name}": array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors"
    )
    return folder

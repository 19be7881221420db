import gc
import logging
import os
from pathlib import Path

import platformdirs
import pytest

# Before JAX starts: the tests compare one device with four, on any machine.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Compiling takes most of the tests' time, and their steps are too small to gain from it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Kernels are keyed by their sources, so all sessions, their subprocesses and all checkouts can share them.
os.environ.setdefault("LINGTEXT_KERNEL_CACHE_DIR", platformdirs.user_cache_dir("lingtext-tests"))
# As in `main`: each full collection walks all that JAX and TensorFlow have imported.
gc.set_threshold(100_000)

from random_encoder import write_encoder  # noqa: E402

from lingtext import config as configs  # noqa: E402
from lingtext.data import downloads, resources  # noqa: E402
from lingtext.main import execute  # noqa: E402
from lingtext.workflow.run import train_and_evaluate  # noqa: E402

# A small lingCNN on the demo posts. Tests share its compiled steps where they leave the shapes alone.
SMALL = {
    "model.filters": 8,
    "model.widths": "2,3",
    "vectors.size": 8,
    "train.batch_size": 30,
    "train.max_epochs": 3,
    "train.devices": 1,
}


@pytest.hookimpl(tryfirst=True)  # before -m selects by marks
def pytest_collection_modifyitems(items):
    """A test of the published corpora is slow wherever they are present, so it needs no mark of its own."""
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of the tests' own, and no downloads but from loopback."""
    request = downloads._request

    def loopback_only(address, start):
        assert address.startswith("http://127.0.0.1:"), f"a test tried to download {address}"
        return request(address, start)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("LINGTEXT_MIRROR", raising=False)
        patch.setattr(downloads, "_request", loopback_only)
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
    return lambda overrides=None: configs.settings_of(configs.load("demo", SMALL | (overrides or {})))


@pytest.fixture(scope="session")
def small_flags(tmp_path_factory):
    """SMALL as a config file, so that a test can set any of its keys without repeating a flag."""
    path = tmp_path_factory.mktemp("config") / "demo.py"
    path.write_text(f"from lingtext.config import load\n\ndef get_config():\n    return load('demo', {SMALL})\n")
    return [f"--config={path}"]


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
    return write_encoder(tmp_path_factory.mktemp("bert"))

"""The accelerators' code paths, on several CPU devices."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lingtext import UserError
from lingtext.core.clock import Clock
from lingtext.extraction import feeds
from lingtext.heads import heads_of
from lingtext.heads.flax_heads import Softmax
from lingtext.models import devices
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner
from lingtext.training.loop import fit_folds
from lingtext.workflow.run import prepare


def learner_for(settings, head=None):
    return Learner(settings, head or next(iter(heads_of(settings).values())), prepare(settings), Clock())


def epoch_of(learner):
    """What one epoch leads to, and the number of calls that were done after each dispatch."""
    bundle, calls = Bundle([learner]), []
    bundle.train_epoch([0], after_call=calls.append)
    return [*(bundle.state[key] for key in ("step", "loss", "weights")), bundle.dev_outputs()], calls


@pytest.mark.slow
def test_a_scanned_epoch_on_four_devices_equals_a_fed_one(small, monkeypatch):
    settings = {"features.ngrams": {}, "train.optimizer": "sgd", "train.batch_size": 70, "train.steps_per_call": 3}
    fed, _ = epoch_of(learner_for(small(settings)))
    monkeypatch.setenv("LINGTEXT_KERNELS", "0")
    resident = small(settings | {"train.feed": "resident", "train.devices": 4})
    for most_steps, expected in ((4000, [3]), (6, [2, 3])):
        monkeypatch.setattr(feeds, "_MOST_STEPS_IN_SCAN", most_steps)
        scanned, calls = epoch_of(learner_for(resident))
        assert calls == expected
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), scanned, fed)


@pytest.mark.slow
def test_resident_rows_that_no_one_shape_suits_train_as_fed_ones_do(small, write):
    rows = "".join(
        f"{['good ', 'bad '][row % 2] * (2000 if row == 0 else 1 + row % 9)},{row % 2}\n" for row in range(70)
    )
    data = str(write("uneven.csv", "text,label\n" + rows))
    settings = {"data.train": data, "data.dev": data, "data.test": "", "train.steps_per_call": 2}
    fed, resident = (epoch_of(learner_for(small(settings | {"train.feed": feed}))) for feed in ("direct", "resident"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), resident, fed)


def test_one_long_text_does_not_pad_a_whole_epoch(small, write):
    for words, expected in ((200, True), (2000, False)):
        rows = "".join(f"{'good ' * (words if row == 0 else 5)},{row % 2}\n" for row in range(200))
        data = str(write(f"{words}.csv", "text,label\n" + rows))
        learner = learner_for(small({"data.train": data, "data.dev": data, "data.test": ""}))
        assert feeds.can_scan(learner.schedule) == expected


@pytest.mark.slow
def test_a_device_that_runs_out_of_memory_names_the_setting_to_lower(small):
    @dataclasses.dataclass
    class Greedy(Softmax):
        def loss(self, outputs, labels):
            huge = jax.lax.optimization_barrier(jnp.full((2**25, 2**22), outputs[0, 0]))  # 512 TB
            return super().loss(outputs, labels) + huge[labels, labels]

    learner = learner_for(small({"features": {"surface": {}}}), Greedy())
    with pytest.raises(UserError, match="The CPU ran out of memory. Lower train.batch_size"):
        fit_folds(learner, np.zeros(0), 0)


@pytest.fixture
def notices(monkeypatch):
    jax.devices()  # before the tests below pretend that there is other hardware
    given = []
    monkeypatch.setattr(devices, "notice", given.append)
    return given


def test_a_card_that_jax_cannot_use_gets_a_warning(notices, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    devices._warn_of_unused_cards.__wrapped__()
    assert not notices  # JAX_PLATFORMS=cpu says that the CPU is meant
    monkeypatch.delenv("JAX_PLATFORMS")
    devices._warn_of_unused_cards.__wrapped__()
    assert "a GPU that JAX cannot use, so lingtext runs on the CPU" in notices[0]


@pytest.mark.parametrize(
    ("count", "batch_size", "has_encoder", "warns"),
    [(4, 100, False, True), (4, 1024, False, False), (4, 100, True, False), (1, 100, False, False)],
)
def test_a_batch_that_is_too_small_to_split_points_to_a_sweep(
    notices, monkeypatch, count, batch_size, has_encoder, warns
):
    several = devices.Devices(count)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    several.announce(batch_size, has_encoder)
    assert ["lingtext sweep" in text for text in notices] == [True] * warns


@pytest.mark.slow
def test_the_command_for_accelerators_passes_on_a_cpu_without_tensorflow(tmp_path, write):
    write("site/tensorflow.py", "raise ImportError('This command must not need TensorFlow.')")
    write("site/sitecustomize.py", "import sys\nsys.modules['torch'] = None")  # its compiler would take minutes
    root = Path(__file__).parents[2]
    own = {"PYTHONPATH": f"{root}{os.pathsep}{tmp_path}/site", "JAX_NUM_CPU_DEVICES": "2", "LINGTEXT_DATA_DIR": "none"}
    command = [sys.executable, "-m", "experiments.accelerator", f"--output={tmp_path}/table.md"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | own)
    table = (tmp_path / "table.md").read_text()
    assert table.startswith("# 2 x cpu") and table.count("| passed |") == 17 and table.count("| lingtext |") == 4

"""Jobs of real processes: two hosts on loopback, and the signals of a scheduler."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import lingtext
from lingtext.workflow.run import train_and_evaluate

# Tables of both kinds, dropout, and batches and a dev set that four devices cannot share evenly.
MIXED = {
    "features.ngrams": {},
    "heads.mlp": {"hidden": 6},
    "train.optimizer": "sgd",
    "train.learning_rate": 0.2,
    "train.max_epochs": 2,
}

# Sends itself SIGTERM in the middle of the second epoch.
PRE_EMPTED = """import os, signal
from lingtext.extraction.batches import Schedule
batches = Schedule.batches
def interrupted(self, epoch, call, count):
    if (epoch, call) == (1, 4):
        os.kill(os.getpid(), signal.SIGTERM)
    return batches(self, epoch, call, count)
Schedule.batches = interrupted
"""


# Gloo listens on the address of the host's name, and JAX has no public setting for that. Tests stay on loopback.
ON_LOOPBACK = """from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
def cpu_client():
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    return xla_bridge.make_cpu_client(collectives)
xla_bridge.register_backend_factory("cpu", cpu_client, priority=0)
"""


def two_hosts(flags, second_flags=(), second_code=""):
    """Each one's status, stdout and stderr."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2", "--config.train.devices=0"]
    run = "from lingtext.main import main; main()"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", ON_LOOPBACK + code + run, *flags, *job, *more, f"--host_index={index}"],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, (code, more) in enumerate([("", ()), (second_code, second_flags)])
    ]
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]


@pytest.fixture(scope="module")
def alone(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train_and_evaluate(small(MIXED), folder)
    return folder


def assert_same_run(folder, other):
    ours, theirs = (json.loads((each / "results.json").read_text()) for each in (folder, other))
    np.testing.assert_allclose(*([epoch["loss"] for epoch in each["history"]] for each in (ours, theirs)), rtol=1e-5)
    assert ours["splits"]["test"]["examples"] == 90
    np.testing.assert_allclose(*(np.load(f / "heads/mlp/predictions/test.npy") for f in (folder, other)), atol=1e-4)


@pytest.fixture
def flags(small_flags, tmp_path):
    return [*small_flags, *(f"--config.{key}={value}" for key, value in MIXED.items()), f"--workdir={tmp_path}"]


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["direct", "resident"])
def test_two_hosts_train_as_one_device_does(alone, flags, tmp_path, feed):
    first, second = two_hosts([*flags, f"--config.train.feed={feed}"])
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert "in 2 hosts" in first[1] and "accuracy" not in second[1]
    assert_same_run(tmp_path, alone)
    assert {path.name for path in tmp_path.glob("checkpoints/mlp/32/weights/ocdbt.process_*")} == {
        "ocdbt.process_0",
        "ocdbt.process_1",
    }
    assert "ocdbt.process_1" in (tmp_path / "checkpoints/mlp/32/checksums.json").read_text()


@pytest.mark.slow
def test_a_signal_to_one_host_saves_both_and_one_device_goes_on(alone, flags, cli, tmp_path):
    first, second = two_hosts(flags, second_code=PRE_EMPTED)
    assert (first[0], second[0]) == (143, 143), first[2] + second[2]
    assert lingtext.load(tmp_path, step=26).step == 26
    assert cli(*flags)[0] == 0
    assert_same_run(tmp_path, alone)


@pytest.mark.slow
def test_hosts_that_differ_all_say_so(flags):
    for status, _, errors in two_hosts(flags, second_flags=["--config.seed=1"]):
        assert status == 1 and "The hosts differ in the digest of their settings" in errors


@pytest.mark.slow
def test_sigterm_saves_within_an_epoch_and_loses_no_step(alone, flags, cli, tmp_path, caplog):
    command = [sys.executable, "-c", PRE_EMPTED + "from lingtext.main import main; main()", *flags]
    assert subprocess.run(command).returncode == 143
    assert cli(*flags)[0] == 0 and "Resuming after step 22." in caplog.text  # the steps are sent in pairs
    np.testing.assert_equal(*(np.load(each / "heads/mlp/predictions/test.npy") for each in (tmp_path, alone)))

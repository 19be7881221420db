"""Which processes get the accelerators, among stand-ins for GPUs and TPUs."""

import os
import sys
import types

import pytest

from lingtext import config as configs
from lingtext.core import hardware
from lingtext.sweeps import workers
from lingtext.sweeps.placing import can_use_accelerators
from lingtext.sweeps.ray_workers import RayWorkers
from lingtext.sweeps.space import Space


@pytest.fixture
def machine(monkeypatch, tmp_path, write):
    """Returns a function that gives this machine GPUs, or PCI devices of Google's. It has four cores."""

    def equip(gpus="", pci=()):
        for slot, device in enumerate(pci):
            write(f"pci/{slot}/vendor", "0x1ae0\n"), write(f"pci/{slot}/device", f"{device}\n")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 9})
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.delenv("JAX_PLATFORMS")
    equip()
    return equip


def test_workers_keep_to_the_visible_gpus_and_the_allowed_cores(machine):
    assert workers.shares(0, 100, True) == [({}, [4]), ({}, [5]), ({}, [6]), ({}, [9])]
    assert workers.shares(0, 1, True) == [({}, [4, 5, 6, 9])]
    machine(gpus="3,1")
    third, first = ({"CUDA_VISIBLE_DEVICES": gpu} for gpu in "31")
    assert workers.shares(0, 100, True) == [(third, [4, 5]), (first, [6, 9])]
    assert [share.environment for share in workers.shares(3, 100, True)] == [third, first, third]
    assert workers.shares(0, 100, False) == [({"JAX_PLATFORMS": "cpu"}, [core]) for core in (4, 5, 6, 9)]


def test_each_tpu_chip_has_one_worker_and_the_sweep_keeps_none(machine):
    assert workers.sparing_tpus(os.getpid) == os.getpid()
    machine(pci=["0x0063", "0x0042", "0x0063"])  # two v5e chips and a network card
    assert [share.environment["TPU_VISIBLE_CHIPS"] for share in workers.shares(4, 100, True)] == ["0", "1"]
    assert workers.sparing_tpus(os.getpid) != os.getpid()


@pytest.mark.parametrize(
    ("config", "key", "values", "expected"),
    [
        ("demo", "train.l2", "0,1", True),
        ("default", "heads.stack.folds", "2,3", False),
        ("default", "data.train_rows", "20,30", False),
        ("accurate", "seed", "0,1", False),  # the encoder runs once, before the workers start
        ("accurate", "data.train_rows", "20,30", True),
    ],
)
def test_only_trials_that_run_jax_get_accelerators(config, key, values, expected):
    settings = configs.settings_of(configs.load(config, {f"sweep.over.{key}": values}))
    assert can_use_accelerators(settings, Space(settings)) == expected


@pytest.mark.parametrize(("use_accelerators", "count", "per_task"), [(True, 2, 1), (False, 16, 0)])
def test_a_ray_worker_that_had_a_gpu_is_not_reused(monkeypatch, use_accelerators, count, per_task):
    asked = {}
    ray = types.SimpleNamespace(
        is_initialized=lambda: True,
        nodes=lambda: [{"Alive": True, "Resources": {"CPU": 16, "GPU": 2}}],
        remote=lambda **options: asked.update(options) or (lambda function: function),
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    assert RayWorkers("127.0.0.1:1", 0, use_accelerators).count == count
    assert (asked["num_gpus"], asked["max_calls"]) == (per_task, per_task)


@pytest.mark.parametrize(
    ("pci", "variable", "value"), [((), "XLA_PYTHON_CLIENT_PREALLOCATE", "false"), (["0x006f"], "JAX_PLATFORMS", "cpu")]
)
def test_following_a_job_leaves_it_its_accelerator(machine, cli, monkeypatch, tmp_path, pci, variable, value):
    machine(pci=pci)
    monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("lingtext.commands.eval._follow", lambda _: print(os.environ[variable]))
    assert cli("eval", f"--workdir={tmp_path}", "--follow")[:2] == (0, f"{value}\n")
    assert variable not in os.environ

"""launch.sh and the sbatch example, among stand-ins for pip, lingtext and Slurm that note how they are called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, write):
    programs = {
        "pip": "",
        "python": "",
        "lingtext": 'exit "${STATUS:-0}"',
        "nvidia-smi": 'echo "${GPUS:-}"',
        "scontrol": r'printf "node3\nnode4\n"',
        "squeue": 'echo "$STATE"',
        "srun": '"$@"',
    }
    for name, body in programs.items():
        write(f"bin/{name}", f'#!/bin/sh\necho "{name} $*" >> "{tmp_path}/calls"\n{body}\n').chmod(0o755)

    def run(*command, **environment):
        write("calls", "")
        own = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "LINGTEXT_VENV": str(tmp_path)}
        status = subprocess.run(["bash", *command], cwd=ROOT, env=own | environment).returncode
        calls = (tmp_path / "calls").read_text().splitlines()
        assert all("--constraint constraints.txt" in call for call in calls if call.startswith("pip"))
        calls = [call.replace(" --constraint constraints.txt", "") for call in calls]
        return status, [call for call in calls if call.startswith(("pip", "python", "lingtext", "scontrol requeue"))]

    return run


def test_each_extra_is_installed_once_where_it_is_needed(run):
    assert run("launch.sh") == (0, ["pip install --editable .", "lingtext --config=demo"])
    assert run("launch.sh", "eval") == (0, ["lingtext eval"])
    assert run("launch.sh", "prepare", LINGTEXT_ACCELERATOR="cuda")[1][0] == "pip install --editable .[cuda]"
    assert run("launch.sh", "eval", GPUS="GPU 0: a card") == (0, ["lingtext eval"])
    assert run("launch.sh", "eval", TPU_WORKER_ID="0")[1][0] == "pip install --editable .[tpu]"
    assert run("launch.sh", "sweep")[1][0] == "pip install --editable .[sweep]"
    assert run("launch.sh", "--config=accurate")[1][0] == "pip install --editable .[encoder]"
    assert run("launch.sh", LINGTEXT_ACCELERATOR="gpu") == (1, [])


def test_only_the_quick_tests_leave_out_the_slow_ones(run):
    assert run("launch.sh", "test", "-x") == (0, ["pip install --editable .[dev]", "python -m pytest -x"])
    assert run("launch.sh", "test", "quick", "-x") == (0, ["python -m pytest -q -m not slow -n 2 --dist loadfile -x"])


@pytest.mark.parametrize(("device", "target"), [("0063", ".[tpu]"), ("0042", ".")], ids=["TPU v5e", "a network card"])
def test_a_tpu_is_found_on_the_pci_bus(run, write, tmp_path, device, target):
    write("uevent", f"PCI_CLASS=FF0000\nPCI_ID=1AE0:{device}\n")
    other_bus = f'case "$3" in /sys/*) set -- "$1" "$2" {tmp_path}/uevent;; esac'
    write("bin/grep", f'#!/bin/sh\n{other_bus}\nexec {shutil.which("grep")} "$@"\n').chmod(0o755)
    assert run("launch.sh", "eval")[1][0] == f"pip install --editable {target}"


def test_a_gpu_gets_the_cuda_extra(run):
    assert run("launch.sh", "eval", GPUS="GPU 0: a card")[1][0] == "pip install --editable .[cuda]"


@pytest.mark.parametrize(
    ("status", "state", "requeues"), [(0, "RUNNING", 0), (1, "RUNNING", 0), (143, "RUNNING", 1), (143, "COMPLETING", 0)]
)
def test_a_slurm_job_joins_its_nodes_and_requeues_only_when_stopped(run, status, state, requeues):
    slurm = {"JOB_ID": "10042", "STEP_NODELIST": "node[3-4]", "STEP_NUM_TASKS": "2", "PROCID": "1"}
    slurm = {f"SLURM_{name}": value for name, value in slurm.items()}
    found, calls = run("experiments/train.sbatch", "--config=semeval", STATUS=str(status), STATE=state, **slurm)
    job = "lingtext --config=semeval --coordinator=node3:20042 --hosts=2 --host_index=1"
    assert (found, calls[1:]) == (status, [job, *["scontrol requeue 10042"] * requeues])

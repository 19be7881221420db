"""Finds this machine's GPUs and TPUs without JAX, which would take their memory, and says how processes share them."""

import os
import shutil
import subprocess
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Google's PCI vendor id, and the device ids of its TPUs from v2 to 7x. launch.sh has the same list.
_GOOGLE, _TPUS = "0x1ae0", ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")

# JAX takes three quarters of a GPU's memory when it starts, unless this is in the environment by then.
SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


def visible_gpus() -> list[str]:
    """Returns the GPUs that this process may use, by their names in CUDA_VISIBLE_DEVICES."""
    if _is_kept_to_cpu():
        return []
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in named.partition("-1,")[0].split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return listing.stdout.split() if listing.returncode == 0 else []


def visible_tpus() -> list[str]:
    """Returns the TPU chips that this process may use, by their numbers in TPU_VISIBLE_CHIPS."""
    if _is_kept_to_cpu():
        return []
    if named := os.environ.get("TPU_VISIBLE_CHIPS"):
        return named.split(",")
    ids = [[(device / name).read_text().strip() for name in ("vendor", "device")] for device in _PCI_DEVICES.glob("*")]
    return list(map(str, range(sum(vendor == _GOOGLE and device in _TPUS for vendor, device in ids))))


def one_for_each_accelerator() -> list[dict[str, str]]:
    """Returns, for each GPU or TPU chip, the environment variables that give a new process that one alone."""
    alone = {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
    tpus = [{"TPU_VISIBLE_CHIPS": chip, **alone} for chip in visible_tpus()]
    return tpus or [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible_gpus()]


def beside_a_job() -> dict[str, str]:
    """Returns the environment variables for a process that runs beside a training job. A TPU cannot be shared."""
    return ON_THE_CPU if visible_tpus() else SHARING_A_GPU


def _is_kept_to_cpu() -> bool:
    return os.environ.get("JAX_PLATFORMS") == "cpu"

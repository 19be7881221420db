"""Kills a training command, runs it again, and holds its weights equal to those of a command that was left alone."""

import subprocess
import sys
import time
from pathlib import Path

from safetensors.numpy import load_file

from experiments.accelerator.checks import Check
from lingtext.core.model_files import WEIGHTS
from lingtext.core.storage import read_json
from lingtext.workdir.folder import Workdir

# An accelerator adds in no fixed order, so two runs of one command differ a little. AdaGrad would magnify that.
_ALLOWED = 1e-3
_SETTINGS = {
    "train.feed": "resident",
    "train.devices": 1,
    "train.optimizer": "sgd",
    "train.max_epochs": 8,
    "data.dev": "",
    "data.dev_share": 0,
    "data.test": "",
    "log.report": False,
    "log.tensorboard": False,
}


def run(folder: Path) -> list[Check]:
    whole, broken = Workdir(folder / "whole"), Workdir(folder / "broken")

    def command(workdir: Workdir) -> list[str]:
        settings = (f"--config.{key}={value}" for key, value in _SETTINGS.items())
        return [sys.executable, "-m", "lingtext.main", "--config=demo", f"--workdir={workdir.path}", *settings]

    def finish(workdir: Workdir) -> str:
        done = subprocess.run(command(workdir), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Training failed:\n{done.stderr}")
        return done.stderr

    finish(whole)
    head = read_json(whole.results_file)["head"]
    with subprocess.Popen(command(broken), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(p.name.isdecimal() for p in broken.head(head).checkpoints.glob("*")):
            time.sleep(0.005)
        process.kill()
    if broken.results_file.exists() or "Resuming after step" not in finish(broken):
        raise RuntimeError("The run was not killed between its first checkpoint and its end.")
    found, expected = (load_file(workdir.head(head).model / WEIGHTS) for workdir in (broken, whole))
    return [Check.of("a killed run, resumed: weights", found, expected, _ALLOWED)]

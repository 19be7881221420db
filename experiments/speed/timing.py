"""Clocks and memory gauges for rivals that take turns."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.speed import gauge
from lingtext.core.storage import read_json


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory, with that of any child processes
    accuracy: float  # on test, in percent


def python(*arguments: str, **environment: str) -> tuple[float, float, list[str]]:
    """A whole process's seconds, peak gigabytes and lines of output."""
    command = [sys.executable, gauge.__file__, *arguments]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    *lines, last = done.stdout.splitlines()
    seconds, gigabytes = map(float, last.split())
    return seconds, gigabytes, lines


def train_afresh(folder: Path, *arguments: str) -> Measured:
    """Into `folder`/run, with no features cached. Compiled steps stay from the run before."""
    for old in (folder / "run", folder / "cache/stores"):
        shutil.rmtree(old, ignore_errors=True)
    command = ("-m", "lingtext.main", f"--workdir={folder}/run", *arguments)
    seconds, gigabytes, _ = python(*command, LINGTEXT_CACHE_DIR=f"{folder}/cache")
    return Measured(seconds, gigabytes, 100 * read_json(folder / "run/results.json")["splits"]["test"]["accuracy"])


def in_turn(rivals: Mapping[str, Callable[[int], object]], rounds: int) -> dict[str, list[float]]:
    """Each one's seconds in each round, after one to warm up. They are called with the round's number."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds + 1):
        for name, run in rivals.items():
            start = time.perf_counter()
            run(number)
            seconds[name].append(time.perf_counter() - start)
    return {name: times[1:] for name, times in seconds.items()}


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median over rounds, and the range."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(set(ratios)) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"

"""Clocks and memory gauges for rivals that take turns."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from experiments.common import print_table
from experiments.speed import gauge
from lingtext.core.parallel import at_most
from lingtext.core.storage import read_json
from lingtext.text.spelling import remembered

_BLAS = ThreadpoolController()  # made once, since finding the libraries takes milliseconds


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory, with that of any child processes
    accuracy: float  # on test, in percent


def python(*arguments: str, **environment: str) -> tuple[float, float, list[str]]:
    """Runs Python, and returns the process's seconds, peak gigabytes and lines of output."""
    command = [sys.executable, gauge.__file__, *arguments]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    *lines, last = done.stdout.splitlines()
    seconds, gigabytes = map(float, last.split())
    return seconds, gigabytes, lines


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Keeps the work inside the block to one core, together with the processes that it starts.

    LIBLINEAR and fastText's prediction use one core, so lingtext is timed this way beside them. `one_core()(call)`
    returns a function that makes the call this way.
    """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with at_most(1), _BLAS.limit(limits=1):
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def train_afresh(folder: Path, *arguments: str, first_run: bool = False, metric: str = "accuracy") -> Measured:
    """Trains into `folder`/run, with no features cached.

    Compiled code stays from the run before. A `first_run` has none, like the first command after an installation.
    """
    for old in (folder / "run", folder / "cache/stores"):
        shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory() as empty:
        caches = {"LINGTEXT_CACHE_DIR": f"{folder}/cache"}
        if first_run:
            caches = {"LINGTEXT_CACHE_DIR": empty, "LINGTEXT_KERNEL_CACHE_DIR": empty}
        seconds, gigabytes, _ = python("-m", "lingtext.main", f"--workdir={folder}/run", *arguments, **caches)
    return Measured(seconds, gigabytes, 100 * read_json(folder / "run/results.json")["splits"]["test"][metric])


def in_turn(rivals: Mapping[str, Callable[[int], object]], rounds: int) -> dict[str, list[float]]:
    """Returns each rival's seconds in each round, after a round to warm up. It is called with the round's number."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds + 1):
        for name, run in rivals.items():
            start = time.perf_counter()
            run(number)
            seconds[name].append(time.perf_counter() - start)
    return {name: times[1:] for name, times in seconds.items()}


def as_if_new(predict: Callable[[], object]) -> Callable[[int], object]:
    """Returns a rival in which lingtext first forgets the unusual tokens that it met in the round before."""

    def rival(_: int) -> object:
        for cache in remembered:
            cache.cache_clear()
        return predict()

    return rival


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Returns the median ratio over the rounds, and its range."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(set(ratios)) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"


def print_processes(title: str, metric: str, rivals: Mapping[str, Callable[[], Measured]], rounds: int) -> None:
    """Has whole processes take turns, and prints their medians, with each one's speed-up over the first."""
    by_round = [[measure() for measure in rivals.values()] for _ in range(rounds)]
    runs = dict(zip(rivals, zip(*by_round, strict=True), strict=True))
    seconds, peer = {name: [each.seconds for each in found] for name, found in runs.items()}, next(iter(rivals))
    rows = [
        [name, *map(statistics.median, zip(*found, strict=True)), ratio(seconds[peer], seconds[name])]
        for name, found in runs.items()
    ]
    print_table([title, "seconds", "peak GB", metric, f"speed-up over {peer}"], rows)


def peer_process(program: ModuleType, *arguments: object) -> Measured:
    """Runs a peer's program, whose last line of output is its score as a share."""
    seconds, gigabytes, lines = python("-m", program.__name__, *map(str, arguments))
    return Measured(seconds, gigabytes, 100 * float(lines[-1]))

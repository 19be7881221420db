"""Runs a sweep's trials on a Ray cluster. Its machines must have lingtext installed, and share the files."""

import contextlib
import os
from collections.abc import Sequence

from lingtext.core import hardware
from lingtext.core.clusters import connected
from lingtext.core.parallel import thread_limits
from lingtext.sweeps.trials import Trial, run_trials


class RayWorkers:
    """Runs `count` bundles of trials at once: as many as asked, or else one for each of the cluster's GPUs or CPUs."""

    def __init__(self, address: str, asked: int, use_accelerators: bool) -> None:
        self._connection = contextlib.ExitStack()
        self._ray = ray = self._connection.enter_context(connected(address, "ray", "sweep"))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes)) if use_accelerators else 0
        self.count = asked or gpus or max(1, int(sum(node.get("CPU", 0) for node in nodes)))
        self.have_accelerators = gpus > 0
        # A worker keeps its GPU's memory for as long as it lives, so it ends after one bundle. On the CPU it stays.
        per_task = min(gpus, 1)
        self._run = ray.remote(num_cpus=1, num_gpus=per_task, max_calls=per_task, max_retries=1)(_run_in_worker)
        self._running: dict[object, Sequence[Trial]] = {}  # by Ray's reference to the result

    def start(self, trials: Sequence[Trial]) -> None:
        environment = {"LINGTEXT_THREADS": "1"} | ({} if self.have_accelerators else hardware.ON_THE_CPU)
        environment |= {name: value for name, value in os.environ.items() if name.startswith("LINGTEXT_")}
        self._running[self._run.remote(trials, os.getcwd(), environment)] = trials

    def wait(self) -> dict[Trial, str]:
        """Waits for a bundle to end. Returns why each of its trials failed, or an empty string."""
        (ended,), _ = self._ray.wait(list(self._running))
        trials = self._running.pop(ended)
        try:
            return dict(zip(trials, self._ray.get(ended), strict=True))
        except self._ray.exceptions.RayError as error:
            return dict.fromkeys(trials, f"Ray could not run it: {str(error).strip().splitlines()[-1]}")

    def close(self) -> None:
        self._connection.close()


def _run_in_worker(trials: Sequence[Trial], folder: str, environment: dict[str, str]) -> list[str]:
    os.environ |= environment
    os.environ |= thread_limits()
    os.chdir(folder)  # the config's paths may be relative
    return run_trials(trials)

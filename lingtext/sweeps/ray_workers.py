"""Runs a sweep's trials on a Ray cluster. Its machines must have lingtext installed, and share the files."""

import logging
import os

from lingtext.core.errors import UserError
from lingtext.sweeps.trials import Trial, run_trial


class RayWorkers:
    """Runs `count` trials at once: as many as asked, or else one for each of the cluster's GPUs or CPUs."""

    def __init__(self, address: str, asked: int) -> None:
        if (os.environ.get("RAY_ADDRESS") if address == "auto" else address) == "local":  # Ray would start one
            raise UserError("--ray takes a cluster that is running. Without it, the trials run on this machine.")
        try:
            import ray
        except ImportError:
            raise UserError("--ray needs Ray: pip install '.[sweep]'.") from None
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"There is no Ray cluster at {address}: {error}") from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        self.count = asked or gpus or max(1, int(sum(node.get("CPU", 0) for node in nodes)))
        # By default Ray starts a new process after each GPU task, which would lose the compiled steps.
        self._run = ray.remote(num_cpus=1, num_gpus=min(gpus, 1), max_calls=0, max_retries=1)(_run_in_worker)
        self._ray, self._running = ray, dict[ray.ObjectRef, Trial]()

    def start(self, trial: Trial) -> None:
        variables = {name: value for name, value in os.environ.items() if name.startswith("LINGTEXT_")}
        self._running[self._run.remote(trial, os.getcwd(), {"LINGTEXT_THREADS": "1"} | variables)] = trial

    def wait(self) -> tuple[Trial, str]:
        """Waits for a trial to end. Returns it, and why it failed or an empty string."""
        (ended,), _ = self._ray.wait(list(self._running))
        trial = self._running.pop(ended)
        try:
            return trial, self._ray.get(ended)
        except self._ray.exceptions.RayError as error:
            return trial, f"Ray could not run it: {str(error).strip().splitlines()[-1]}"

    def close(self) -> None:
        self._ray.shutdown()


def _run_in_worker(trial: Trial, folder: str, environment: dict[str, str]) -> str:
    os.environ |= environment
    os.chdir(folder)  # the config's paths may be relative
    return run_trial(trial)

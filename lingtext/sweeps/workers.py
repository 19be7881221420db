"""Processes on this machine that run one trial after another, and so keep their imports and compiled steps.

Nothing heavy is imported here: a worker must have its GPU and cores before a library starts its threads.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import shutil
import subprocess
import threading
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

from lingtext.core.parallel import cores

if TYPE_CHECKING:
    from lingtext.sweeps.trials import Trial

# Each worker holds a model and its optimizer, so on a large machine each gets more cores instead.
_MOST_ON_CPU = 8


def visible_gpus() -> list[str]:
    """Returns the GPUs that this process may use, by their names in CUDA_VISIBLE_DEVICES."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in named.partition("-1,")[0].split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return listing.stdout.split() if listing.returncode == 0 else []


def shares(asked: int, trials: int) -> list[tuple[str | None, list[int]]]:
    """Divides this process's GPUs and cores among `asked` workers, or a default number for 0."""
    gpus = visible_gpus()
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(cores()))
    count = min(asked or len(gpus) or min(cores(), _MOST_ON_CPU), max(trials, 1))
    edges = [i * len(allowed) // count for i in range(count + 1)]
    return [
        (gpus[i % len(gpus)] if gpus else None, allowed[edges[i] : max(edges[i + 1], edges[i] + 1)])
        for i in range(count)
    ]


class LocalWorkers:
    """Runs `count` trials at once. Each worker starts with its first trial, and is replaced if it dies."""

    def __init__(self, asked: int, trials: int) -> None:
        self._shares = shares(asked, trials)
        self.count = len(self._shares)
        self._workers: dict[int, tuple[BaseProcess, Connection]] = {}  # by slot
        self._busy: dict[int, Trial] = {}  # by slot

    def start(self, trial: Trial) -> None:
        slot = min(set(range(self.count)) - set(self._busy))
        if slot not in self._workers or not self._workers[slot][0].is_alive():
            context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
            parent_end, child_end = context.Pipe()
            process = context.Process(target=_serve, args=(child_end, *self._shares[slot]))
            process.start()
            child_end.close()
            self._workers[slot] = process, parent_end
        self._workers[slot][1].send(trial)
        self._busy[slot] = trial

    def wait(self) -> tuple[Trial, str]:
        """Waits for a trial to end. Returns it, and why it failed or an empty string."""
        ready = multiprocessing.connection.wait([self._workers[slot][1] for slot in self._busy])
        slot = next(slot for slot in self._busy if self._workers[slot][1] in ready)
        trial = self._busy.pop(slot)
        try:
            return trial, self._workers[slot][1].recv()
        except (EOFError, ConnectionError):
            process, _ = self._workers.pop(slot)
            process.join()
            return trial, f"Its worker died with status {process.exitcode}, perhaps for lack of memory."

    def close(self) -> None:
        """Stops the workers. A trial that is still training saves a checkpoint first."""
        for process, _ in self._workers.values():
            process.terminate()
        for process, _ in self._workers.values():
            process.join()


def _serve(pipe: Connection, gpu: str | None, worker_cores: list[int]) -> None:
    """A worker's main function: runs each trial that comes through the pipe, and sends back any failure."""
    os.environ |= {"TQDM_DISABLE": "1", "LINGTEXT_THREADS": str(min(len(worker_cores), cores()))}
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, worker_cores)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        from lingtext.sweeps.trials import run_trial

        while True:
            pipe.send(run_trial(pipe.recv()))


def _die_with_parent() -> None:
    """Ends this worker when the sweep dies. An orphan would keep its trial locked against a restarted sweep."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)

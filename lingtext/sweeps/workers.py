"""Processes on this machine that run one trial after another, and so keep their imports and compiled steps.

Nothing heavy is imported here: a worker must have its GPU and cores before a library starts its threads.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import shutil
import subprocess
import threading
from typing import Any

from lingtext.core.parallel import cores

# Each worker holds a model and its optimizer, so a large machine gets larger shares and not more of them.
_MOST_ON_CPU = 8


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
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
    """Each worker's GPU and cores, from those that this process may use."""
    gpus = visible_gpus()
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(cores()))
    count = min(asked or len(gpus) or min(cores(), _MOST_ON_CPU), max(trials, 1))
    edges = [i * len(allowed) // count for i in range(count + 1)]
    return [
        (gpus[i % len(gpus)] if gpus else None, allowed[edges[i] : max(edges[i + 1], edges[i] + 1)])
        for i in range(count)
    ]


class LocalWorkers:
    def __init__(self, asked: int, trials: int) -> None:
        self._shares = shares(asked, trials)
        self.count = len(self._shares)
        self._workers: dict[int, tuple[Any, Any]] = {}  # by place: the process, and the pipe to it
        self._busy: dict[int, Any] = {}  # by place: the trial

    def start(self, trial: Any) -> None:
        place = min(set(range(self.count)) - set(self._busy))
        if place not in self._workers or not self._workers[place][0].is_alive():
            context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, *self._shares[place]))
            process.start()
            theirs.close()
            self._workers[place] = process, ours
        self._workers[place][1].send(trial)
        self._busy[place] = trial

    def wait(self) -> tuple[Any, str]:
        """The next trial to end, and why it failed if it did."""
        places = {self._workers[place][1]: place for place in self._busy}
        pipe: Any = multiprocessing.connection.wait(places)[0]
        trial = self._busy.pop(places[pipe])
        try:
            return trial, pipe.recv()
        except (EOFError, ConnectionError):
            process, _ = self._workers.pop(places[pipe])
            process.join()
            return trial, f"Its worker died with status {process.exitcode}, perhaps for lack of memory."

    def close(self) -> None:
        """A trial that is still training saves a checkpoint first."""
        for process, _ in self._workers.values():
            process.terminate()
        for process, _ in self._workers.values():
            process.join()


def _serve(pipe: Any, gpu: str | None, own_cores: list[int]) -> None:
    os.environ |= {"TQDM_DISABLE": "1", "LINGTEXT_THREADS": str(min(len(own_cores), cores()))}
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, own_cores)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        from lingtext.sweeps.trials import run_trial

        while True:
            pipe.send(run_trial(pipe.recv()))


def _die_with_parent() -> None:
    """An orphan would keep its trial locked when the sweep is started again."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)

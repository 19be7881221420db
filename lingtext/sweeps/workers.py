"""Processes on this machine that run one trial after another, and so keep their imports and compiled steps.

Nothing heavy is imported here: a worker must have its accelerator and cores before a library starts its threads.
"""

from __future__ import annotations

import contextlib
import logging
import math
import multiprocessing
import multiprocessing.connection
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, NamedTuple, TypeVar, TypeVarTuple

from lingtext.core import hardware
from lingtext.core.children import die_with_parent
from lingtext.core.parallel import cores, thread_limits

if TYPE_CHECKING:
    from lingtext.sweeps.trials import Trial

# Each worker holds a model and its optimizer, so on a large machine each gets more cores instead.
_MOST_ON_CPU = 8

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Share(NamedTuple):
    """One worker's part of the machine."""

    environment: dict[str, str]  # gives it one accelerator, or none
    cores: list[int]


def shares(asked: int, trials: int, use_accelerators: bool) -> list[Share]:
    """Divides this process's accelerators and cores among `asked` workers, or a default number for 0."""
    accelerators = hardware.one_for_each_accelerator() if use_accelerators else []
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(cores()))
    count = min(asked or len(accelerators) or min(cores(), _MOST_ON_CPU), max(trials, 1))
    if accelerators and hardware.visible_tpus():  # only one process at a time can hold a chip
        count = min(count, len(accelerators))
    environments = accelerators or [{} if use_accelerators else hardware.ON_THE_CPU]
    edges = [i * len(allowed) // count for i in range(count + 1)]
    return [
        Share(environments[i % len(environments)], allowed[edges[i] : max(edges[i + 1], edges[i] + 1)])
        for i in range(count)
    ]


class LocalWorkers:
    """Runs `count` bundles of trials at once. Each worker starts with its first bundle, and is replaced if it dies."""

    def __init__(self, asked: int, trials: int, use_accelerators: bool) -> None:
        self._shares = shares(asked, trials, use_accelerators)
        self.count = len(self._shares)
        self.have_accelerators = use_accelerators and bool(hardware.one_for_each_accelerator())
        self._workers: dict[int, tuple[BaseProcess, Connection]] = {}  # by slot
        self._busy: dict[int, Sequence[Trial]] = {}  # by slot

    def start(self, trials: Sequence[Trial]) -> None:
        slot = min(set(range(self.count)) - set(self._busy))
        if slot not in self._workers or not self._workers[slot][0].is_alive():
            context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
            parent_end, child_end = context.Pipe()
            threads = math.ceil(cores() / self.count)  # under a quota, that is fewer than the worker's cores
            process = context.Process(target=_serve, args=(child_end, self._shares[slot], threads))
            process.start()
            child_end.close()
            self._workers[slot] = process, parent_end
        self._workers[slot][1].send(trials)
        self._busy[slot] = trials

    def wait(self) -> dict[Trial, str]:
        """Waits for a bundle to end. Returns why each of its trials failed, or an empty string."""
        ready = multiprocessing.connection.wait([self._workers[slot][1] for slot in self._busy])
        slot = next(slot for slot in self._busy if self._workers[slot][1] in ready)
        trials = self._busy.pop(slot)
        try:
            return dict(zip(trials, self._workers[slot][1].recv(), strict=True))
        except (EOFError, ConnectionError):
            process, _ = self._workers.pop(slot)
            process.join()
            return dict.fromkeys(trials, f"Its worker died with status {process.exitcode}, perhaps for lack of memory.")

    def close(self) -> None:
        """Stops the workers. A trial that is still training saves a checkpoint first."""
        for process, _ in self._workers.values():
            process.terminate()
        for process, _ in self._workers.values():
            process.join()


def sparing_tpus(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Calls a function that may use JAX. Where there are TPUs, it runs in a process of its own.

    A process holds the chips from its first use of JAX until it ends, and the workers could then not have them.
    """
    if not hardware.visible_tpus():
        return function(*arguments)
    level = logging.getLogger("lingtext").getEffectiveLevel()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_apart, (level,)) as pool:
        return pool.submit(function, *arguments).result()


def _start_apart(level: int) -> None:
    logger = logging.getLogger("lingtext")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(level)
    logger.propagate = False
    die_with_parent()


def _serve(pipe: Connection, share: Share, threads: int) -> None:
    """A worker's main function: runs each bundle that comes through the pipe, and sends back its failures."""
    os.environ |= {"TQDM_DISABLE": "1", "LINGTEXT_THREADS": str(min(len(share.cores), threads)), **share.environment}
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, share.cores)
    os.environ |= thread_limits()
    die_with_parent()
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        from lingtext.sweeps.trials import run_trials

        while True:
            pipe.send(run_trials(pipe.recv()))

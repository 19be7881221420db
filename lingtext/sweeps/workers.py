"""Processes on this machine that run one trial after another, and so keep their imports and compiled steps.

Nothing heavy is imported here: a worker must have its accelerator and cores before a library starts its threads.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Sequence
from multiprocessing import connection
from typing import TYPE_CHECKING, NamedTuple, TypeVar, TypeVarTuple

from lingtext.core import hardware
from lingtext.core.children import Child
from lingtext.core.errors import UserError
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
        self._workers: dict[int, Child] = {}  # by slot
        self._busy: dict[int, Sequence[Trial]] = {}  # by slot

    def start(self, trials: Sequence[Trial]) -> None:
        slot = min(set(range(self.count)) - set(self._busy))
        if slot not in self._workers or not self._workers[slot].process.is_alive():
            share = self._shares[slot]
            threads = min(len(share.cores), math.ceil(cores() / self.count))  # a CPU quota may allow fewer than it has
            environment = {"TQDM_DISABLE": "1", "LINGTEXT_THREADS": str(threads), **share.environment}
            self._workers[slot] = Child(_run_bundles, share.cores, environment=environment, imports_main=True)
        self._workers[slot].pipe.send(trials)
        self._busy[slot] = trials

    def wait(self) -> dict[Trial, str]:
        """Waits for a bundle to end. Returns why each of its trials failed, or an empty string."""
        ready = connection.wait([self._workers[slot].pipe for slot in self._busy])
        slot = next(slot for slot in self._busy if self._workers[slot].pipe in ready)
        trials, worker = self._busy.pop(slot), self._workers[slot]
        try:
            return dict(zip(trials, worker.pipe.recv(), strict=True))
        except (EOFError, ConnectionError):
            return dict.fromkeys(trials, f"Its worker {_death_of(worker)}")

    def close(self) -> None:
        """Stops the workers. A trial that is still training saves a checkpoint first."""
        for worker in self._workers.values():
            worker.process.terminate()
        for worker in self._workers.values():
            worker.process.join()


def _run_bundles(pipe: connection.Connection, own_cores: list[int]) -> None:
    """Runs in a worker: trains each bundle that comes through the pipe, and sends back its failures."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, own_cores)
    os.environ |= thread_limits()
    from lingtext.sweeps.trials import run_trials

    while True:
        pipe.send(run_trials(pipe.recv()))


def sparing_tpus(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Calls a function that may use JAX. Where there are TPUs, it runs in a process of its own.

    A process holds the chips from its first use of JAX until it ends, and the workers could then not have them.
    """
    if not hardware.visible_tpus():
        return function(*arguments)
    level = logging.getLogger("lingtext").getEffectiveLevel()
    child = Child(_call, function, arguments, level, environment={}, imports_main=True)
    try:
        result = child.pipe.recv()
    except EOFError:
        raise UserError(f"A helper process {_death_of(child)}") from None
    finally:
        child.process.terminate()  # after Ctrl-C or SIGTERM, a training run saves a checkpoint first
        child.process.join()
    if isinstance(result, Exception):
        raise result
    return result


def _call(pipe: connection.Connection, function: Callable[..., object], arguments: tuple, log_level: int) -> None:
    """Runs in a child: sends back the function's result, or the error that it raises if a user can act on it."""
    logger = logging.getLogger("lingtext")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(log_level)
    logger.propagate = False
    try:
        pipe.send(function(*arguments))
    except (UserError, OSError, MemoryError) as error:
        pipe.send(error)


def _death_of(child: Child) -> str:
    child.process.join()
    if child.process.exitcode == 1:  # Python raised an exception before the worker had a trial
        return 'died as it started. A script must be a file, and call sweep under `if __name__ == "__main__":`.'
    return f"died with status {child.process.exitcode}, perhaps for lack of memory."

"""`default` beside a tuned scikit-learn peer, on a job of every kind.

    python -m experiments.suite [--jobs=emotions,thai] [--config=NAME] [--nopeers]

lingtext gets only the flags that describe the data. Its time is its whole command on an empty cache of features, and
the peer's is its reading, tuning and fitting. Both use every core. `jobs` has the data, and `linear_peers` the peers.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments.common import print_table, run_command
from experiments.suite.jobs import JOBS, Job

CHOSEN = flags.DEFINE_list("jobs", list(JOBS), "The jobs to run.")
CONFIG = flags.DEFINE_string("config", "default", "The config to judge.")
PEERS = flags.DEFINE_bool("peers", True, "Whether to run the peers, which take most of the time.")


def compare(job: Job, folder: Path) -> Iterator[list[Any]]:
    """Yields a row for each of the job's scores. Where it has several runs, a score is their mean."""
    ours, theirs, our_seconds, their_seconds = [], [], 0.0, 0.0
    for number, run in enumerate(job.runs(folder)):
        workdir = folder / f"run{number}"
        results, seconds = run_command(f"--config={CONFIG.value}", *run.flags, empty_cache=True, workdir=workdir)
        ours.append(results["splits"].get("test") or results["splits"]["folds"])
        started = time.perf_counter()
        theirs.append(run.peer(workdir) if PEERS.value else dict.fromkeys(job.metrics, np.nan))
        our_seconds, their_seconds = our_seconds + seconds, their_seconds + time.perf_counter() - started
    for number, metric in enumerate(job.metrics):
        peer, own = (100 * float(np.mean([scores[metric] for scores in runs])) for runs in (theirs, ours))
        times = ["", ""] if number else [f"{their_seconds:.0f}", f"{our_seconds:.0f}"]
        yield ["" if number else job.title, metric, peer, own, own - peer, *times]


def rows(folder: Path) -> Iterator[list[Any]]:
    leads, started = [], time.perf_counter()
    for name in CHOSEN.value:
        (folder / name).mkdir()
        yield from (found := list(compare(JOBS[name], folder / name)))
        leads.append(np.mean([row[4] for row in found]))
    yield ["mean over the jobs", "", "", "", float(np.mean(leads)), "", ""]
    print(f"\nThe suite took {(time.perf_counter() - started) / 60:.0f} minutes.")


def main(_: list[str]) -> None:
    if unknown := set(CHOSEN.value) - set(JOBS):
        raise app.UsageError(f"There is no job {unknown.pop()}. There are {', '.join(JOBS)}.")
    run_command("--train=demo:train")  # so that Numba's compiling, done once for an installation, is not timed
    with tempfile.TemporaryDirectory() as folder:
        header = ["job", "score", "peer", f"`{CONFIG.value}`", "lead", "peer's seconds", "ours"]
        print_table(header, rows(Path(folder)))


if __name__ == "__main__":
    app.run(main)

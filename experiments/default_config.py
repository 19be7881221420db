"""The `default` config beside its tuned peers on the Zhang corpora, or with a block of noise added.

    python -m experiments.default_config [--corpora=ag_news,dbpedia] [--noise]

Needs the `bench` extra. lingtext's time is its whole command on an empty cache; the peer's is its tuning and fitting.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments import peers
from experiments.common import CORPORA, print_table, run_command
from lingtext.data.sources import Source

CHOSEN = flags.DEFINE_list("corpora", list(CORPORA), "The corpora to run.")
NOISE = flags.DEFINE_bool("noise", False, "Compares `default` with itself plus a block of noise, not with the peers.")
_NOISE = (f"--plugins={Path(__file__).with_name('noise.py')}", "--config.features.noise={}")


def compare(corpus: str) -> list[float]:
    data = (f"--train={corpus}:train", f"--test={corpus}:test")
    results, seconds = run_command(*data, empty_cache=True)
    ours = 100 * results["splits"]["test"]["accuracy"]
    if NOISE.value:
        return [ours, 100 * run_command(*data, *_NOISE)[0]["splits"]["test"]["accuracy"] - ours]
    train, test = (list(Source(f"{corpus}:{split}").examples()) for split in ("train", "test"))
    problem, start = peers.Problem(train), time.perf_counter()
    linear = problem.percent(peers.scikit_learn(problem), test)
    their_seconds = time.perf_counter() - start
    fasttext = problem.percent(peers.fasttext(problem), test)
    return [fasttext, linear, ours, ours - max(fasttext, linear), seconds, seconds / their_seconds]


def main(_: list[str]) -> None:
    def rows() -> Iterator[list[Any]]:
        found = []
        for corpus in CHOSEN.value:
            found.append(compare(corpus))
            yield [CORPORA[corpus] + " (sample)" * Source(f"{corpus}:train").is_sample, *found[-1]]
        yield ["mean", *np.mean(found, axis=0).tolist()]

    run_command("--train=demo:train")  # so that Numba's compiling, done once for an installation, is not timed
    with_peers = ["fastText", "TF-IDF + LinearSVC", "default", "lead", "seconds", "times LinearSVC's"]
    print_table(["", *(["default", "change with noise"] if NOISE.value else with_peers)], rows())


if __name__ == "__main__":
    app.run(main)

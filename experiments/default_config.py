"""The `default` config beside its tuned peers on the Zhang corpora, and with a block of noise added.

    python -m experiments.default_config [--corpora=ag_news,dbpedia]

Needs the `bench` extra. lingtext's time is its whole command on an empty cache; the peers' is their fitting alone.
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
_NOISE = (f"--plugins={Path(__file__).with_name('noise.py')}", "--config.features.noise={}")


def compare(corpus: str) -> list[float]:
    data = (f"--train={corpus}:train", f"--test={corpus}:test")
    results, seconds = run_command(*data, empty_cache=True)
    ours, noisy = (100 * each["splits"]["test"]["accuracy"] for each in (results, run_command(*data, *_NOISE)[0]))
    train, test = (list(Source(f"{corpus}:{split}").examples()) for split in ("train", "test"))
    start = time.perf_counter()
    linear = 100 * peers.accuracy(peers.scikit_learn(train), test)
    their_seconds = time.perf_counter() - start
    fasttext = 100 * peers.accuracy(peers.fasttext(train), test)
    return [fasttext, linear, ours, ours - max(fasttext, linear), noisy - ours, seconds, seconds / their_seconds]


def main(_: list[str]) -> None:
    def rows() -> Iterator[list[Any]]:
        found = []
        for corpus in CHOSEN.value:
            found.append(compare(corpus))
            yield [CORPORA[corpus] + " (sample)" * Source(f"{corpus}:train").is_sample, *found[-1]]
        yield ["mean", *np.mean(found, axis=0)[:5].tolist(), "", ""]

    run_command("--train=demo:train")  # so that Numba's compiling, done once for an installation, is not timed
    header = [
        "",
        "fastText",
        "TF-IDF + LinearSVC",
        "default",
        "lead",
        "change with noise",
        "seconds",
        "times LinearSVC's",
    ]
    print_table(header, rows())


if __name__ == "__main__":
    app.run(main)

"""The `accurate` config beside tuned fastText on the Zhang corpora. `experiments.suite` has LinearSVC on them.

    python -m experiments.accurate_config [--corpora=ag_news,dbpedia]

Needs the `bench` and `encoder` extras. The runs are kept under runs/.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import app, flags

from experiments import peers
from experiments.common import CORPORA, kept_run, print_table
from lingtext.data.sources import Source

CHOSEN = flags.DEFINE_list("corpora", list(CORPORA), "The corpora to run.")


def rows() -> Iterator[list[Any]]:
    found = []
    for corpus in CHOSEN.value:
        data = {f"data.{split}": f"{corpus}:{split}" for split in ("train", "test")}
        ours = 100 * (kept_run("accurate", data)[1]["splits"]["test"]["accuracy"] or 0)
        train, test = (list(Source(name).examples()) for name in data.values())
        problem = peers.Problem(train)
        peer = problem.percent(peers.fasttext(problem), test)
        found.append([peer, ours, ours - peer])
        yield [CORPORA[corpus] + " (sample)" * Source(f"{corpus}:train").is_sample, *found[-1]]
    yield ["mean", *np.mean(found, axis=0).tolist()]


def main(_: list[str]) -> None:
    print_table(["", "fastText", "accurate", "lead"], rows())


if __name__ == "__main__":
    app.run(main)

"""Learning curves of `default`, `balanced` and `accurate`, beside model2vec and SetFit, on samples of six corpora.

    python -m experiments.learning_curves [--system=default] [--corpora=AG,Yahoo] [--labels=10,100] [--draws=1]

Needs the `bench` extra, and the peers that static_peers.py names. Each score is kept under runs/, and is not measured
again.

`accurate` has e5-small-v2 for its encoder. All the other pretrained systems have MiniLM, so `accurate` is run with that
too. model2vec's vectors are under a tuned logistic regression, or under its own classifier, which fine-tunes them.
"""

import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments import static_peers
from experiments.common import print_table, write_csv
from experiments.plots import figure
from lingtext import config as configs
from lingtext.data.resources import data_dirs
from lingtext.data.sources import Source
from lingtext.files.rows import Row
from lingtext.workflow.run import train_and_evaluate

_CORPORA = {"AG": "ag_news", "DBpedia": "dbpedia", "Yahoo": "yahoo_answers", "Amazon-2": "amazon_review_polarity"}
_CORPORA |= {"SemEval": "semeval", "SST-5": "sst5"}
_MOST_LABELS, _TEST_ROWS = 100, 1000
_KEPT = Path("runs/learning_curves")

# Each of our systems: its config, and the changes to it.
OURS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("default", {}),
    "balanced, MiniLM": ("balanced", {}),
    "accurate, e5-small-v2": ("accurate", {}),
    "accurate, MiniLM": ("accurate", {"features.encoder.model": static_peers.MODEL, "features.encoder.prefix": ""}),
}


def train_ours(system: str, train: list[Row], test: list[Row], folder: Path) -> float:
    """Trains into `folder`/run, and returns the accuracy on test."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", train), ("test", test)):
        write_csv(folder / f"{split}.csv", rows)
    own = {f"data.{split}": f"{folder}/{split}.csv" for split in ("train", "test")} | {"log.report": False}
    config, changes = OURS[system]
    return train_and_evaluate(configs.load(config, changes | own), folder / "run")["splits"]["test"]["accuracy"] or 0


def ours(system: str, train: list[Row], test: list[Row]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return train_ours(system, train, test, Path(folder))


_SYSTEMS: dict[str, Callable[[list[Row], list[Row]], float]] = {
    **{system: functools.partial(ours, system) for system in OURS},
    "model2vec, MiniLM": static_peers.model2vec,
    "model2vec fine-tuned, MiniLM": static_peers.tuned_model2vec,
    "SetFit, MiniLM": static_peers.setfit,
}
SYSTEMS = flags.DEFINE_multi_enum("system", list(_SYSTEMS), list(_SYSTEMS), "What to train; repeat it for several.")
CORPORA = flags.DEFINE_list("corpora", list(_CORPORA), "The corpora to sample.")
LABELS = flags.DEFINE_list("labels", ["10", "30", "100"], "How many rows each class has, at most 100.")
DRAWS = flags.DEFINE_integer("draws", 3, "How many training sets of each size below 100 are drawn.", lower_bound=1)
PLOT = flags.DEFINE_string("plot", "", "A file for the curves, averaged over the corpora.")


@functools.cache
def shuffled(corpus: str, split: str) -> list[Row]:
    rows: list[Row]
    if corpus == "SST-5":  # published as `label sentence`
        path = next(path for folder in data_dirs() if (path := folder / f"other/sst5/stsa.fine.{split}").exists())
        rows = [(line[2:], line[0]) for line in Source(f"lines:{path}").texts()]
    else:
        rows = list(Source(f"{_CORPORA[corpus]}:{split}").examples())
    return [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]


def drawn(corpus: str, labels: int, draw: int) -> list[Row]:
    """Returns `labels` rows of each class. The draws are successive slices of its first 100 rows, where those last."""
    by_class = itertools.groupby(sorted(shuffled(corpus, "train"), key=lambda row: row[1]), lambda row: row[1])
    rows = [row for _, group in by_class for row in list(group)[draw * labels : (draw + 1) * labels]]
    return [rows[i] for i in np.random.default_rng(draw).permutation(len(rows))]


def accuracy(system: str, corpus: str, labels: int) -> float:
    """Returns the mean test accuracy over the draws, in percent."""
    paths = [_KEPT / system / f"{corpus}-{labels}-{draw}" for draw in range(min(DRAWS.value, _MOST_LABELS // labels))]
    for draw, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(_SYSTEMS[system](drawn(corpus, labels, draw), shuffled(corpus, "test")[:_TEST_ROWS])))
    return 100 * float(np.mean([float(path.read_text()) for path in paths]))


def main(_: list[str]) -> None:
    systems, corpora, sizes = SYSTEMS.value, CORPORA.value, list(map(int, LABELS.value))
    # [sizes, corpora, systems]
    scores = np.array(
        [[[accuracy(system, corpus, size) for system in systems] for corpus in corpora] for size in sizes]
    )
    rows = []
    for size, by_corpus in zip(sizes, scores, strict=True):
        for name, row in zip([*corpora, "mean"], [*by_corpus, by_corpus.mean(axis=0)], strict=True):
            rows.append([size, name, *(f"{score:.1f}" for score in row)])
    print_table(["labels a class", "sample", *systems], rows)
    if PLOT.value:
        with figure(Path(PLOT.value), "labels a class", f"test accuracy, mean of {len(corpora)} samples") as axes:
            axes.set_xscale("log")
            axes.set_xticks(sizes, sizes)
            axes.minorticks_off()
            for system, means in zip(systems, scores.mean(axis=1).T, strict=True):
                axes.plot(sizes, means, marker="o", label=system)


if __name__ == "__main__":
    app.run(main)

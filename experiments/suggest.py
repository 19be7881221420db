"""Labelling by `suggest` beside labelling at random, simulated with `default` on samples of the Zhang corpora.

    python -m experiments.suggest [--corpora=ag_news,dbpedia] [--seeds=3]

Both start from the same 100 random rows of a pool. `suggest` then picks 100 at a time, and the model is trained again.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import lingtext
from experiments.common import print_table
from experiments.samples import TITLES, sample, written
from lingtext import config as configs
from lingtext.files.rows import Row
from lingtext.labelling.suggesting import suggest

CORPORA = flags.DEFINE_list("corpora", "ag_news,dbpedia,yelp_review_polarity,yahoo_answers", "The corpora to run.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many pools to average over.")
_POOL, _TEST, _BATCH = 4000, 2000, 100
_SIZES = np.arange(1, 10) * _BATCH
_SHOWN = (300, 600, 900)


def simulate(corpus: str, seed: int, folder: Path) -> tuple[list[float], list[float]]:
    """Returns the test accuracy of `suggest` at each of `_SIZES`, and that of random picking at each of `_SHOWN`."""
    pool, test = sample(f"{corpus}:train", _POOL, seed), sample(f"{corpus}:test", _TEST)

    def trained(rows: list[Row]) -> tuple[lingtext.Classifier, float]:
        run = Path(tempfile.mkdtemp(dir=folder))
        config = configs.load("default", {"data.train": written(run / "rows.jsonl", rows), "log.report": False})
        lingtext.train_and_evaluate(config, run / "run", run / "store")
        model = lingtext.load(run / "run")
        return model, 100 * (model.evaluate(test)["accuracy"] or 0)

    labelled, curve = pool[:_BATCH], []
    for size in _SIZES:
        model, accuracy = trained(labelled)
        curve.append(accuracy)
        if size < _SIZES[-1]:
            labelled += [pool[i] for i in suggest(model, [text for text, _ in pool], _BATCH)]
    return curve, [trained(pool[:size])[1] for size in _SHOWN]


def summarise(corpus: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        runs = [simulate(corpus, seed, Path(folder)) for seed in range(SEEDS.value)]
    picked, random = (np.mean(curves, axis=0) for curves in zip(*runs, strict=True))
    needed = (
        f"{np.interp(random[-1], np.maximum.accumulate(picked), _SIZES):.0f}" if picked.max() >= random[-1] else "more"
    )
    pairs = (f"{ours:.1f} / {theirs:.1f}" for ours, theirs in zip(picked[np.isin(_SIZES, _SHOWN)], random, strict=True))
    return [TITLES[corpus], *pairs, needed]


def main(_: list[str]) -> None:
    header = [*(f"{size} labels: suggest / random" for size in _SHOWN), f"labels to match {_SHOWN[-1]} random ones"]
    print_table(["sample", *header], map(summarise, CORPORA.value))


if __name__ == "__main__":
    app.run(main)

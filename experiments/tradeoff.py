"""Accuracy against prediction speed on the SemEval-2015 test, for our configs and the peers.

    python -m experiments.tradeoff [--configs=fast,semeval] [--rounds=3] [--output=runs/tradeoff]

All learn from the paper's split, with seed 0. Speed is from raw text in a warm process. Needs the `bench` extra.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from absl import app, flags

import lingtext
from experiments import peers
from experiments.common import kept_run, print_table
from experiments.plots import figure
from experiments.speed.timing import in_turn
from lingtext.data.corpora.semeval import LABELS
from lingtext.data.sources import Source
from lingtext.training.metrics import score

_PEERS = {"fastText": peers.fasttext, "TF-IDF + LinearSVC": peers.scikit_learn}
_ALL = ["fast", "default", "accurate", "semeval", "semeval_distilled", "semeval_best"]
CONFIGS = flags.DEFINE_list("configs", _ALL, "Ours. Each is trained under runs/, unless it has been.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often each is timed.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", "runs/tradeoff", "How the names of the plot and the tables start.")


def ours(name: str) -> Callable[[Sequence[str]], list[Any]]:
    task: dict[str, Any] = {f"data.{split}": f"semeval:{split}" for split in ("train", "dev", "test")} | {
        "train.metric": "f1_pos_neg"
    }
    if name in ("default", "accurate"):  # so that dev stays out of training, as for the others
        task |= {"heads.stack.refit": False}
    return lingtext.load(kept_run(name, task)[0]).predict


def draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    """Each point is a speed and a score."""
    with figure(path, "tweets a second", "mean F1 of positive and negative, 2015") as axes:
        axes.set_xscale("log")
        axes.margins(0.15)
        own = [point for name, point in points.items() if name not in _PEERS]
        axes.plot(*zip(*own, strict=True), "o", label="lingtext")
        axes.plot(*zip(*map(points.__getitem__, _PEERS), strict=True), "s", color="grey", label="peers")
        for name, point in points.items():
            # The peers lie close together, so one is named on its left.
            offset, side = ((-7, -3), "right") if name == "TF-IDF + LinearSVC" else ((0, 6), "center")
            axes.annotate(name, point, offset, textcoords="offset points", ha=side, fontsize=9)


def main(_: list[str]) -> None:
    train, (texts, gold) = (
        list(Source("semeval:train").examples()),
        zip(*Source("semeval:test").examples(), strict=True),
    )
    models = {name: fit(train) for name, fit in _PEERS.items()}
    models |= {name: ours(name) for name in CONFIGS.value}
    predicted: dict[str, Sequence[str]] = {}

    def timed(name: str) -> Callable[[int], object]:
        return lambda _: predicted.update({name: models[name](texts)})

    def f1(name: str) -> float:
        truth, guess = (np.array([LABELS.index(label) for label in its]) for its in (gold, predicted[name]))
        return 100 * score(truth, guess, LABELS)["f1_pos_neg"]

    seconds = in_turn({name: timed(name) for name in models}, ROUNDS.value)
    points = {name: (len(texts) / median(seconds[name]), f1(name)) for name in models}
    draw(points, Path(f"{OUTPUT.value}.png"))
    rows = [[name, value, f"{speed:,.0f}"] for name, (speed, value) in points.items()]
    print_table(["", "F1", "tweets a second"], rows, Path(OUTPUT.value))


if __name__ == "__main__":
    app.run(main)

"""Accuracy against prediction speed on the SemEval-2015 test, for our configs and the peers.

    python -m experiments.tradeoff [--configs=fast,semeval] [--rounds=3] [--output=runs/tradeoff]

All learn from the paper's split, with seed 0. Speed is from raw text in a warm process. Needs the `bench` extra.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from absl import app, flags
from sklearn.metrics import f1_score

import lingtext
from experiments import peers
from experiments.common import kept_run, print_table
from experiments.plots import figure
from experiments.speed.timing import in_turn
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.text.vectors import Vectors

_PEERS = _FASTTEXT, _LINEAR, _LINEAR_WITH_LEXICONS = "fastText", "LinearSVC", "LinearSVC with lexicons"
_ALL = ["fast", "default", "balanced", "accurate", "semeval", "semeval_distilled", "semeval_best"]
CONFIGS = flags.DEFINE_list("configs", _ALL, "Ours. Each is trained under runs/, unless it has been.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often each is timed.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", "runs/tradeoff", "How the names of the plot and the tables start.")


def ours(name: str) -> Callable[[Sequence[str]], list[Any]]:
    task: dict[str, Any] = {}
    if not name.startswith("semeval"):
        task = {f"data.{split}": f"semeval:{split}" for split in ("train", "dev", "test")}
        task |= {"train.metric": "f1_pos_neg", "train.class_weights": "balanced"}
    if name in ("default", "balanced", "accurate"):  # so that dev stays out of training, as for the others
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
            # The peers are named below their points, which keeps them clear of ours.
            offset = (0, -13) if name in _PEERS else (0, 6)
            axes.annotate(name, point, offset, textcoords="offset points", ha="center", fontsize=9)


def f1_pos_neg(gold: Sequence[str], predicted: Sequence[str]) -> float:
    return f1_score(gold, predicted, labels=["positive", "negative"], average="macro")


def tuned_peers() -> dict[str, peers.Predict]:
    """Each gets what `semeval` has, as far as it can use it: class weights, and the lexicons or the word vectors."""
    train, dev = (list(Source(f"semeval:{split}").examples()) for split in ("train", "dev"))
    problem = peers.Problem(train, dev, f1_pos_neg, may_balance=True)
    config = configs.settings_of(configs.load("semeval"))
    lingtext.prepare(config)  # leaves the vectors in the cache
    vectors = Toolbox(config).build("vectors")
    assert isinstance(vectors, Vectors)
    return {
        _FASTTEXT: peers.fasttext(problem, vectors),
        _LINEAR: peers.scikit_learn(problem),
        _LINEAR_WITH_LEXICONS: peers.scikit_learn(problem, config.features["sentence_sentiment"]["lexicons"]),
    }


def main(_: list[str]) -> None:
    texts, gold = zip(*Source("semeval:test").examples(), strict=True)
    models = tuned_peers()
    models |= {name: ours(name) for name in CONFIGS.value}
    predicted: dict[str, Sequence[str]] = {}

    def timed(name: str) -> Callable[[int], object]:
        return lambda _: predicted.update({name: models[name](texts)})

    seconds = in_turn({name: timed(name) for name in models}, ROUNDS.value)
    points = {name: (len(texts) / median(seconds[name]), 100 * f1_pos_neg(gold, predicted[name])) for name in models}
    draw(points, Path(f"{OUTPUT.value}.png"))
    rows = [[name, value, f"{speed:,.0f}"] for name, (speed, value) in points.items()]
    print_table(["", "F1", "tweets a second"], rows, Path(OUTPUT.value))


if __name__ == "__main__":
    app.run(main)

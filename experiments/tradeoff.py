"""Accuracy against prediction speed on the SemEval-2015 test, for our configs and the peers.

    python -m experiments.tradeoff [--configs=fast,semeval] [--rounds=3] [--output=runs/tradeoff]

Needs the `bench` extra. All learn from the paper's split, with seed 0. The peers are tuned on dev and may use class
weights, and the tuned fastText may also use character n-grams and our word vectors.

Speed is for the tweets of the 2016 test as one batch in a warm process, or for the first 200 with an encoder. The peers
predict on one core, so lingtext is timed on one core as well as on all. fastText is given normalised text, whose
preparation is not timed, and the others start from raw text.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from absl import app, flags
from sklearn.metrics import f1_score

import lingtext
from experiments import peers
from experiments.common import kept_run, print_table
from experiments.plots import figure
from experiments.speed.timing import in_turn, one_core
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.text.needs import Need
from lingtext.text.vectors import Vectors

_PEERS = "fastText, untuned", "fastText, tuned", "LinearSVC", "LinearSVC with lexicons"
_TEXTS_FOR_ENCODERS = 200
_ALL = ["fast", "default", "balanced", "accurate", "semeval", "semeval_distilled", "semeval_best"]
CONFIGS = flags.DEFINE_list("configs", _ALL, "Ours. Each is trained under runs/, unless it has been.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often each is timed.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", "runs/tradeoff", "How the names of the plot and the tables start.")


def ours(name: str) -> lingtext.Classifier:
    task: dict[str, Any] = {}
    if not name.startswith("semeval"):
        task = {f"data.{split}": f"semeval:{split}" for split in ("train", "dev", "test")}
        task |= {"train.metric": "f1_pos_neg", "train.class_weights": "balanced"}
    if name in ("default", "balanced", "accurate"):  # so that dev stays out of training, as for the others
        task |= {"heads.stack.refit": False}
    return lingtext.load(kept_run(name, task)[0])


def draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    """Each point is a speed and a score."""
    with figure(path, "tweets a second, on one core", "mean F1 of positive and negative, 2015") as axes:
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
    vectors = Toolbox(config).build(Need("vectors"))
    assert isinstance(vectors, Vectors)
    lexicons = config.features["sentence_sentiment"]["lexicons"]
    models: list[peers.Predict] = [peers.FastText.trained(train, dim=10), peers.fasttext(problem, vectors)]
    models += [peers.scikit_learn(problem), peers.scikit_learn(problem, lexicons)]
    return dict(zip(_PEERS, models, strict=True))


def main(_: list[str]) -> None:
    texts, gold = zip(*Source("semeval:test").examples(), strict=True)
    tweets = list(Source("semeval:2016test").texts())
    scores: dict[str, float] = {}
    calls: dict[str, functools.partial[Any]] = {}  # each has its texts as its argument
    for name, peer in tuned_peers().items():
        scores[name], calls[name] = 100 * f1_pos_neg(gold, peer(texts)), functools.partial(peer, tweets)
        if isinstance(peer, peers.FastText):
            calls[name] = functools.partial(peer.from_normalised, list(map(peers.normalised, tweets)))
    for name in CONFIGS.value:
        model = ours(name)
        scores[name] = 100 * f1_pos_neg(gold, model.predict(texts))
        calls[name] = functools.partial(model.predict, tweets[:_TEXTS_FOR_ENCODERS] if model.has_encoder else tweets)

    rivals = {name: one_core()(call) for name, call in calls.items()}
    rivals |= {f"{name}, all cores": calls[name] for name in CONFIGS.value}
    seconds = in_turn(
        {name: functools.partial(lambda call, _: call(), call) for name, call in rivals.items()}, ROUNDS.value
    )
    points, rows = {}, []
    for name, call in calls.items():
        timed = (seconds[each] for each in (name, f"{name}, all cores") if each in seconds)
        speeds = [len(call.args[0]) / median(times) for times in timed]
        points[name] = speeds[0], scores[name]
        rows.append([name, scores[name], *(f"{speed:,.0f}" for speed in speeds), *[""] * (name in _PEERS)])
    draw(points, Path(f"{OUTPUT.value}.png"))
    print_table(["", "F1", "tweets a second, on one core", "on all cores"], rows, Path(OUTPUT.value))


if __name__ == "__main__":
    app.run(main)

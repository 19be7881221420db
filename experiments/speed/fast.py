"""`fast` and `default` beside fastText and scikit-learn, on the Sentiment140 tweets: training, then prediction.

Each rival is a whole process. lingtext starts from raw CSV with no features cached, and writes its report. fastText has
10 dimensions and bigrams, and is given normalised text, whose preparation is not timed. It is timed at several budgets,
so that it can be compared at equal accuracy. scikit-learn is LinearSVC over TF-IDF word 1-2-grams, with punctuation as
in `fast`. fastText's rate for each number of epochs, and LinearSVC's C, are chosen on dev.

fastText trains on all cores. scikit-learn uses one, so lingtext is also timed on one.
"""

import functools
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from experiments.common import print_table, write_csv
from experiments.peers import fasttext_line
from experiments.plots import figure
from experiments.speed import fast_kernels, peer_programs, prediction
from experiments.speed.timing import Measured, one_core, peer_process, ratio, train_afresh
from lingtext.core.parallel import cores
from lingtext.data.sources import Source

_TEST_ROWS, _DEV_ROWS = 60_000, 50_000
_FASTTEXT_EPOCHS, _FASTTEXT_RATES = (1, 2, 3, 5), (0.025, 0.05, 0.1, 0.2)
_COSTS = [0.1, 0.2, 0.4]
_LEVEL = 0.3  # a peer that is this many points behind counts as equally accurate
_PLOT = Path("runs/fast.png")

# A system's name and its setting.
Rival = tuple[str, str]


def write_tweets(folder: Path) -> list[str]:
    """Writes raw CSV, and the same rows normalised for fastText. Returns the test texts.

    The peers are tuned on the files `fit` and `dev`, which divide `train`.
    """
    rows = list(Source("sentiment140:train").rows())
    random.Random(0).shuffle(rows)
    test, train = rows[:_TEST_ROWS], rows[_TEST_ROWS:]
    for name, part in {"test": test, "train": train, "dev": train[:_DEV_ROWS], "fit": train[_DEV_ROWS:]}.items():
        write_csv(folder / f"{name}.csv", part)
        (folder / f"{name}.txt").write_text("".join(fasttext_line(*row) for row in part), "utf-8")
    return [row[0] for row in test]


def run(folder: Path, rounds: int) -> None:
    texts = write_tweets(folder)
    rates = {epochs: _best_fasttext_rate(folder, epochs) for epochs in _FASTTEXT_EPOCHS}
    on_dev = peer_programs.scikit_learn_accuracies(f"{folder}/fit.csv", f"{folder}/dev.csv", _COSTS)
    cost = _COSTS[np.argmax(on_dev)]

    rivals: dict[Rival, Callable[[], Measured]] = {}
    for epochs, rate in rates.items():
        rivals["fastText", f"epoch {epochs}, lr {rate}"] = functools.partial(
            _run_peer, folder, "fastText", epoch=epochs, lr=rate, thread=cores()
        )
    rivals["scikit-learn", f"C {cost}"] = functools.partial(_run_peer, folder, "scikit-learn", costs=[cost])
    for config in ("default", "fast"):
        train = functools.partial(
            train_afresh, folder, f"--config={config}", f"--train={folder}/train.csv", f"--test={folder}/test.csv"
        )
        train()  # compiles, which only the rival "first run" pays for
        rivals |= {(config, "one core"): one_core()(train), (config, "all cores"): train}
    rivals["fast", "first run"] = functools.partial(train, first_run=True)

    by_round = [{rival: measure() for rival, measure in rivals.items()} for _ in range(rounds)]
    _report({rival: [found[rival] for found in by_round] for rival in rivals})
    prediction.beside_fasttext("`fast`", folder, texts, rounds)
    fast_kernels.time_kernels(texts, rounds)


def _best_fasttext_rate(folder: Path, epochs: int) -> float:
    def on_dev(rate: float) -> float:
        model = peer_programs.train_fasttext(f"{folder}/fit.txt", epoch=epochs, lr=rate, thread=cores())
        return model.test(f"{folder}/dev.txt")[1]

    return max(_FASTTEXT_RATES, key=on_dev)


def _run_peer(folder: Path, name: str, **options: Any) -> Measured:
    files = (f"{folder}/{split}.{'txt' if name == 'fastText' else 'csv'}" for split in ("train", "test"))
    return peer_process(peer_programs, name, *files, json.dumps(options))


def _report(runs: dict[Rival, list[Measured]]) -> None:
    """Prints and plots every run, and sets each config beside its peer's quickest setting that is as accurate."""
    usual = {rival: Measured(*map(median, zip(*found, strict=True))) for rival, found in runs.items()}

    def against_peer(ours: Rival) -> str:
        peer = {"fast": "fastText", "default": "scikit-learn"}.get(ours[0])
        level = [each for each in runs if each[0] == peer and usual[each].accuracy >= usual[ours].accuracy - _LEVEL]
        if not level:
            return f"{peer} does not reach it" if peer else ""
        quickest = min(level, key=lambda rival: usual[rival].seconds)
        return f"{ratio(*([each.seconds for each in runs[name]] for name in (quickest, ours)))}, {', '.join(quickest)}"

    rows = [[*rival, *usual[rival], against_peer(rival)] for rival in runs]
    print_table(["", "setting", "seconds", "peak GB", "accuracy", "speed-up over the peer"], rows)
    with figure(_PLOT, "seconds for the whole process", "test accuracy", "lower right") as axes:
        for system in dict.fromkeys(name for name, _ in reversed(runs)):
            shown = (found for (name, setting), found in usual.items() if name == system and setting != "first run")
            points = [(found.seconds, found.accuracy) for found in shown]
            axes.plot(*zip(*points, strict=True), "o-", label=system)
        axes.set_xlim(left=0)

"""The `fast` config beside fastText and scikit-learn, on the Sentiment140 tweets: training, then prediction.

Each rival is a whole process, and is timed at several budgets so that they can be compared at equal accuracy. `fast`
starts from raw CSV with no features cached, and writes its report. fastText has 10 dimensions and bigrams, and is given
normalised text, whose preparation is not timed. scikit-learn is LinearSVC over TF-IDF word 1-2-grams, with punctuation
as in `fast`. fastText's rate for each number of epochs, and LinearSVC's C, are chosen on dev.

fastText trains on all cores. scikit-learn, and fastText's prediction, use one, so `fast` is also timed on one.
"""

import functools
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import lingtext
from experiments.common import print_table, write_csv
from experiments.peers import fasttext_line
from experiments.plots import figure
from experiments.speed import fast_kernels, peer_programs
from experiments.speed.timing import Measured, in_turn, one_core, python, ratio, train_afresh
from lingtext.core.parallel import cores
from lingtext.data.sources import Source

_TEST_ROWS, _DEV_ROWS, _SINGLE_TEXTS = 60_000, 50_000, 5000
_FASTTEXT_EPOCHS, _FASTTEXT_RATES = (1, 2, 3, 5), (0.025, 0.05, 0.1, 0.2)
_COSTS = [0.1, 0.2, 0.4]
# `fast` makes one pass over this much data, so its smaller budgets are fewer rows. It runs last as it is shipped.
_OUR_BUDGETS = {"400,000 rows": 400_000, "700,000 rows": 700_000, "as shipped": 0}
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
    rivals["fast, first run", "with compilation"] = functools.partial(_run_ours, folder, 0, first_run=True)
    rivals["fast, one core", "as shipped"] = one_core()(functools.partial(_run_ours, folder, 0))
    for title, rows in _OUR_BUDGETS.items():
        rivals["fast", title] = functools.partial(_run_ours, folder, rows)

    for rows in _OUR_BUDGETS.values():  # compiles, which only the rival "first run" pays for
        _run_ours(folder, rows)
    by_round = [{rival: measure() for rival, measure in rivals.items()} for _ in range(rounds)]
    _report({rival: [found[rival] for found in by_round] for rival in rivals})
    _time_prediction(folder, texts, rounds)
    fast_kernels.time_kernels(texts, rounds)


def _best_fasttext_rate(folder: Path, epochs: int) -> float:
    def on_dev(rate: float) -> float:
        model = peer_programs.train_fasttext(f"{folder}/fit.txt", epoch=epochs, lr=rate, thread=cores())
        return model.test(f"{folder}/dev.txt")[1]

    return max(_FASTTEXT_RATES, key=on_dev)


def _run_peer(folder: Path, name: str, **options: Any) -> Measured:
    files = (f"{folder}/{split}.{'txt' if name == 'fastText' else 'csv'}" for split in ("train", "test"))
    seconds, gigabytes, lines = python("-m", peer_programs.__name__, name, *files, json.dumps(options))
    return Measured(seconds, gigabytes, 100 * float(lines[-1]))


def _run_ours(folder: Path, rows: int, first_run: bool = False) -> Measured:
    data = f"--train={folder}/train.csv", f"--test={folder}/test.csv", f"--config.data.train_rows={rows}"
    return train_afresh(folder, "--config=fast", "--config.train.max_epochs=1", *data, first_run=first_run)


def _report(runs: dict[Rival, list[Measured]]) -> None:
    """Prints and plots every run, and sets each peer's beside the quickest of ours that is at least as accurate."""
    usual = {rival: Measured(*map(median, zip(*found, strict=True))) for rival, found in runs.items()}
    ours = sorted((rival for rival in runs if rival[0] == "fast"), key=lambda rival: usual[rival].seconds)

    def against_ours(rival: Rival) -> str:
        equal = next((own for own in ours if usual[own].accuracy >= usual[rival].accuracy), None)
        if equal is None:
            return "`fast` does not reach it"
        return ratio(*([each.seconds for each in runs[name]] for name in (rival, equal)))

    rows = [[*rival, *usual[rival], "" if rival in ours else against_ours(rival)] for rival in runs]
    print_table(["", "setting", "seconds", "peak GB", "accuracy", "times `fast`'s time to that accuracy"], rows)
    with figure(_PLOT, "seconds for the whole process", "test accuracy") as axes:
        for system in dict.fromkeys(name for name, _ in reversed(runs)):
            points = [(found.seconds, found.accuracy) for (name, _), found in usual.items() if name == system]
            axes.plot(*zip(*points, strict=True), "o-", label=system)
        axes.set_xlim(left=0)


def _time_prediction(folder: Path, texts: list[str], rounds: int) -> None:
    model = lingtext.load(folder / "run")
    peer = peer_programs.train_fasttext(f"{folder}/train.txt", epoch=1, thread=cores())
    lines = [fasttext_line(text, "").partition(" ")[2] for text in texts]
    # fastText's compiled methods are called directly, since its wrapper fails under NumPy 2.
    few = slice(_SINGLE_TEXTS)
    seconds = in_turn(
        {
            "their batch": lambda _: peer.f.multilinePredict(lines, 1, 0.0, "strict"),
            "their single": lambda _: [peer.f.predict(line, 1, 0.0, "strict") for line in lines[few]],
            "in a batch, on one core": one_core()(lambda _: model.predict(texts)),
            "in a batch, `fast` on all cores": lambda _: model.predict(texts),
            "one at a time": one_core()(lambda _: [model.predict([text]) for text in texts[few]]),
        },
        3 * rounds,
    )
    their_batch, their_single = seconds.pop("their batch"), seconds.pop("their single")
    rows = []
    for name, ours in seconds.items():
        theirs, count = (their_single, len(texts[few])) if name == "one at a time" else (their_batch, len(texts))
        rows.append([name, *(1e6 * median(each) / count for each in (ours, theirs)), ratio(theirs, ours)])
    print_table(["microseconds a text", "`fast`, from raw text", "fastText, from normalised text", "speed-up"], rows)

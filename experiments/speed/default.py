"""The `default` config beside TF-IDF with LinearSVC: training on many classes, and prediction.

LinearSVC is fitted once, while `default` also searches for C, fits its stack, refits and writes its report. LinearSVC
uses one core, so `default` is timed on one core as well as on all.
"""

import functools
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import lingtext
from experiments import many_classes
from experiments.common import print_table, write_csv
from experiments.speed import default_kernels, linear_svc
from experiments.speed.timing import (
    Measured,
    as_if_new,
    in_turn,
    one_core,
    peer_process,
    print_processes,
    ratio,
    train_afresh,
)
from lingtext.data.sources import Source
from lingtext.files.rows import Row

# LinearSVC's C, which is not searched. With a larger one it is slower, and less accurate on the hashtags.
_COST = 0.3
_TRAINING_ROWS, _TWEETS, _SINGLE_TEXTS = 10_000, 20_000, 1000


def run(folder: Path, rounds: int) -> None:
    training(folder / "hashtags", *many_classes.hashtags(), rounds)
    default_kernels.run(folder / "hashtags", rounds)
    training(folder / "addressees", *many_classes.addressees(), rounds=1)
    tweets, news = (list(Source(f"{name}:train").examples()) for name in ("sentiment140", "ag_news"))
    for name, rows, test_rows in (("tweets", tweets, _TWEETS), ("news", news, _TWEETS // 2)):
        sample = random.Random(0).sample(rows, _TRAINING_ROWS + test_rows)
        prediction(folder / name, sample[:_TRAINING_ROWS], sample[_TRAINING_ROWS:], rounds)


def training(folder: Path, train: Sequence[Row], test: Sequence[Row], rounds: int) -> None:
    """Times whole processes, from raw CSV to the accuracy on test."""
    ours = functools.partial(train_afresh, folder, *_written(folder, train, test))
    ours()  # compiles, which only the rival "first run" pays for
    rivals: dict[str, Callable[[], Measured]] = {
        "LinearSVC": lambda: peer_process(linear_svc, folder / "train.csv", folder / "test.csv", _COST),
        "`default`, one core": one_core()(ours),
        "`default`, all cores": ours,
        "`default`, all cores, first run": functools.partial(ours, first_run=True),
    }
    print_processes(folder.name, "accuracy", rivals, rounds)


def prediction(folder: Path, train: Sequence[Row], test: Sequence[Row], rounds: int) -> None:
    """Times raw texts to labels."""
    data, texts = _written(folder, train, test), [row[0] for row in test]
    accuracy = train_afresh(folder, *data).accuracy
    model = lingtext.load(folder / "run")
    singly = as_if_new(lambda: [model.predict([text]) for text in texts[:_SINGLE_TEXTS]])
    rivals: dict[str, Callable[[int], object]] = {
        "`default`, one core": one_core()(as_if_new(lambda: model.predict(texts))),
        "`default`, all cores": as_if_new(lambda: model.predict(texts)),
    }
    accuracies = dict.fromkeys(rivals, accuracy)
    for name, characters in (("LinearSVC, words and characters", True), ("LinearSVC, words only", False)):
        peer = make_pipeline(linear_svc.features(characters), LinearSVC(C=_COST)).fit(*zip(*train, strict=True))
        accuracies[name] = 100 * peer.score(*zip(*test, strict=True))
        rivals[name] = functools.partial(lambda peer, _: peer.predict(texts), peer)
    seconds = in_turn(rivals | {"singly": singly}, rounds)
    one_text = median(seconds.pop("singly")) / len(texts[:_SINGLE_TEXTS])
    rows = [
        [name, accuracies[name], 1e6 * median(times) / len(texts), ratio(times, seconds["`default`, one core"])]
        for name, times in seconds.items()
    ]
    print_table([f"{folder.name} in a batch", "accuracy", "microseconds a text", "times `default`'s on one core"], rows)
    print(f"\nOne text at a time takes `default` {1e6 * one_text:.0f} microseconds.")


def _written(folder: Path, train: Sequence[Row], test: Sequence[Row]) -> list[str]:
    """Writes the rows as CSV files, and returns the flags that name them."""
    folder.mkdir(exist_ok=True)
    for name, rows in {"train": train, "test": test}.items():
        write_csv(folder / f"{name}.csv", rows)
    return [f"--train={folder}/train.csv", f"--test={folder}/test.csv"]

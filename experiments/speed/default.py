"""The `default` config beside TF-IDF with LinearSVC: training on many classes, and prediction.

Set LINGTEXT_RELEASE to a checkout of another version, to time one text through that version too.
"""

import functools
import os
import random
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import lingtext
from experiments.common import print_table, write_csv
from experiments.speed import default_kernels, linear_svc, many_classes
from experiments.speed.timing import Measured, in_turn, python, ratio, train_afresh
from lingtext.data.sources import Source
from lingtext.files.rows import Row

# LinearSVC's C, which is not searched. With a larger one it is slower, and less accurate on the hashtags.
_COST = 0.3
_TRAINING_ROWS, _TWEETS, _SINGLE_TEXTS = 10_000, 20_000, 1000
# Prints the seconds for each text of a CSV file, none of which the loaded model has met before.
_ONE_AT_A_TIME = f"""import csv, sys, time, lingtext
model, texts = lingtext.load(sys.argv[1]), [row[0] for row in csv.reader(open(sys.argv[2], encoding="utf-8"))]
model.predict(texts[:1])
start = time.perf_counter()
for text in texts[-{_SINGLE_TEXTS}:]:
    model.predict([text])
print((time.perf_counter() - start) / {_SINGLE_TEXTS})"""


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
    data = _written(folder, train, test)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(train_afresh(folder, *data))
        seconds, gigabytes, lines = python(
            "-m", linear_svc.__name__, f"{folder}/train.csv", f"{folder}/test.csv", str(_COST)
        )
        theirs.append(Measured(seconds, gigabytes, 100 * float(lines[-1])))
    lead = ratio(*([each.seconds for each in runs] for runs in (theirs, ours)))
    rows = [
        ["`default`", *map(median, zip(*ours, strict=True)), ""],
        ["LinearSVC", *map(median, zip(*theirs, strict=True)), lead],
    ]
    print_table([folder.name, "seconds", "peak GB", "accuracy", "times `default`'s time"], rows)


def prediction(folder: Path, train: Sequence[Row], test: Sequence[Row], rounds: int) -> None:
    """Times raw texts to labels. Each round has a newly loaded model, which remembers no word from the round before."""
    data, texts = _written(folder, train, test), [row[0] for row in test]
    accuracies = {"`default`": train_afresh(folder, *data).accuracy}
    models = [lingtext.load(folder / "run") for _ in range(rounds + 1)]
    for model in models:
        model.predict(["warm"])
    rivals = {"`default`": lambda number: models[number].predict(texts)}
    for name, characters in (("LinearSVC, words and characters", True), ("LinearSVC, words only", False)):
        peer = make_pipeline(linear_svc.features(characters), LinearSVC(C=_COST)).fit(*zip(*train, strict=True))
        accuracies[name] = 100 * peer.score(*zip(*test, strict=True))
        rivals[name] = functools.partial(lambda peer, _: peer.predict(texts), peer)
    seconds = in_turn(rivals, rounds)
    rows = [
        [name, accuracies[name], 1e6 * median(times) / len(texts), ratio(times, seconds["`default`"])]
        for name, times in seconds.items()
    ]
    print_table([f"{folder.name} in a batch", "accuracy", "microseconds a text", "times `default`'s time"], rows)
    _one_at_a_time(folder, data, rounds)


def _one_at_a_time(folder: Path, data: Sequence[str], rounds: int) -> None:
    def output_in(checkout: str, *arguments: str) -> str:
        environment = os.environ | {"PYTHONPATH": checkout, "LINGTEXT_CACHE_DIR": f"{folder}/other_cache"}
        return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment, text=True)

    versions = {"this version": (str(Path(lingtext.__file__).parents[1]), f"{folder}/run")}
    if release := os.environ.get("LINGTEXT_RELEASE"):
        output_in(release, "-m", "lingtext.main", *data, f"--workdir={folder}/other", "--config.log.report=False")
        versions["the other version"] = release, f"{folder}/other"
    seconds: dict[str, list[float]] = {name: [] for name in versions}
    for _ in range(rounds):
        for name, (checkout, model) in versions.items():
            seconds[name].append(float(output_in(checkout, "-c", _ONE_AT_A_TIME, model, f"{folder}/test.csv")))
    rows = [[name, 1e6 * median(times), ratio(times, seconds["this version"])] for name, times in seconds.items()]
    print_table([f"{folder.name} one at a time", "microseconds a text", "times this version's"], rows)


def _written(folder: Path, train: Sequence[Row], test: Sequence[Row]) -> list[str]:
    """Writes the rows as CSV files, and returns the flags that name them."""
    folder.mkdir(exist_ok=True)
    for name, rows in {"train": train, "test": test}.items():
        write_csv(folder / f"{name}.csv", rows)
    return [f"--train={folder}/train.csv", f"--test={folder}/test.csv"]

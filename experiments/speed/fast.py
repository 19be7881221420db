"""The `fast` config beside fastText and scikit-learn, on the Sentiment140 tweets: training, then prediction."""

import csv
import random
from pathlib import Path
from statistics import median

import lingtext
from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.speed import peer_programs
from experiments.speed.timing import Measured, in_turn, python, ratio, train_afresh
from lingtext.data.sources import Source
from lingtext.parallel import cores

_TEST_ROWS, _SINGLE_TEXTS = 60_000, 5000


def write_tweets(folder: Path) -> list[str]:
    """Raw CSV, and the same rows normalised for fastText. Returns the test texts."""
    rows = list(Source("sentiment140:train").rows())
    random.Random(0).shuffle(rows)
    for name, part in (("test", rows[:_TEST_ROWS]), ("train", rows[_TEST_ROWS:])):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
        (folder / f"{name}.txt").write_text("".join(fasttext_line(*row) for row in part), "utf-8")
    return [row[0] for row in rows[:_TEST_ROWS]]


def run(folder: Path, rounds: int) -> None:
    texts = write_tweets(folder)

    def ours() -> Measured:
        return train_afresh(folder, "--config=fast", f"--train={folder}/train.csv", f"--test={folder}/test.csv")

    def peer(name: str) -> Measured:
        seconds, gigabytes, lines = python("-m", peer_programs.__name__, name, str(folder), str(cores()))
        return Measured(seconds, gigabytes, 100 * float(lines[-1]))

    first = ours()
    found = [(ours(), peer("fastText"), peer("scikit-learn")) for _ in range(rounds)]
    rows = [
        [name, *map(median, zip(*runs, strict=True)), ratio([r.seconds for r in runs], [r[0].seconds for r in found])]
        for name, runs in zip(("`fast`", "fastText", "TF-IDF and LinearSVC"), zip(*found, strict=True), strict=True)
    ]
    rows.insert(1, ["`fast`, with nothing compiled yet", *first, ""])
    print_table(["whole process", "seconds", "peak GB", "accuracy", "times `fast`'s time"], rows)
    _time_prediction(folder, texts, rounds)


def _time_prediction(folder: Path, texts: list[str], rounds: int) -> None:
    model, peer = lingtext.load(folder / "run"), peer_programs.train_fasttext(str(folder), cores())
    lines = [fasttext_line(text, "").partition(" ")[2] for text in texts]
    # fastText's compiled methods are called directly, since its wrapper fails under NumPy 2.
    seconds = in_turn(
        {
            "batch": lambda _: model.predict(texts),
            "their batch": lambda _: peer.f.multilinePredict(lines, 1, 0.0, "strict"),
            "single": lambda _: [model.predict([text]) for text in texts[:_SINGLE_TEXTS]],
            "their single": lambda _: [peer.f.predict(line, 1, 0.0, "strict") for line in lines[:_SINGLE_TEXTS]],
        },
        3 * rounds,
    )
    rows = []
    for name, title, count in (("batch", "in a batch", len(texts)), ("single", "one at a time", _SINGLE_TEXTS)):
        pair = seconds[name], seconds[f"their {name}"]
        rows.append([title, *(1e6 * median(each) / count for each in pair), ratio(*pair)])
    print_table(["microseconds a text", "`fast`, from raw text", "fastText, from normalised text", "ratio"], rows)

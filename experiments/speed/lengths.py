"""A whole run on reviews, and on as many texts that are ten times as long. Flax heads train for one epoch."""

import csv
import random
from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.speed.timing import ratio, train_afresh
from lingtext.data.sources import Source

_ROWS, _TIMES = 4000, (1, 10)
_CORPUS = "amazon_review_polarity"


def write_corpus(path: Path, times: int) -> None:
    """Each row joins so many reviews with one label."""
    texts: dict[str, list[str]] = {}
    for text, label in Source(f"{_CORPUS}:train").rows():
        texts.setdefault(label, []).append(text)
    chance = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ([" ".join(chance.sample(texts[label], times)), label] for label in chance.choices(list(texts), k=_ROWS))
        csv.writer(file).writerows([["text", "label"], *rows])


def run(folder: Path, rounds: int) -> None:
    for times in _TIMES:
        write_corpus(folder / f"{times}.csv", times)
    rows = []
    for config in ("fast", "default", "demo"):
        flags = f"--config={config}", "--config.data.test_share=0.1", "--config.train.max_epochs=1"
        every = [[train_afresh(folder, *flags, f"--train={folder}/{n}.csv") for n in _TIMES] for _ in range(rounds + 1)]
        found = every[1:]  # the first round compiles a step for each padded length, which would hide the growth
        short, long = (list(zip(*runs, strict=True)) for runs in zip(*found, strict=True))  # [figures][rounds] each
        rows.append([f"`{config}`", *(c for i in (0, 1) for c in (median(short[i]), ratio(long[i], short[i])))])
    print_table(["", "seconds", "growth", "peak GB", "growth"], rows)

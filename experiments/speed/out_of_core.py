"""One epoch from raw CSV on a corpus as large as Amazon's 3.6M reviews, and on a tenth of it. Needs 12 GB of disk."""

import csv
import random
from pathlib import Path
from statistics import median

from experiments.common import print_table
from experiments.speed.timing import ratio, train_afresh
from lingtext.data.sources import Source

_SIZES = (360_000, 3_600_000)
_CORPUS = "amazon_review_polarity"


def write_corpus(path: Path, rows: int) -> None:
    """Each row joins halves of two reviews with one label, around a word that no other row has."""
    halves: dict[str, list[tuple[str, str]]] = {}
    for text, label in Source(f"{_CORPUS}:train").rows():
        words = text.split()
        halves.setdefault(label, []).append((" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])))
    choose, labels = random.Random(0).choice, list(halves)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for number in range(rows):
            label = choose(labels)
            writer.writerow([f"{choose(halves[label])[0]} w{number:x} {choose(halves[label])[1]}", label])


def run(folder: Path, rounds: int) -> None:
    for size in _SIZES:
        write_corpus(folder / f"{size}.csv", size)
    for config in ("fast", "hashed_mlp"):
        flags = f"--config={config}", f"--test={_CORPUS}:test", "--config.train.max_epochs=1"
        found = [[train_afresh(folder, *flags, f"--train={folder}/{n}.csv") for n in _SIZES] for _ in range(rounds)]
        small, large = (list(zip(*runs, strict=True)) for runs in zip(*found, strict=True))  # [figures][rounds] each
        rows = [[f"{size:,} rows", *map(median, figures)] for size, figures in zip(_SIZES, (small, large), strict=True)]
        rows.append(["growth", ratio(large[0], small[0]), ratio(large[1], small[1]), ""])
        print_table([f"`{config}`", "seconds", "peak GB", "accuracy"], rows)

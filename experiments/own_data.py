"""`lingtext train --train=FILE` with no tuning flags, beside TF-IDF with a linear model that is tuned on dev.

    python -m experiments.own_data

Both then learn from dev too.
"""

import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app
from sklearn.metrics import accuracy_score

from experiments import peers
from experiments.common import print_table, run_command
from lingtext.data.resources import data_dirs
from lingtext.data.sources import Source
from lingtext.files.rows import Row

_SPLITS = ("train", "dev", "test")


def peer(splits: dict[str, list[Row]], regression: bool) -> float:
    score = (lambda gold, found: np.corrcoef(gold, found)[0, 1]) if regression else accuracy_score
    problem = peers.Problem(splits["train"], splits["dev"], score, regression, refit=True)
    return problem.percent(peers.scikit_learn(problem), splits["test"])


def compare(other: Path, scratch: Path) -> Iterator[list[Any]]:
    sst = {split: str(scratch / f"{split}.tsv") for split in _SPLITS}
    for split, name in sst.items():  # published as `label sentence`
        lines = Source(f"lines:{other}/sst5/stsa.fine.{split}").texts()
        with open(name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t").writerows([("label", "text"), *(line.split(" ", 1) for line in lines)])
    stems = {split: f"{other}/xlmt_german/{split.replace('dev', 'val')}" for split in _SPLITS}
    german = {split: f"{stem}_text.txt,label={stem}_labels.txt" for split, stem in stems.items()}
    for title, names in (("SST-5, accuracy", sst), ("German tweets, accuracy", german)):
        results, seconds = run_command(*(f"--{split}={name}" for split, name in names.items()), empty_cache=True)
        theirs = peer({split: list(Source(name).examples()) for split, name in names.items()}, regression=False)
        yield [title, theirs, 100 * results["splits"]["test"]["accuracy"], seconds]

    emobank = f"{other}/emobank/emobank.csv"
    flags = (f"--train={emobank}", "--label=V", "--task=regression", "--split_column=split")
    results, seconds = run_command(*flags, empty_cache=True)
    rows = list(Source(emobank, label="V", columns=["split"]).examples())
    theirs = peer({split: [row for row in rows if row[2] == split] for split in _SPLITS}, regression=True)
    yield ["EmoBank valence, 100 r", theirs, 100 * results["splits"]["test"]["pearson"], seconds]


def main(_: list[str]) -> None:
    other = next((folder / "other" for folder in data_dirs() if (folder / "other").is_dir()), None)
    if other is None:
        raise SystemExit("The data folder needs other/sst5, other/xlmt_german and other/emobank.")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["", "TF-IDF + LinearSVC or ridge", "lingtext", "seconds"], compare(other, Path(scratch)))


if __name__ == "__main__":
    app.run(main)

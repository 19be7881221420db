"""`lingtext train --train=FILE` with no tuning flags, beside TF-IDF with a linear model that is tuned on dev.

    python -m experiments.own_data

Both then learn from dev too. The peer is also scored without that, and gets the better of its two test scores.
"""

import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from experiments.common import print_table, run_command
from lingtext.data.resources import data_dirs
from lingtext.data.sources import Row, Source

_SPLITS = ("train", "dev", "test")


def peer(splits: dict[str, list[Row]], regression: bool) -> float:
    def scores(fit: list[Row], held_out: list[Row], costs: list[float]) -> list[float]:
        vectorizer, read = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), float if regression else str
        known, new = vectorizer.fit_transform(r[0] for r in fit), vectorizer.transform(r[0] for r in held_out)
        models = (Ridge(1 / cost) if regression else LinearSVC(C=cost, random_state=0) for cost in costs)
        found = [model.fit(known, [read(row[1]) for row in fit]).predict(new) for model in models]
        gold = np.array([read(row[1]) for row in held_out])
        return [np.corrcoef(each, gold)[0, 1] if regression else np.mean(each == gold) for each in found]

    costs = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
    best = [costs[np.argmax(scores(splits["train"], splits["dev"], costs))]]
    return max(scores(fit, splits["test"], best)[0] for fit in (splits["train"], splits["train"] + splits["dev"]))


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
        yield [title, 100 * theirs, 100 * results["splits"]["test"]["accuracy"], seconds]

    emobank = f"{other}/emobank/emobank.csv"
    flags = (f"--train={emobank}", "--label=V", "--task=regression", "--split_column=split")
    results, seconds = run_command(*flags, empty_cache=True)
    rows = list(Source(emobank, label="V", columns=["split"]).examples())
    theirs = peer({split: [row for row in rows if row[2] == split] for split in _SPLITS}, regression=True)
    yield ["EmoBank valence, 100 r", 100 * theirs, 100 * results["splits"]["test"]["pearson"], seconds]


def main(_: list[str]) -> None:
    other = next((folder / "other" for folder in data_dirs() if (folder / "other").is_dir()), None)
    if other is None:
        raise SystemExit("The data folder needs other/sst5, other/xlmt_german and other/emobank.")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["", "TF-IDF + LinearSVC or ridge", "lingtext", "seconds"], compare(other, Path(scratch)))


if __name__ == "__main__":
    app.run(main)

"""Sentiment140: 498 tweets labelled by its authors, and training tweets labelled by their emoticons."""

import csv
import io
import zipfile
from collections.abc import Iterator

from lingtext.core.storage import open_text
from lingtext.data.resources import Resource, catalogue, fetch, find

LABELS = ("negative", "neutral", "positive")
SPLITS = ("train", "test")

_POLARITY = dict(zip("024", LABELS, strict=True))


def resources(split: str) -> list[Resource]:
    """For `train`: a local sample of 1.2M tweets in 15 files, or else the authors' archive of 1.6M."""
    if split == "test":
        return [catalogue()["sentiment140/testdata.manual.2009.06.14.csv"]]
    sample = [catalogue()[f"sentiment140/train_en-{number:02}.csv"] for number in range(1, 16)]
    return sample if any(map(find, sample)) else [catalogue()["sentiment140/trainingandtestdata.zip"]]


def is_sample(split: str) -> bool:
    return len(resources(split)) > 1


def read(split: str) -> Iterator[tuple[str, str]]:
    """Texts and labels. In every layout the label is the first column and the text the last."""
    for resource in resources(split):
        path = fetch(resource)
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open("training.1600000.processed.noemoticon.csv") as member:
                rows = csv.reader(io.TextIOWrapper(member, "latin-1", newline=""))
                yield from ((row[-1], _POLARITY[row[0]]) for row in rows)
        else:
            with open_text(path, "latin-1" if split == "test" else "utf-8", newline="") as file:
                yield from ((row[-1], _POLARITY[row[0]]) for row in csv.reader(file))

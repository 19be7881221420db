"""Sentiment140: 498 tweets labelled by its authors, and training tweets labelled by their emoticons."""

import io
import zipfile
from collections.abc import Iterator

from lingtext.core.storage import open_text
from lingtext.data.resources import Resource, catalogue, fetch, find
from lingtext.files import long_cells

LABELS = ("negative", "neutral", "positive")
SPLITS = ("train", "test")

_POLARITY = dict(zip("024", LABELS, strict=True))


def resources(split: str) -> list[Resource]:
    """Returns the split's files. Train is a local sample of 1.2M tweets if there is one, or else the full 1.6M."""
    if split == "test":
        return [catalogue()["sentiment140/testdata.manual.2009.06.14.csv"]]
    sample = [catalogue()[f"sentiment140/train_en-{number:02}.csv"] for number in range(1, 16)]
    return sample if any(map(find, sample)) else [catalogue()["sentiment140/trainingandtestdata.zip"]]


def is_sample(split: str) -> bool:
    return len(resources(split)) > 1


def read(split: str) -> Iterator[tuple[str, str]]:
    """Yields texts and labels. In every edition the label is the first column and the text is the last."""
    for resource in resources(split):
        path = fetch(resource)
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open("training.1600000.processed.noemoticon.csv") as member:
                rows = long_cells.reader(io.TextIOWrapper(member, "latin-1", newline=""))
                yield from ((row[-1], _POLARITY[row[0]]) for row in rows)
        else:
            with open_text(path, "latin-1" if split == "test" else "utf-8", newline="") as file:
                yield from ((row[-1], _POLARITY[row[0]]) for row in long_cells.reader(file))

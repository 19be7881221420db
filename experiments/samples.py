"""Random samples of the published corpora, as files of a user's own, for the experiments on labelling."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from experiments.common import CORPORA
from lingtext.data.sources import Source
from lingtext.files.rows import Row

TITLES = CORPORA | {"semeval": "SemEval"}


@functools.cache
def _rows(name: str) -> list[Row]:
    """Returns the first row of each distinct text, so that a sample has no conflicts of its own."""
    return list({row[0]: row for row in reversed(list(Source(name).examples()))}.values())


def sample(name: str, rows: int, seed: int = 0) -> list[Row]:
    """Returns up to `rows` texts and labels of a corpus's split, in random order."""
    everything = _rows(name)
    return [everything[i] for i in np.random.default_rng(seed).permutation(len(everything))[:rows]]


def written(path: Path, rows: Iterable[Row]) -> str:
    """Writes texts and labels to a JSON Lines file, and returns its name."""
    path.write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows), "utf-8")
    return str(path)

"""Word vectors: trained with skip-gram, or read from a word2vec or GloVe file."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.progress import progress
from lingtext.core.settings import VectorsSettings
from lingtext.core.storage import State, format_suffix, open_bytes, open_text
from lingtext.kernels.skipgram import Skipgram
from lingtext.text.cells import LARGEST_NUMBER
from lingtext.text.corpus import Corpus

UNKNOWN = "<unk>"


@dataclasses.dataclass
class Vectors:
    """Words and their vectors."""

    words: list[str]  # most frequent first, as vector files list them
    table: np.ndarray  # float32 [words, size]

    def state(self) -> State:
        return {"words": self.words, "table": self.table}


def count_words(shards: Iterable[Corpus]) -> collections.Counter[str]:
    """Counts how often each word occurs, leaving out the types that no token uses."""
    counts: collections.Counter[str] = collections.Counter()
    for corpus in shards:
        per_type = np.bincount(corpus.ids, minlength=len(corpus.types))
        for word, count in zip(corpus.words.to_pylist(), per_type.tolist(), strict=True):
            counts[word] += count
    return +counts


def train_skipgram(shards: Iterable[Corpus], settings: VectorsSettings) -> Vectors:
    """Trains skip-gram vectors. Words rarer than `min_count` become UNKNOWN, which gets a vector too."""
    shards = list(shards)
    counts = count_words(shards)
    # A word's rank decides its random draws. Ties go by spelling, since the order of counting depends on the shards.
    frequent = [word for word, count in counts.items() if count >= settings.min_count]
    frequent.sort(key=lambda word: (-counts[word], word))
    if not frequent:
        raise UserError(f"No word of the unlabelled text occurs {settings.min_count} times. Lower vectors.min_count.")
    words = list(dict.fromkeys([UNKNOWN, *frequent]))
    vocabulary = pa.array(words)
    ids = [pc.index_in(corpus.words, vocabulary).fill_null(0).to_numpy()[corpus.ids] for corpus in shards]
    offsets = np.concatenate([[0], *(corpus.lengths for corpus in shards)]).cumsum()
    model = Skipgram(np.concatenate(ids), offsets, settings.size, settings.window)
    total = settings.epochs * (len(offsets) - 1)
    with progress("Training word vectors", total=total, unit="text", unit_scale=True) as bar:
        for texts in model.train(settings.epochs):
            bar.update(texts)
    return Vectors(words, model.vectors)


def read_vectors(path: Path) -> Vectors:
    """Reads a word2vec file (binary if named `.bin`) or a GloVe file, compressed or not."""
    return _read_binary(path) if format_suffix(path) == ".bin" else _read_text(path)


def _unrecognised(path: Path) -> UserError:
    return UserError(f"{path}: the format is not recognised as word2vec or GloVe vectors.")


def _read_binary(path: Path) -> Vectors:
    """Reads a line `COUNT SIZE`, and then each word, a space and SIZE float32s. A repeated word keeps its first row."""
    words, numbers = dict[str, None](), bytearray()
    with open_bytes(path) as file:
        if not (header := re.fullmatch(rb"\s*(\d{1,12})\s+([1-9]\d{0,5})\s*", file.readline(50))):
            raise _unrecognised(path)
        count, size = map(int, header.groups())
        for _ in progress("Reading vectors", range(count), unit="word"):
            word = b"".join(iter(lambda: file.read(1) or b" ", b" ")).lstrip(b"\n").decode(errors="replace")
            if len(row := file.read(4 * size)) < 4 * size:
                raise _unrecognised(path)
            if word not in words:
                words[word] = None
                numbers += row
    if damaged := sum("\ufffd" in word for word in words):
        notice(f"{path}: {damaged:,} words are not valid UTF-8. Each bad character was replaced by \ufffd.")
    table = np.frombuffer(numbers, np.float32).reshape(-1, size)
    if not (np.abs(table) < LARGEST_NUMBER).all():
        raise UserError(f"{path}: some of its numbers are not finite.")
    return Vectors(list(words), table)


def _read_text(path: Path) -> Vectors:
    # Words may hold any white space but the ASCII kinds, so `str.split()` would cut them.
    with open_text(path) as file:
        lines = ((n, line.rstrip(" \t\n").replace("\t", " ")) for n, line in enumerate(file, 1) if line.strip())
        try:
            first = next(lines)
            head = first[1].split(" ")
            has_header = len(head) == 2 and all(field.isdecimal() and len(field) < 19 for field in head)
            size = int(head[1]) if has_header else len([float(field) for field in head[1:]])
        except (StopIteration, ValueError):
            raise _unrecognised(path) from None
        if size == 0:
            raise _unrecognised(path)
        body = lines if has_header else itertools.chain([first], lines)
        entries = [_entry(path, n, line, size) for n, line in progress("Reading vectors", body, unit="word")]
    if has_header and len(entries) != int(head[0]):
        raise UserError(f"{path} announces {head[0]} vectors but holds {len(entries)}.")
    return Vectors([word for word, _ in entries], np.array([row for _, row in entries], np.float32).reshape(-1, size))


def _entry(path: Path, number: int, line: str, size: int) -> tuple[str, np.ndarray]:
    word, *fields = line.rsplit(" ", size)
    try:
        row = np.array(fields, float)
    except ValueError:
        row = np.zeros(0)
    # GloVe has a few words with spaces, such as ". . .". If the word ends in a number, the line has too many.
    too_long = " " in word and word.rpartition(" ")[2].lstrip("-").replace(".", "", 1).isdecimal()
    if len(row) != size or too_long or not (np.abs(row) < LARGEST_NUMBER).all():
        raise UserError(f"{path}, line {number}: expected a word and {size} finite numbers.")
    return word, row.astype(np.float32)

"""How far the kernels of `default` are from the machine's limit, on one core.

They do little arithmetic for what they fetch. So the floor of each is a loop that only reads the same cache lines, in
the same order. The tokenizer's floor is hashing each byte once.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numba
import numpy as np
import pyarrow as pa

from experiments.common import print_table
from experiments.speed.timing import in_turn, ratio
from lingtext.features.ngrams import NgramBag, PlainTexts
from lingtext.features.pipeline import Pipeline
from lingtext.kernels.dual_descent import add_rows, descend
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import hash_byte_strings
from lingtext.kernels.lanes import LANES, aligned_rows
from lingtext.kernels.products import times_dense
from lingtext.kernels.prose import find_pieces
from lingtext.kernels.vocabulary import find_columns, hash_characters, weigh_texts
from lingtext.text.hashing import utf8_of
from lingtext.text.ngrams import find_ngrams, spelling_of
from lingtext.text.piece_words import EXCEPTIONS, character_table


@numba.njit
def _fetch(words: np.ndarray, places: np.ndarray) -> int:
    total = 0
    for place in places:
        total ^= words[place]
    return total


def _fetching(table: np.ndarray, rows: np.ndarray) -> Callable[[], int]:
    """Returns a call that reads the first four bytes of these rows of a table."""
    words, places = table.view(np.int32).ravel(), (rows.astype(np.int64) * table.strides[0] // 4).astype(np.uint32)
    return lambda: _fetch(words, places)


def run(folder: Path, rounds: int) -> None:
    """Times each kernel on the character n-grams of `folder`/train.csv, with the vocabulary of `folder`/run."""
    with (folder / "train.csv").open(encoding="utf-8", newline="") as file:
        texts = pa.array([row[0] for row in csv.reader(file)][1:])
    pipeline = Pipeline.load(folder / "run/pipeline")
    corpus, bag = pipeline.read(texts), pipeline.extractors["characters"]
    assert isinstance(bag, NgramBag)
    words, matrix, idf = PlainTexts.of(corpus), bag.transform(corpus), bag.state["idf"]
    known, arrays, rows = bag.find_known(words), (matrix.indptr, matrix.indices, matrix.data), len(texts)

    index, letters = HashIndex(np.concatenate(bag.state["keys"])), hash_characters(words.data, words.bounds)
    ngrams = np.concatenate([find_ngrams(spelling_of(corpus), order).hashes for order in bag.orders])
    slots, keys = _fetching(index.slots, ngrams % np.uint64(len(index.slots))), _fetching(index.keys, known[0])

    table, duals, outputs = (aligned_rows(size, LANES) for size in (bag.width + 1, rows, rows))
    random, ones, characters = np.random.default_rng(0), np.ones(rows, np.float32), character_table()
    targets, order = random.choice(np.array([-1, 1], np.float32), (rows, LANES)), random.permutation(rows)
    # With a negligible gap below 0, every row is both scored and updated.
    problem = ones, ones, targets, True, 0.1, order, -1.0, duals, table, outputs
    in_order, shuffled = _fetching(table, matrix.indices), _fetching(table, matrix[order].indices)

    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "find_pieces": (
            lambda: find_pieces(*utf8_of(texts), characters, EXCEPTIONS),
            lambda: hash_byte_strings(*utf8_of(texts)),
        ),
        "find_columns": (
            lambda: find_columns(*letters, np.array(bag.orders), index.keys, index.slots),
            lambda: (slots(), keys()),
        ),
        "weigh_texts": (lambda: weigh_texts(*known, idf), _fetching(idf, matrix.indices)),
        "times_dense": (lambda: times_dense(*arrays, table), in_order),
        "add_rows": (lambda: add_rows(*arrays, targets, table), in_order),
        "descend": (lambda: descend(*arrays, *problem), shuffled),
    }
    print_table(
        ["kernel", "milliseconds", "floor", "times the floor"],
        [[name, *_timed(*pair, rounds)] for name, pair in pairs.items()],
    )


def _timed(kernel: Callable[[], object], floor: Callable[[], object], rounds: int) -> list[float | str]:
    seconds = in_turn({"kernel": lambda _: kernel(), "floor": lambda _: floor()}, 5 * rounds)
    return [*(1e3 * median(times) for times in seconds.values()), ratio(*seconds.values())]

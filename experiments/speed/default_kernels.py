"""How far the kernels of `default` are from their floors."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from experiments.speed.floors import Call, all_of, fetching, print_floors
from lingtext.features.ngrams import NgramBag, PlainTexts
from lingtext.inference.loading import pipeline_of
from lingtext.kernels.dual_descent import add_rows, descend
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import hash_byte_strings
from lingtext.kernels.lanes import LANES, aligned_rows
from lingtext.kernels.products import times_dense
from lingtext.kernels.prose import find_pieces
from lingtext.kernels.tfidf import find_columns, hash_characters, weigh_texts
from lingtext.text.hashing import utf8_of
from lingtext.text.ngrams import find_ngrams, spelling_of
from lingtext.text.prose import kernel_tables


def run(folder: Path, rounds: int) -> None:
    """Times each kernel on the character n-grams of `folder`/train.csv, with the vocabulary of `folder`/run."""
    with (folder / "train.csv").open(encoding="utf-8", newline="") as file:
        texts = pa.array([row[0] for row in csv.reader(file)][1:])
    pipeline = pipeline_of(folder / "run")
    corpus, bag = pipeline.read(texts), pipeline.extractors["characters"]
    assert isinstance(bag, NgramBag)
    words, matrix, idf = PlainTexts.of(corpus), sparse.csr_array(bag.transform(corpus)), bag.state["idf"]
    known, arrays, rows = bag.find_known(words), (matrix.indptr, matrix.indices, matrix.data), len(texts)

    index, letters = HashIndex(np.concatenate(bag.state["keys"])), hash_characters(words.data, words.bounds)
    ngrams = np.concatenate([find_ngrams(spelling_of(corpus), order).hashes for order in bag.orders])
    slots, keys = fetching(index.slots, ngrams % np.uint64(len(index.slots))), fetching(index.keys, known[0])

    table, duals, outputs = (aligned_rows(size, LANES) for size in (bag.width + 1, rows, rows))
    random, ones = np.random.default_rng(0), np.ones(rows, np.float32)
    targets, order = random.choice(np.array([-1, 1], np.float32), (rows, LANES)), random.permutation(rows)
    # With a negligible gap below 0, every row is both scored and updated.
    problem = ones, ones, targets, True, 0.1, order, -1.0, duals, table, outputs
    in_order, shuffled = fetching(table, matrix.indices), fetching(table, matrix[order].indices)

    pairs: dict[tuple[str, str], tuple[Call, Call]] = {
        ("tokenising", "hashing the bytes"): (
            lambda: find_pieces(*utf8_of(texts), *kernel_tables(True), False),
            lambda: hash_byte_strings(*utf8_of(texts)),
        ),
        ("looking up n-grams", "reading the same slots and keys"): (
            lambda: find_columns(*letters, np.array(bag.orders), index.keys, index.slots),
            all_of(slots, keys),
        ),
        ("TF-IDF weights", "reading each n-gram's IDF"): (
            lambda: weigh_texts(*known, *bag.weighting),
            fetching(idf, matrix.indices),
        ),
        ("a block times its weights", "reading the same rows"): (lambda: times_dense(*arrays, table), in_order),
        ("summing rows by class", "reading the same rows"): (
            lambda: add_rows(*arrays, np.arange(rows), targets, table),
            in_order,
        ),
        ("a pass of dual descent", "reading the same rows once"): (lambda: descend(*arrays, *problem), shuffled),
    }
    print_floors(pairs, rows, rounds)

"""How far the kernels of `fast` are from their floors."""

from collections.abc import Sequence

import numba
import numpy as np
import pyarrow as pa

from experiments.speed.floors import Call, all_of, fetching, print_floors
from lingtext.core.blocks import Bag
from lingtext.kernels.bags import copy_runs
from lingtext.kernels.counting import count_buckets
from lingtext.kernels.hashed_linear import score_texts
from lingtext.kernels.hashing import hash_byte_strings
from lingtext.kernels.linear_steps import SOFTMAX, train_steps
from lingtext.kernels.scanning import intern_tokens
from lingtext.text.hashing import utf8_of
from lingtext.text.scanner import character_table
from lingtext.text.tokenizers import SimpleTokenizer

_BUCKETS, _BATCH = 1 << 22, 512


@numba.njit
def _write_rows(table: np.ndarray, ids: np.ndarray) -> None:
    for row in ids:
        table[np.uint32(row), 0] += 1


def time_kernels(texts: Sequence[str], rounds: int) -> None:
    """Prints each kernel's time on one core beside its floor's, for a table of two classes."""
    strings = pa.array(texts[: len(texts) // _BATCH * _BATCH])
    (data, bounds), characters, corpus = utf8_of(strings), character_table(True), SimpleTokenizer()(strings)
    layout, hashes = np.array([[1, 0, _BUCKETS], [2, 0, _BUCKETS]]), corpus.hashes[corpus.ids]
    values, ids, offsets = count_buckets(hashes, corpus.offsets, layout, True)
    sizes, order = np.diff(offsets), np.random.default_rng(0).permutation(len(strings))
    runs = np.stack([offsets[order], sizes[order], sizes[order].cumsum() - sizes[order], order])
    packed = np.zeros_like(ids), np.zeros_like(values), np.zeros_like(ids)
    bags = _as_bags(values, ids, offsets)
    shares, targets = np.full((len(bags.ids), _BATCH), 1 / _BATCH, np.float32), np.eye(2, dtype=np.float32)[order % 2]
    rule, table = tuple(np.array([0.35, 2e-7, 0], np.float32)), np.ones((_BUCKETS + 1, 4), np.float32)
    weights = np.ones((_BUCKETS, 2), np.float32)
    model = layout, np.empty(0, np.uint64), np.empty(0, np.int32), True, False, weights, 1.0, np.zeros(2, np.float32)

    pairs: dict[tuple[str, str], tuple[Call, Call]] = {
        ("tokenising", "hashing the bytes"): (
            lambda: intern_tokens(data, bounds, characters),
            lambda: hash_byte_strings(data, bounds),
        ),
        ("counting n-grams", "copying its input and its result"): (
            lambda: count_buckets(hashes, corpus.offsets, layout, True),
            lambda: (hashes.copy(), ids.copy(), values.copy()),
        ),
        ("packing a batch", "copying as many bytes in order"): (
            lambda: copy_runs(runs, ids, values, *packed),
            lambda: list(map(np.copyto, packed, (ids, values, ids))),
        ),
        ("a training step", "adding 1 to the same rows"): (
            lambda: train_steps(*bags, targets.reshape(-1, _BATCH, 2), shares, SOFTMAX, rule, table, (0, 0)),
            lambda: _write_rows(table, ids),
        ),
        ("bytes to logits", "hashing the bytes and reading the rows"): (
            lambda: score_texts(data, bounds, characters, *model),
            all_of(lambda: hash_byte_strings(data, bounds), fetching(weights, ids)),
        ),
    }
    print_floors(pairs, len(strings), rounds)


def _as_bags(values: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> Bag:
    """Returns the texts in batches, as arrays [batches, capacity] whose padding points past the table."""
    owners, firsts = (
        np.repeat(np.arange(len(offsets) - 1, dtype=np.int32) % _BATCH, np.diff(offsets)),
        offsets[::_BATCH],
    )
    is_filled = np.arange(np.diff(firsts).max()) < np.diff(firsts)[:, None]
    bags = Bag._make(
        np.full(is_filled.shape, padding) for padding in (np.int32(_BUCKETS), np.float32(0), np.int32(_BATCH))
    )
    for padded, flat in zip(bags, (ids, values, owners), strict=True):
        padded[is_filled] = flat
    return bags

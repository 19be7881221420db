"""Counts n-grams: by hash bucket within each text, or exactly over a whole corpus."""

import numba
import numpy as np

from lingtext.kernels.hash_table import find_slot, probe
from lingtext.kernels.hashing import hash_ngram


@numba.njit(cache=True, nogil=True)
def count_buckets(hashes: np.ndarray, offsets: np.ndarray, layout: np.ndarray, unit: bool) -> tuple:
    """Hashes each text's n-grams into buckets and counts them, in one pass.

    Args:
        hashes: uint64 [tokens], the hash of each token.
        offsets: int64 [texts + 1], where each text starts in `hashes`.
        layout: int64 [orders, 3]. A row holds an n-gram order, its first column and its number of buckets.
        unit: Whether to give 1 + log(count), with each text scaled to unit length, in place of the counts.

    Returns:
        The data, indices and indptr of a CSR matrix. A text's columns are distinct, in order of first occurrence.
    """
    columns, values = np.empty(len(layout) * len(hashes), np.int32), np.empty(len(layout) * len(hashes), np.float32)
    ends, size, longest = np.zeros(len(offsets), np.int32), 0, 0
    for text in range(len(offsets) - 1):
        longest = max(longest, offsets[text + 1] - offsets[text])
    capacity = 4096
    while capacity < 2 * len(layout) * longest:
        capacity *= 2
    # One hash table over `columns` serves every text, since the entries of earlier texts count as expired.
    slots = np.zeros(capacity, np.int32)
    for text in range(len(offsets) - 1):
        first = size
        for i in range(len(layout)):
            order, base, buckets = layout[i, 0], layout[i, 1], np.uint64(layout[i, 2])
            mask = buckets - np.uint64(1)
            for start in range(offsets[text], offsets[text + 1] - order + 1):
                key = hash_ngram(hashes, start, order)
                column = base + np.int64(key % buckets if buckets & mask else key & mask)
                slot = probe(columns, slots, column, column * 0x9E3779B1 >> 12, first)
                if slots[slot] > first:
                    values[slots[slot] - 1] += 1
                else:
                    slots[slot], columns[size], values[size] = size + 1, column, 1
                    size += 1
        if unit:
            squares = 0.0
            for at in range(first, size):
                if values[at] > 1:
                    values[at] = 1 + np.log(values[at])
                squares += values[at] ** 2
            scale = np.float32(1 / np.sqrt(max(squares, 1)))
            for at in range(first, size):
                values[at] *= scale
        ends[text + 1] = size
    return values[:size], columns[:size], ends


@numba.njit(cache=True, nogil=True, inline="always")
def _sketch_cell(sketch: np.ndarray, key: np.uint64) -> np.int64:
    """Picks a cell by the high bits of a hash, since the low bits pick its slot in a hash table."""
    return np.int64(key >> np.uint64(32)) & (len(sketch) - 1)


@numba.njit(cache=True, nogil=True)
def add_to_sketch(sketch: np.ndarray, hashes: np.ndarray, offsets: np.ndarray, repeats: np.ndarray) -> None:
    """Adds n-grams to a uint8 sketch, whose cells give upper bounds on their counts, up to 255.

    Text i has the n-grams `hashes[offsets[i] : offsets[i + 1]]`, and counts `repeats[i]` times.
    """
    for text in range(len(repeats)):
        for i in range(offsets[text], offsets[text + 1]):
            cell = _sketch_cell(sketch, hashes[i])
            sketch[cell] = min(sketch[cell] + repeats[text], 255)


@numba.njit(cache=True, nogil=True)
def add_to_counts(
    keys: np.ndarray,
    counts: np.ndarray,
    slots: np.ndarray,
    size: int,
    hashes: np.ndarray,
    offsets: np.ndarray,
    text_starts: np.ndarray,
    repeats: np.ndarray,
    sketch: np.ndarray,
    threshold: int,
) -> np.ndarray:
    """Counts the n-grams whose cell in the sketch reaches `threshold`, in a hash table that has `size` entries.

    The table must have room for them all. `hashes`, `offsets` and `repeats` are as in `add_to_sketch`, and
    `text_starts` gives each text's first token. Returns the token at which each new entry first occurs.
    """
    starts, new = np.empty(len(hashes), np.int64), 0
    for text in range(len(repeats)):
        for i in range(offsets[text], offsets[text + 1]):
            if sketch[_sketch_cell(sketch, hashes[i])] >= threshold:
                slot = find_slot(keys, slots, hashes[i])
                if not slots[slot]:
                    keys[size + new], starts[new] = hashes[i], text_starts[text] + i - offsets[text]
                    new += 1
                    slots[slot] = size + new
                counts[slots[slot] - 1] += repeats[text]
    return starts[:new].copy()

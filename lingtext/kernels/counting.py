"""Counts n-grams: by hash bucket within each text, or exactly over a whole corpus."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hash_table import find_all, find_slot
from lingtext.kernels.hashing import hash_ngram
from lingtext.kernels.lanes import prefetch

# The sublinear term frequency, 1 + log(count), of the small counts. Nothing reads the entry for 0.
DAMPED = 1 + np.log(np.arange(64, dtype=np.float32).clip(1))
# A text's hash table has at least this many slots for each n-gram, so that collisions are rare.
_SLOTS_FOR_EACH = 8
_EMPTY = np.uint32(2**32 - 1)


@compiled()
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
    ends, size = np.zeros(len(offsets), np.int32), 0
    slots = np.empty(slots_for(len(layout) * longest_span(offsets)), np.uint32)
    for text in range(len(offsets) - 1):
        tokens = hashes[offsets[text] : offsets[text + 1]]
        size += count_text(tokens, layout, unit, slots, columns[size:], values[size:], None, np.int64(0))
        ends[text + 1] = size
    return values[:size], columns[:size], ends


@compiled()
def longest_span(offsets: np.ndarray) -> int:
    """Returns the largest difference between neighbouring offsets, or 0 if there is only one."""
    longest = 0
    for i in range(1, len(offsets)):
        longest = max(longest, offsets[i] - offsets[i - 1])
    return longest


@compiled()
def slots_for(ngrams: int) -> int:
    """Returns the size of the hash table for a text of this many n-grams, a power of two."""
    slots = 256
    while slots < _SLOTS_FOR_EACH * ngrams:
        slots *= 2
    return slots


@compiled(_nrt=False)
def count_text(
    hashes: np.ndarray,
    layout: np.ndarray,
    unit: bool,
    slots: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    table: np.ndarray | None,
    unknown: int,
) -> np.int64:
    """Does the work of `count_buckets` for one text, into the start of `columns` and `values`. Returns their length.

    `slots` is scratch space, uint32 [slots_for(n-grams)]. If a `table` of weights [buckets, size] is given, the text's
    rows of it are prefetched. With `unit`, so many `unknown` n-grams count towards the text's length.
    """
    size, mask = np.uint64(0), np.uint64(slots_for(len(layout) * len(hashes)) - 1)
    for slot in range(mask + np.uint64(1)):
        slots[slot] = _EMPTY
    for i in range(len(layout)):
        order, base, buckets = layout[i, 0], np.uint64(layout[i, 1]), np.uint64(layout[i, 2])
        low_bits = buckets - np.uint64(1)
        for start in range(len(hashes) - order + 1):
            key = hash_ngram(hashes, start, order)
            column = base + (key % buckets if buckets & low_bits else key & low_bits)
            if table is not None:
                prefetch(table, column, 0)
            # A branch-free append. An empty slot is read as pointing at the item just written, so the search always
            # finds the column, and the list grows only if it was found there.
            columns[size], values[size], slot = column, 0, column & mask
            place = min(np.uint64(slots[slot]), size)
            while columns[place] != np.int32(column):
                slot = (slot + np.uint64(1)) & mask
                place = min(np.uint64(slots[slot]), size)
            slots[slot] = place
            values[place] += np.float32(1)
            size += np.uint64(place == size)
    if unit:
        squares = float(unknown)
        for at in range(size):
            count = values[at]
            values[at] = DAMPED[np.uint32(count)] if count < len(DAMPED) else 1 + np.log(count)
            squares += values[at] * values[at]
        scale = np.float32(1 / np.sqrt(max(squares, 1.0)))
        for at in range(size):
            values[at] *= scale
    return np.int64(size)


@compiled(inline="always")
def _sketch_cell(sketch: np.ndarray, key: np.uint64) -> np.int64:
    """Picks a cell by the high bits of a hash, since the low bits pick its slot in a hash table."""
    return np.int64(key >> np.uint64(32)) & (len(sketch) - 1)


@compiled()
def add_to_sketch(sketch: np.ndarray, hashes: np.ndarray, offsets: np.ndarray, repeats: np.ndarray) -> None:
    """Adds n-grams to a count-min sketch with one row of uint8, whose cells bound their counts from above, up to 255.

    Text i has the n-grams `hashes[offsets[i] : offsets[i + 1]]`, and counts `repeats[i]` times.
    """
    for text in range(len(repeats)):
        for i in range(offsets[text], offsets[text + 1]):
            cell = _sketch_cell(sketch, hashes[i])
            sketch[cell] = min(sketch[cell] + repeats[text], 255)


@compiled()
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
    # Looking them all up first lets the processor wait for many cache misses at once.
    found, starts, new = find_all(keys, slots, hashes), np.empty(len(hashes), np.int64), 0
    for text in range(len(repeats)):
        for i in range(offsets[text], offsets[text + 1]):
            if found[i] >= 0:
                counts[np.uint32(found[i])] += repeats[text]
            elif sketch[_sketch_cell(sketch, hashes[i])] >= threshold:
                slot = find_slot(keys, slots, hashes[i])
                if not slots[slot]:
                    keys[size + new], starts[new] = hashes[i], text_starts[text] + i - offsets[text]
                    new += 1
                    slots[slot] = size + new
                counts[slots[slot] - 1] += repeats[text]
    return starts[:new].copy()

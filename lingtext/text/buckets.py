"""Hashed n-grams, counted in one pass over the words' hashes."""

import numba
import numpy as np

from lingtext.text.hashing import combine


@numba.njit(cache=True, nogil=True)
def count_buckets(hashes: np.ndarray, offsets: np.ndarray, layout: np.ndarray, unit: bool) -> tuple:
    """A CSR matrix's values, columns and offsets. A text's columns are distinct, in the order of their first n-gram.

    hashes  uint64 [tokens]
    layout  int64 [orders, 3]: an order, its first column, and its number of buckets
    unit    gives 1 + log count, scaled to unit length, in place of the count
    """
    columns, values = np.empty(len(layout) * len(hashes), np.int32), np.empty(len(layout) * len(hashes), np.float32)
    ends, size, longest = np.zeros(len(offsets), np.int32), 0, 0
    for text in range(len(offsets) - 1):
        longest = max(longest, offsets[text + 1] - offsets[text])
    room = 4096
    while room < 2 * len(layout) * longest:
        room *= 2
    # Where each column was last put. A place before this text's first is free, so nothing is ever cleared.
    places = np.full(room, -1, np.int32)
    for text in range(len(offsets) - 1):
        first = size
        for i in range(len(layout)):
            order, base, buckets = layout[i, 0], layout[i, 1], np.uint64(layout[i, 2])
            mask = buckets - np.uint64(1)
            for start in range(offsets[text], offsets[text + 1] - order + 1):
                key = hashes[start]
                for token in range(start + 1, start + order):
                    key = combine(key, hashes[token])
                column = base + np.int64(key % buckets if buckets & mask else key & mask)
                slot = (column * 0x9E3779B1 >> 12) & (room - 1)
                while places[slot] >= first and columns[places[slot]] != column:
                    slot = (slot + 1) & (room - 1)
                if places[slot] >= first:
                    values[places[slot]] += 1
                else:
                    places[slot], columns[size], values[size] = size, column, 1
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

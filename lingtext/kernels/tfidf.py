"""Turns texts into the TF-IDF of a vocabulary of n-grams, which are of words or of the characters in a word."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.counting import DAMPED, slots_for
from lingtext.kernels.hash_table import find_all
from lingtext.kernels.hashing import FNV_START, add_byte, finish, hash_bytes, hash_ngrams
from lingtext.kernels.utf8 import read_character

_STRIDE = 97  # of the hash table's probes. A text's columns are often consecutive, so a stride of 1 would collide


@compiled()
def hash_characters(data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits the words `data[bounds[i] : bounds[i + 1]]` into characters, and adds a space at either end.

    Returns the hash of each character, and int64 [words + 1] of where each word starts among them.
    """
    hashes, offsets = np.empty(bounds[-1] - bounds[0] + 2 * len(bounds), np.uint64), np.empty(len(bounds), np.int64)
    space = finish(add_byte(FNV_START, 32))
    size = offsets[0] = 0
    for word in range(len(bounds) - 1):
        hashes[size], size, at = space, size + 1, bounds[word]
        while at < bounds[word + 1]:
            after = at + read_character(data, at)[1]
            hashes[size], size, at = hash_bytes(data, at, after), size + 1, after
        hashes[size], size = space, size + 1
        offsets[word + 1] = size
    return hashes[:size], offsets


@compiled()
def find_columns(
    hashes: np.ndarray, offsets: np.ndarray, orders: np.ndarray, keys: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Looks up the n-grams of each run `hashes[offsets[i] : offsets[i + 1]]` in the hash table of `keys` and `slots`.

    Returns the positions in `keys` of those that are known, as int32, each run's offset, int64 [runs + 1], and the
    number of its n-grams that are unknown, int32 [runs].
    """
    ngrams, ends = hash_ngrams(hashes, offsets, orders)
    found, unknown = find_all(keys, slots, ngrams), np.empty(len(offsets) - 1, np.int32)
    kept = start = 0
    for run in range(1, len(offsets)):
        for at in range(np.uint64(start), np.uint64(ends[run])):
            found[np.uint64(kept)] = column = found[at]
            kept += column >= 0
        unknown[run - 1] = ends[run] - start - (kept - ends[run - 1])
        start, ends[run] = ends[run], kept
    return found[:kept], ends, unknown


@compiled()
def count_texts(found: np.ndarray, ends: np.ndarray, runs: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    """Returns the number of texts that have each column, int32 [width]. The arguments are those of `weigh_texts`."""
    counts = np.zeros((width, 2), np.int32)  # with the last text that has it, from 1
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            for i in range(np.uint64(ends[np.uint32(runs[at])]), np.uint64(ends[np.uint32(runs[at] + 1)])):
                column = np.uint32(found[i])
                counts[column, 0], counts[column, 1] = counts[column, 0] + (counts[column, 1] <= text), text + 1
    return counts[:, 0]


@compiled()
def weigh_texts(
    found: np.ndarray,
    ends: np.ndarray,
    unknown: np.ndarray,
    runs: np.ndarray,
    offsets: np.ndarray,
    idf: np.ndarray,
    unknown_idf: float,
) -> tuple:
    """Gives each column of a text the value (1 + log(count)) * IDF, and scales the text to unit length.

    Args:
        found: The columns from `find_columns`.
        ends: Where each of its runs starts.
        unknown: The number of unknown n-grams in each run.
        runs: int32, the runs that make up the texts. A run is a word for character n-grams, and else a whole text.
        offsets: int64 [texts + 1], where each text starts in `runs`.
        idf: float32 [columns].
        unknown_idf: The value with which each unknown n-gram counts towards its text's length.

    Returns:
        The indptr, indices and data of a CSR matrix, and each row's squared length. A text's columns are distinct, in
        order of first occurrence.
    """
    total = longest = np.int64(0)
    sizes = np.empty(len(offsets) - 1, np.int64)
    for text in range(len(offsets) - 1):
        size = np.int64(0)
        for at in range(offsets[text], offsets[text + 1]):
            size += ends[np.uint32(runs[at] + 1)] - ends[np.uint32(runs[at])]
        sizes[text], total, longest = size, total + size, max(longest, size)
    columns, values = np.empty(total + 1, np.int32), np.empty(total + 1, np.float32)
    # A slot holds a column's place in the output. The places of earlier texts count as empty, so none is ever cleared.
    indptr, slots = np.empty(len(offsets), np.int32), np.empty(slots_for(longest), np.int32)
    slots.fill(-1)
    lengths = np.empty(len(sizes), np.float32)
    last = indptr[0] = np.int64(0)
    for text in range(len(offsets) - 1):
        first, mask, missed = last, np.uint32(slots_for(sizes[text]) - 1), np.int64(0)
        for at in range(offsets[text], offsets[text + 1]):
            missed += unknown[np.uint32(runs[at])]
            for i in range(np.uint64(ends[np.uint32(runs[at])]), np.uint64(ends[np.uint32(runs[at] + 1)])):
                # A branch-free append, as in `count_text`.
                column = found[i]
                columns[np.uint64(last)], values[np.uint64(last)], slot = column, 0, np.uint32(column) & mask
                place = np.uint64(slots[slot] if slots[slot] >= first else last)
                while columns[place] != column:
                    slot = np.uint32(slot + _STRIDE) & mask
                    place = np.uint64(slots[slot] if slots[slot] >= first else last)
                slots[slot] = place
                values[place] += np.float32(1)
                last += np.int64(place) == last
        squares = 0.0
        for i in range(np.uint64(first), np.uint64(last)):
            damped = DAMPED[np.uint32(values[i])] if values[i] < len(DAMPED) else np.float32(1) + np.log(values[i])
            value = values[i] = damped * idf[np.uint32(columns[i])]
            squares += value * value
        scale = np.float32(1 / np.sqrt(squares + missed * unknown_idf * unknown_idf)) if squares else np.float32(0)
        lengths[text] = squares * scale * scale
        for i in range(np.uint64(first), np.uint64(last)):
            values[i] *= scale
        indptr[text + 1] = last
    return indptr, columns[:last], values[:last], lengths

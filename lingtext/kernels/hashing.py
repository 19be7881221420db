"""Stable 64-bit hashes of byte strings and of n-grams.

Saved models hold these hashes, so the values that the functions return must never change.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, inlined

FNV_START, FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@compiled()
def combine(left, right):  # type: ignore[no-untyped-def]
    """Mixes two hashes, uint64 scalars or arrays, into the hash of `left` followed by `right`."""
    mixed = left * np.uint64(0x9E3779B97F4A7C15) + right
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))


@compiled(inline="always")
def add_byte(value: np.uint64, byte: int) -> np.uint64:
    """Takes one step of the FNV-1a hash."""
    return (value ^ np.uint64(byte)) * FNV_PRIME


@compiled(inline="always")
def finish(value: np.uint64) -> np.uint64:
    """Mixes an FNV-1a hash after its last byte, since its low bits are too weak to index a hash table."""
    return combine(value, np.uint64(0))


@inlined
def hash_bytes(data: np.ndarray, start: int, stop: int) -> np.uint64:
    """Hashes `data[start:stop]` with FNV-1a."""
    value = FNV_START
    for at in range(start, stop):
        value = add_byte(value, data[np.uint64(at)])
    return finish(value)


@compiled()
def hash_byte_strings(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns uint64 [strings], the hash of each `data[offsets[i] : offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        hashes[i] = hash_bytes(data, offsets[i], offsets[i + 1])
    return hashes


@compiled(inline="always")
def hash_ngram(hashes: np.ndarray, start: int, order: int) -> np.uint64:
    """Hashes the `order` tokens from `start`, given each token's hash. A unigram keeps the hash of its token."""
    key = hashes[np.uint64(start)]
    for step in range(1, order):
        key = combine(key, hashes[np.uint64(start + step)])
    return key


@compiled()
def hashes_at(hashes: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns `hashes[ids]`, for which NumPy would first copy the ids to 64 bits."""
    found = np.empty(len(ids), np.uint64)
    for i in range(len(ids)):
        found[i] = hashes[np.uint32(ids[i])]
    return found


@compiled()
def hash_runs(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns uint64 [runs]: each `hashes[offsets[i] : offsets[i + 1]]` hashed as one n-gram, or 0 if it is empty."""
    result = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(result)):
        if offsets[i] < offsets[i + 1]:
            result[i] = hash_ngram(hashes, offsets[i], offsets[i + 1] - offsets[i])
    return result


@compiled()
def hash_ngrams(hashes: np.ndarray, offsets: np.ndarray, orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes the n-grams of these orders in each run of tokens `hashes[offsets[i] : offsets[i + 1]]`.

    Returns their hashes, uint64 [n-grams], and the offset of each run among them, int64 [runs + 1].
    """
    ngrams, ends = np.empty(len(orders) * len(hashes), np.uint64), np.empty(len(offsets), np.int64)
    size = ends[0] = 0
    for run in range(len(offsets) - 1):
        for order in orders:
            for start in range(offsets[run], offsets[run + 1] - order + 1):
                ngrams[np.uint64(size)] = hash_ngram(hashes, start, order)
                size += 1
        ends[run + 1] = size
    return ngrams[:size], ends

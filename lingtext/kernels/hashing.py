"""Stable 64-bit hashes of byte strings and of n-grams.

Saved models hold these hashes, so the values that the functions return must never change.
"""

import numpy as np

from lingtext.kernels.compiling import compiled

FNV_START = np.uint64(0xCBF29CE484222325)


@compiled()
def combine(left, right):  # type: ignore[no-untyped-def]
    """Mixes two hashes, uint64 scalars or arrays, into the hash of `left` followed by `right`."""
    mixed = left * np.uint64(0x9E3779B97F4A7C15) + right
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))


@compiled(inline="always")
def add_byte(value: np.uint64, byte: int) -> np.uint64:
    """Takes one step of the FNV-1a hash."""
    return (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)


@compiled(inline="always")
def finish(value: np.uint64) -> np.uint64:
    """Mixes an FNV-1a hash after its last byte, since its low bits are too weak to index a hash table."""
    return combine(value, np.uint64(0))


@compiled(inline="always")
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
def hash_runs(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns uint64 [runs]: each `hashes[offsets[i] : offsets[i + 1]]` hashed as one n-gram, or 0 if it is empty."""
    result = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(result)):
        if offsets[i] < offsets[i + 1]:
            result[i] = hash_ngram(hashes, offsets[i], offsets[i + 1] - offsets[i])
    return result


@compiled()
def hash_ngrams(type_hashes: np.ndarray, ids: np.ndarray, offsets: np.ndarray, order: int) -> np.ndarray:
    """Returns uint64 [n-grams], the hash of every n-gram of one order that lies within a text, text by text.

    Args:
        type_hashes: uint64 [types].
        ids: [tokens], each token's position in `type_hashes`.
        offsets: [texts + 1], where each text starts in `ids`.
        order: The number of tokens in an n-gram.
    """
    hashes, count = np.empty(len(ids), np.uint64), 0
    for token in range(len(ids)):
        hashes[token] = type_hashes[np.uint64(ids[token])]
    # The results overwrite the tokens' hashes, but only those that no later n-gram reads.
    for text in range(len(offsets) - 1):
        for start in range(offsets[text], offsets[text + 1] - order + 1):
            hashes[np.uint64(count)] = hash_ngram(hashes, start, order)
            count += 1
    return hashes[:count]

"""Stable 64-bit hashes of strings and n-grams, and a table to look them up.

Saved models hold these hashes, so the functions must never change.
"""

import numba
import numpy as np
import pyarrow as pa

FNV_START = np.uint64(0xCBF29CE484222325)


@numba.njit(cache=True, nogil=True)
def combine(left, right):  # type: ignore[no-untyped-def]
    """The hash of a sequence from those of its parts: uint64 scalars or arrays. Order matters."""
    mixed = left * np.uint64(0x9E3779B97F4A7C15) + right
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))


@numba.njit(cache=True, nogil=True, inline="always")
def add_byte(value, byte):  # type: ignore[no-untyped-def]
    """A step of FNV-1a, whose weak low bits `combine` then mixes."""
    return (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)


def utf8_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Their bytes, and int64 [strings + 1] of where each starts."""
    if len(strings) == 0:
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64 if strings.type == pa.large_string() else np.int32)
    return np.frombuffer(data, np.uint8), bounds[strings.offset : strings.offset + len(strings) + 1].astype(np.int64)


def hash_strings(strings: pa.Array) -> np.ndarray:
    """uint64 [strings], from their UTF-8 bytes."""
    return _hash_bytes(*utf8_of(strings))


@numba.njit(cache=True, nogil=True)
def _hash_bytes(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        value = FNV_START
        for j in range(bounds[i], bounds[i + 1]):
            value = add_byte(value, data[j])
        hashes[i] = combine(value, np.uint64(0))
    return hashes


@numba.njit(cache=True, nogil=True)
def hash_runs(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """One hash for each run `hashes[offsets[i]:offsets[i + 1]]`. A run of one keeps its hash."""
    result = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(result)):
        for j in range(offsets[i], offsets[i + 1]):
            result[i] = hashes[j] if j == offsets[i] else combine(result[i], hashes[j])
    return result


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """bool [values]: which of them a sorted array holds."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


class HashIndex:
    """Maps distinct uint64 hashes to their positions in `keys`, by open addressing."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self.slots = _fill_slots(keys, 4 << len(keys).bit_length())

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """int32 positions in the shape of `hashes`, -1 where absent."""
        return _find_all(self.keys, self.slots, hashes.ravel()).reshape(hashes.shape)


@numba.njit(cache=True, nogil=True)
def _fill_slots(keys: np.ndarray, size: int) -> np.ndarray:
    slots = np.full(size, -1, np.int32)
    for i in range(len(keys)):
        slot = np.int64(keys[i] & np.uint64(size - 1))
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = i
    return slots


@numba.njit(cache=True, nogil=True, inline="always")
def find_one(keys: np.ndarray, slots: np.ndarray, key: np.uint64) -> int:
    """`HashIndex.find` for one hash, inside other compiled loops."""
    slot = np.int64(key & np.uint64(len(slots) - 1))
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slots[slot]


@numba.njit(cache=True, nogil=True)
def _find_all(keys: np.ndarray, slots: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    found = np.empty(len(hashes), np.int32)
    for i in range(len(hashes)):
        found[i] = find_one(keys, slots, hashes[i])
    return found

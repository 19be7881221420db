"""A hash table for a lexicon's n-grams, which are too many for the processor's cache and are mostly sought in vain."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from lingtext.kernels.compiling import compiled
from lingtext.kernels.lanes import LANES, prefetch

_LOAD = 0.6  # the share of the slots that hold a key
_NEAR = 3  # this many slots are compared without a branch, since most keys lie that near to their home
_AHEAD = 96  # how many look-ups ahead to prefetch
# A Bloom filter holds 6 to 12 keys in each 64 bits, since its length is rounded down to a power of two.
_KEYS_PER_UINT64 = 6


class Table(NamedTuple):
    """Keys and their values, behind a Bloom filter that rules out most other keys and is small enough for the cache.

    The keys ascend, each in the first free slot from its *home*, the slot that its highest bits give. So a look-up
    waits for memory only once.
    """

    # float32 [slots, 2 + columns rounded up to even]. A row starts with its uint64 key, which in a free slot is the
    # largest number; the last slots are free. Then come the values, with NaN where a column lacks the key.
    rows: np.ndarray
    bloom: np.ndarray  # uint64 [a power of two, 1]
    homes: int  # the number of slots that may be a home, which is 0 in an empty table


def union(keys: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the distinct hashes of some arrays, sorted. `np.unique` takes several times as long."""
    every = np.sort(np.concatenate([np.empty(0, np.uint64), *keys]))
    return every[np.append(True, every[1:] != every[:-1])[: len(every)]]


def build_table(columns: Sequence[tuple[np.ndarray, np.ndarray]]) -> Table:
    """Builds a table from the keys and the values of each column."""
    distinct = union(keys for keys, _ in columns)
    homes, ranks = int(len(distinct) / _LOAD), np.arange(len(distinct))
    slots = ranks + np.maximum.accumulate(_home(distinct, homes).view(np.int64) - ranks)
    shape = max(homes, slots.max(initial=0) + 1) + _NEAR, 2 + len(columns) + len(columns) % 2
    rows = np.full(shape, np.nan, np.float32)
    rows.view(np.uint64)[:, 0] = np.iinfo(np.uint64).max
    rows.view(np.uint64)[slots, 0] = distinct
    for place, (keys, values) in enumerate(columns):
        rows[slots[distinct.searchsorted(keys)], 2 + place] = values
    return Table(rows, bloom_filter(distinct), homes)


@register_jitable
def _home(key, homes):  # type: ignore[no-untyped-def]
    """Returns the slot from which a key, or each in an array, is searched for."""
    return (key >> np.uint64(32)) * np.uint64(homes) >> np.uint64(32)


@compiled()
def bloom_filter(keys: np.ndarray) -> np.ndarray:
    bloom = np.zeros((1 << int(np.log2(len(keys) // _KEYS_PER_UINT64 + 64)), 1), np.uint64)
    for key in keys:
        bloom[key & np.uint64(len(bloom) - 1), 0] |= _bloom_bits(key)
    return bloom


@register_jitable
def _bloom_bits(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key >> np.uint64(58)) | np.uint64(1) << (key >> np.uint64(52) & np.uint64(63))


@compiled()
def look_up(table: Table, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the candidates that are listed, and an array whose first rows are their values.

    Its later rows mean nothing, and let a `load` run past the last value.
    """
    (rows, bloom, homes), keys, mask = table, table.rows.view(np.uint64), np.uint64(len(table.bloom) - 1)
    listed, passed, count = np.empty(len(candidates), np.uint32), 0, np.uint64(0)
    for i in range(len(candidates)):
        prefetch(bloom, candidates[np.uint64(min(i + _AHEAD // 2, len(candidates) - 1))] & mask, 0)
        listed[np.uint64(passed)] = i  # a branch-free append, as is the one below
        passed += ~bloom[candidates[i] & mask, 0] & _bloom_bits(candidates[i]) == 0
    values, ahead = np.zeros((passed + LANES, rows.shape[1] - 2), np.float32), min(_AHEAD, passed)
    two_at_a_time = values.view(np.uint64)
    for i in range(-ahead, passed):
        coming = _home(candidates[listed[np.uint64(min(i + ahead, passed - 1))]], homes)
        prefetch(rows, coming, 0)
        prefetch(rows, coming, LANES)
        if i >= 0:
            listed[count] = listed[np.uint64(i)]
            key = candidates[listed[count]]
            first = slot = _home(key, homes)
            for step in range(np.uint64(_NEAR)):
                slot += np.uint64(keys[first + step, 0] < key)
            while keys[slot, 0] < key:
                slot += np.uint64(1)
            for column in range(two_at_a_time.shape[1]):
                two_at_a_time[count, column] = keys[slot, 1 + column]
            count += np.uint64(keys[slot, 0] == key)
    return listed[:count], values

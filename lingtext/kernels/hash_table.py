"""A hash table with linear probing, held in two plain arrays so that compiled loops can use it.

`keys` lists the entries in the order in which they were added. `slots` is int32, and its length is a power of two
that exceeds the number of entries. A slot holds an entry's position in `keys` plus 1, or 0 if it is empty.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper

# A small index is given spare slots, so that a look-up almost never collides with another key.
_FEWEST_SLOTS = 4096
_LOOKUPS_AT_A_TIME = 1024


class HashIndex:
    """Maps distinct uint64 hashes to their positions in `keys`."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self.slots = build_slots(keys, max(4 << len(keys).bit_length(), _FEWEST_SLOTS))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Returns int32 positions in the shape of `hashes`, with -1 for a hash that is not among the keys."""
        return find_all(self.keys, self.slots, hashes.ravel()).reshape(hashes.shape)


@compiled()
def build_slots(keys: np.ndarray, size: int) -> np.ndarray:
    """Returns `size` slots for these uint64 keys. A look-up finds the first of any keys that are equal."""
    slots = np.zeros(size, np.int32)
    for i in range(len(keys)):
        slot = np.int64(keys[i]) & (size - 1)
        while slots[slot]:
            slot = (slot + 1) & (size - 1)
        slots[slot] = i + 1
    return slots


@compiled(inline="always")
def find_slot(keys: np.ndarray, slots: np.ndarray, key: np.uint64) -> np.uint64:
    """Returns the slot that holds a hash, or else the free slot where it belongs."""
    mask = np.uint64(len(slots) - 1)
    slot = np.uint64(key) & mask
    while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@compiled(inline="always")
def find_position(keys: np.ndarray, slots: np.ndarray, key: np.uint64) -> int:
    """Returns the position of a hash in `keys`, or -1."""
    return slots[find_slot(keys, slots, key)] - 1


@compiled()
def number_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the distinct hashes in order of first appearance, and overwrites `keys`.

    Returns:
        Each hash's number and each number's first position, as int32.
    """
    numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    slots, count = np.zeros(256, np.int32), 0
    for first in range(0, len(keys), _LOOKUPS_AT_A_TIME):
        stop = min(first + _LOOKUPS_AT_A_TIME, len(keys))
        while 4 * (count + stop - first) > len(slots):
            slots = build_slots(keys[:count], 4 * len(slots))
        count = _number_some(keys, first, stop, slots, count, numbers, firsts)
    return numbers, firsts[:count]


@helper
def _number_some(
    keys: np.ndarray, first: int, stop: int, slots: np.ndarray, count: int, numbers: np.ndarray, firsts: np.ndarray
) -> int:
    """Does `number_keys` for the keys from `first` to `stop`, with no reference counting. Returns the new `count`."""
    for i in range(np.uint64(first), np.uint64(stop)):
        slot = find_slot(keys, slots, keys[i])
        if not slots[slot]:
            keys[count], firsts[count], count = keys[i], i, count + 1  # in place of those that have been read
            slots[slot] = count
        numbers[i] = slots[slot] - 1
    return count


@compiled()
def find_all(keys: np.ndarray, slots: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Returns int32 [hashes], the `find_position` of each.

    In a large table nearly every look-up misses the cache twice, for its slot and for its key. So a batch of look-ups
    takes each step together, in a loop without branches, which lets the processor wait for many misses at once.
    """
    found, mask = np.empty(len(hashes), np.int32), np.uint64(len(slots) - 1)
    pending = np.empty(min(len(hashes), _LOOKUPS_AT_A_TIME) + 1, np.uint64)
    for first in range(0, len(hashes), _LOOKUPS_AT_A_TIME):
        count, step = np.uint64(min(_LOOKUPS_AT_A_TIME, len(hashes) - first)), np.uint64(0)
        for j in range(count):
            pending[j] = np.uint64(first) + j
        while count:
            for j in range(count):
                found[pending[j]] = slots[(hashes[pending[j]] + step) & mask] - 1
            occupied = np.uint64(0)
            for j in range(count):
                pending[occupied] = i = pending[j]
                occupied += np.uint64(found[i] >= 0)
            count, step = np.uint64(0), step + np.uint64(1)
            for j in range(occupied):  # those that collided with another key try the next slot
                pending[count] = i = pending[j]
                count += np.uint64(keys[np.uint32(found[i])] != hashes[i])
    return found

"""Hashes Arrow strings with `lingtext.kernels.hashing`, and finds hashes in sorted arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.hashing import hash_byte_strings


def utf8_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the strings' bytes without copying them, and the offset of each string, int64 [strings + 1].

    The bytes are always read-only, since Numba would compile a kernel a second time for writable ones.
    """
    if len(strings) == 0:
        return np.frombuffer(b"", np.uint8), np.zeros(1, np.int64)
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64 if strings.type == pa.large_string() else np.int32)
    bounds = bounds[strings.offset : strings.offset + len(strings) + 1].astype(np.int64)
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8), bounds


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Returns uint64 [strings], the hash of each string's UTF-8 bytes."""
    return hash_byte_strings(*utf8_of(strings))


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Returns bool [values], true where a value is in the ascending array `ordered`."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    if len(values) > len(ordered):  # a hash table is then worth building
        return pc.is_in(pa.array(values), pa.array(ordered)).to_numpy(zero_copy_only=False)
    order, places = np.argsort(values), np.empty(len(values), np.int64)
    places[order] = ordered.searchsorted(values[order])  # in order, most steps of a search are in the cache
    return ordered.take(places, mode="clip") == values

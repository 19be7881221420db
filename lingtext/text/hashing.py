"""Hashes Arrow strings with `lingtext.kernels.hashing`, and finds hashes in sorted arrays."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.hashing import hash_byte_strings

_STRING = pa.string()
_INTEGERS: dict[int, np.dtype] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}


def utf8_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the strings' bytes without copying them, and the offset of each string, int64 [strings + 1].

    The bytes are always read-only, since Numba would compile a kernel a second time for writable ones.
    """
    if len(strings) == 0:
        return np.frombuffer(b"", np.uint8), np.zeros(1, np.int64)
    _, offsets, data = strings.buffers()
    size = 8 if isinstance(strings, pa.LargeStringArray) else 4
    bounds = np.frombuffer(offsets, _INTEGERS[size], len(strings) + 1, size * strings.offset).astype(np.int64)
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8), bounds


def as_strings(texts: Sequence[str] | pa.Array) -> pa.Array:
    """Returns texts as an Arrow array of strings, at no cost if they are one."""
    if isinstance(texts, list) and len(texts) == 1 and isinstance(texts[0], str):  # spares Arrow's fixed costs
        return as_array(data := texts[0].encode(), np.array((0, len(data))))
    return texts if isinstance(texts, pa.StringArray) else pa.array(texts, _STRING)


def as_array(data: np.ndarray | bytes, bounds: np.ndarray) -> pa.Array:
    """Returns strings in the form of `utf8_of` as an Arrow array, which shares their bytes."""
    return pa.Array.from_buffers(
        _STRING, len(bounds) - 1, [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)], 0
    )


def item_of(strings: tuple[np.ndarray, np.ndarray], position: int) -> str:
    """Returns one of some strings in the form of `utf8_of`."""
    data, bounds = strings
    return data[bounds[position] : bounds[position + 1]].tobytes().decode()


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

"""Hashes texts so that near-duplicates, such as one post with different links, get one hash. It needs no tokenizer."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hashing import FNV_START, add_byte, finish

# In a text with fewer words than this, the punctuation or an address may be all that matters.
_FEWEST_WORDS = 3
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_IS_SPACE = np.array([chr(byte) in " \t\n\r\v\f" for byte in range(256)])
_IS_LETTER = np.array([byte >= 128 or chr(byte).isalnum() for byte in range(256)])
_ADDRESSES = np.frombuffer(b"http:// https://www.    ", np.uint8).reshape(3, 8)  # prefixes, padded with spaces


@compiled()
def _is_address(data: np.ndarray, at: int, stop: int) -> bool:
    for start in _ADDRESSES:
        matched = 0
        while matched < min(8, stop - at) and _LOWER[data[at + matched]] == start[matched] != ord(" "):
            matched += 1
        if matched == 8 or start[matched] == ord(" "):
            return True
    return False


@compiled()
def hash_copies(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns uint64 [texts], a hash of each `data[offsets[i] : offsets[i + 1]]` that ignores ASCII case and spacing.

    It also ignores ASCII punctuation, user names and web addresses, unless few words would be left.
    """
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        value, words, at, stop = FNV_START, 0, offsets[text], offsets[text + 1]
        while at < stop:
            first, before = _LOWER[data[at]], value
            is_read = not _is_address(data, at, stop) if first == ord("h") or first == ord("w") else first != ord("@")
            while at < stop and not _IS_SPACE[data[np.uint64(at)]]:
                byte = data[np.uint64(at)]
                value = add_byte(value, _LOWER[byte]) if is_read and _IS_LETTER[byte] else value
                at += 1
            words, at = words + (value != before), at + 1
        if words < _FEWEST_WORDS:
            value = FNV_START
            for at in range(offsets[text], stop):
                value = value if _IS_SPACE[data[at]] else add_byte(value, _LOWER[data[at]])
        hashes[text] = finish(value)
    return hashes

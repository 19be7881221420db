"""Hashes texts so that near-duplicates, such as one post with different links, get one hash. It needs no tokenizer."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hashing import FNV_START, add_byte, finish

# In a text with fewer words than this, the punctuation or an address may be all that matters.
_FEWEST_WORDS = 3
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_IS_SPACE = np.array([chr(byte) in " \t\n\r\v\f" for byte in range(256)])
_IS_LETTER = np.array([byte >= 128 or chr(byte).isalnum() for byte in range(256)])
_MAY_START_SKIPPED = np.array([chr(byte) in "@hHwW" for byte in range(256)])  # a user name or an address
_ADDRESSES = np.frombuffer(b"http:// https://www.    ", np.uint8).reshape(3, 8)  # prefixes, padded with spaces


@compiled(inline="always")
def _is_address(data: np.ndarray, at: int, stop: int) -> bool:
    is_found = False
    for prefix in range(len(_ADDRESSES)):
        matched = 0
        while matched < min(8, stop - at) and _LOWER[data[at + matched]] == _ADDRESSES[prefix, matched] != ord(" "):
            matched += 1
        is_found |= matched == 8 or _ADDRESSES[prefix, matched] == ord(" ")
    return is_found


@compiled()
def hash_copies(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns uint64 [texts], a hash of each `data[offsets[i] : offsets[i + 1]]` that ignores ASCII case and spacing.

    It also ignores ASCII punctuation, user names and web addresses, unless few words would be left.
    """
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        value, before, words, stop = FNV_START, FNV_START, 0, offsets[text + 1]
        starts_word, is_read = True, True
        # One loop over the bytes, with few branches: the processor would mispredict the end of a loop over each word.
        for at in range(offsets[text], stop):
            byte = data[np.uint64(at)]
            if starts_word & _MAY_START_SKIPPED[byte]:
                is_read = byte != ord("@") and not _is_address(data, at, stop)
            skip = np.uint64(is_read & _IS_LETTER[byte]) - np.uint64(1)  # all ones if the byte is skipped, or else 0
            value = (value & skip) | (add_byte(value, _LOWER[byte]) & ~skip)
            starts_word = _IS_SPACE[byte]
            words += starts_word & (value != before)  # a word counts if it has changed the hash
            before, is_read = value if starts_word else before, is_read | starts_word
        words += value != before
        if words < _FEWEST_WORDS:
            value = FNV_START
            for at in range(offsets[text], stop):
                value = value if _IS_SPACE[data[at]] else add_byte(value, _LOWER[data[at]])
        hashes[text] = finish(value)
    return hashes

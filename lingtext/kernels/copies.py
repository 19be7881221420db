"""Hashes texts so that near-duplicates, such as one post with different links, get one hash. It needs no tokenizer."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hashing import FNV_PRIME, FNV_START, add_byte, finish

# In a text with fewer words than this, the punctuation or an address may be all that matters.
_FEWEST_WORDS = 3
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
# These have all bits set for true, so that they serve as masks.
_IS_SPACE = np.array([255 * (chr(byte) in " \t\n\r\v\f") for byte in range(256)], np.uint8)
_IS_LETTER = np.array([255 * (byte >= 128 or chr(byte).isalnum()) for byte in range(256)], np.uint8)
# The operands of a step of `add_byte`. For a byte that is no letter they change nothing, which spares a branch.
_ADDED, _FACTOR = np.where(_IS_LETTER, _LOWER, 0), np.where(_IS_LETTER, FNV_PRIME, np.uint64(1))
# A user name or an address may start where the entries of a byte and of the next one share a bit.
_FIRST, _SECOND = np.zeros(256, np.uint8), np.ones(256, np.uint8)
_FIRST[list(b"@hHwW")], _SECOND[list(b"tTwW")] = (1, 2, 2, 4, 4), (3, 3, 5, 5)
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
def hash_copies(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint64 [texts], a hash of each `data[offsets[i] : offsets[i + 1]]`, and whether each is all ASCII.

    The hash ignores ASCII case and spacing. It also ignores ASCII punctuation, user names and web addresses, unless
    few words would be left.
    """
    hashes, is_ascii, one = np.empty(len(offsets) - 1, np.uint64), np.empty(len(offsets) - 1, np.bool_), np.uint64(1)
    for text in range(len(hashes)):
        at, stop = np.uint64(offsets[text]), np.uint64(offsets[text + 1])
        value, words, after_space, has_letter = FNV_START, 0, np.uint8(255), np.uint8(0)
        bits = np.uint8(0)
        # One loop over the bytes, with few branches: the processor would mispredict the end of a loop over each word.
        while at < stop:
            byte = data[at]
            may_skip = _FIRST[byte] & _SECOND[data[min(at + one, stop - one)]] & after_space
            if may_skip and (byte == ord("@") or _is_address(data, np.int64(at), np.int64(stop))):
                while at < stop and not _IS_SPACE[data[at]]:
                    bits, at = bits | data[at], at + one
            else:
                value, after_space, at = (value ^ _ADDED[byte]) * _FACTOR[byte], _IS_SPACE[byte], at + one
                words += has_letter & after_space & 1
                has_letter = (has_letter | _IS_LETTER[byte]) & ~after_space
                bits |= byte
        if words + (has_letter & 1) < _FEWEST_WORDS:
            value = FNV_START
            for byte in data[offsets[text] : offsets[text + 1]]:
                value = value if _IS_SPACE[byte] else add_byte(value, _LOWER[byte])
        hashes[text], is_ascii[text] = finish(value), bits < 0x80
    return hashes, is_ascii

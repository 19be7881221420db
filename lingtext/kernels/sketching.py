"""The MinHash by which `lingtext.data.leaks` finds near-duplicates."""

import numpy as np

from lingtext.kernels.compiling import compiled, helper

# A shingle is the 12 bytes from the start of a word, or from a character of a script such as Thai or Chinese.
_SHINGLE_BYTES, BINS, EMPTY = 12, 32, np.uint32(0xFFFFFFFF)
MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


@helper
def _eight_bytes(data: np.ndarray, at: int) -> np.uint64:
    """Reads them as one number, ignoring the case of ASCII."""
    word = np.uint64(0x2020202020202020)
    for i in range(8):
        word |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
    return word


@compiled()
def least_hashes(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes the shingles of each `data[offsets[i] : offsets[i + 1]]`, and deals the hashes into bins.

    Returns the least hash in each bin, or else EMPTY, as uint32 [texts, BINS], and each text's number of shingles.
    """
    least, counts = np.empty((len(offsets) - 1, BINS), np.uint32), np.zeros(len(offsets) - 1, np.int64)
    for text in range(len(counts)):
        least[text].fill(EMPTY)
        before = np.uint8(0)
        for at in range(offsets[text], offsets[text + 1] - _SHINGLE_BYTES + 1):
            byte = data[np.uint64(at)]
            if (before <= 32) & (byte > 32) | (byte >= 0xE0) & (byte <= 0xEA):  # from the scripts of India to Chinese
                key = _eight_bytes(data, at) * MIXERS[0]
                key = ((key ^ key >> np.uint64(32)) + _eight_bytes(data, at + _SHINGLE_BYTES - 8)) * MIXERS[1]
                high = np.uint32(key >> np.uint64(32))
                least[text, high % BINS] = min(least[text, high % BINS], high)
                counts[text] += 1
            before = byte
    return least, counts

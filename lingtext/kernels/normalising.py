"""Finds the stretches of UTF-8 that normalising may change, so that the rest never reaches Python."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.utf8 import read_character

_BLOCK = 32  # ASCII is skipped this many bytes at a time


@compiled()
def cut_stretches(data: np.ndarray, bounds: np.ndarray, is_unstable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the *stretches*: runs of characters that normalising may change, with one neighbour on either side.

    Args:
        data: uint8, valid UTF-8.
        bounds: int64 [texts + 1], where each text starts in `data`.
        is_unstable: Whether each code point may change. None of ASCII does, and any past the table's end may.

    Returns:
        The cuts, int64 [2 * stretches + 2], which divide `data[bounds[0] : bounds[-1]]` into parts. The odd parts are
        the stretches, and the even ones, which may be empty, are unchanged. Also the part in which each of `bounds`
        lies, int64 [texts + 1].
    """
    cuts, firsts = np.empty(bounds[-1] - bounds[0] + 2, np.int64), np.empty(len(bounds), np.int64)
    cuts[0], last = bounds[0], 0
    for text in range(len(bounds) - 1):
        firsts[text], at, end = last, bounds[text], bounds[text + 1]
        previous, was_unstable = at, False  # of the character before `at`
        while at < end:
            while at + _BLOCK <= end and not was_unstable and data[np.uint64(at)] < 0x80:
                bits = np.uint8(0)
                for i in range(_BLOCK):
                    bits |= data[np.uint64(at + i)]
                if bits >= 0x80:
                    break
                previous, at = at + _BLOCK - 1, at + _BLOCK
            stop = min(at + _BLOCK, end)
            while at < stop:
                code, size = read_character(data, at)
                unstable = code >= 0x80 and bool(code >= len(is_unstable) or is_unstable[np.uint64(code)])
                if unstable and (last == firsts[text] or cuts[last] < at):
                    cuts[last + 1], last = previous, last + 2
                if unstable or was_unstable:
                    cuts[last] = at + size
                previous, was_unstable, at = at, unstable, at + size
    firsts[-1], cuts[last + 1] = last, bounds[-1]
    return cuts[: last + 2], firsts

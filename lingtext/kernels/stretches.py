"""Finds the stretches of UTF-8 that normalising may change, so that the rest never reaches Python."""

import numpy as np

from lingtext.kernels.compiling import compiled

_BLOCK = 32  # ASCII is skipped this many bytes at a time


@compiled()
def cut_stretches(data: np.ndarray, bounds: np.ndarray, is_unstable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the runs of unstable characters, each with one more character of its text on either side.

    Args:
        data: uint8, valid UTF-8.
        bounds: int64 [texts + 1], where each text starts in `data`.
        is_unstable: bool, by code point. ASCII is stable, and whatever lies past the table's end is unstable.

    Returns:
        The cuts, int64 [2 * stretches + 2], which divide `data[bounds[0] : bounds[-1]]` into parts that are by turns
        kept and a stretch. A kept part may be empty. Also int64 [texts + 1], the kept part in which each bound lies.
    """
    # This is sized for the worst case, but only the pages that are written take memory.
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
                code, size, unstable = np.int64(data[np.uint64(at)]), 1, False
                if code >= 0x80:
                    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
                    code &= 0x7F >> size
                    for i in range(1, size):
                        code = code << 6 | data[np.uint64(at + i)] & 0x3F
                    unstable = bool(code >= len(is_unstable) or is_unstable[np.uint64(code)])
                if unstable and (last == firsts[text] or cuts[last] < at):
                    cuts[last + 1], last = previous, last + 2
                if unstable or was_unstable:
                    cuts[last] = at + size
                previous, was_unstable, at = at, unstable, at + size
    firsts[-1], cuts[last + 1] = last, bounds[-1]
    return cuts[: last + 2], firsts

"""A linear model over hashed n-grams, from UTF-8 to logits with nothing stored in between."""

import numba
import numpy as np

from lingtext.kernels.counting import count_text, longest_span, new_slots
from lingtext.kernels.scanning import scan_text

# With at most this many outputs, a sum in a register for each is quicker than adding whole rows.
_FEW_OUTPUTS = 4


@numba.njit(cache=True, nogil=True)
def score_texts(
    data: np.ndarray,
    bounds: np.ndarray,
    characters: np.ndarray,
    layout: np.ndarray,
    unit: bool,
    table: np.ndarray,
    scale: float,
    shift: np.ndarray,
) -> np.ndarray:
    """Returns `counts @ table * scale + shift`, float32 [texts, outputs], where `counts` are as from `count_buckets`.

    Args:
        data: uint8, the texts' bytes.
        bounds: int64 [texts + 1], where each text starts in `data`.
        characters: The table that `scan_text` takes.
        layout: As in `count_buckets`.
        unit: As in `count_buckets`.
        table: float32 [buckets, outputs].
        scale: Multiplies the sums.
        shift: float32 [outputs], which is added last.
    """
    longest, outputs = longest_span(bounds), len(shift)
    hashes, starts = np.empty(longest + 2, np.uint64), np.empty(longest + 2, np.int64)
    columns, values = np.empty(len(layout) * longest, np.int32), np.empty(len(layout) * longest, np.float32)
    slots, logits = new_slots(len(columns)), np.zeros((len(bounds) - 1, outputs), np.float32)
    for text in range(len(logits)):
        tokens = scan_text(data, bounds[text], bounds[text + 1], characters, hashes, starts)
        size = count_text(hashes[1 : tokens + 1], layout, unit, slots, columns, values, table)
        if outputs <= _FEW_OUTPUTS:
            for output in range(outputs):
                total = 0.0
                for i in range(size):
                    total += values[i] * table[np.uint32(columns[i]), output]
                logits[text, output] = total
        else:
            for i in range(size):
                value, row = values[i], np.uint32(columns[i])
                for output in range(outputs):
                    logits[text, output] += value * table[row, output]
        for output in range(outputs):
            logits[text, output] = logits[text, output] * scale + shift[output]
    return logits

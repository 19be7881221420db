"""A linear model over n-grams, hashed or in a vocabulary, from UTF-8 to logits with nothing stored in between."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.counting import count_text, longest_span, slots_for
from lingtext.kernels.hash_table import find_position
from lingtext.kernels.hashing import hash_ngram
from lingtext.kernels.scanning import scan_text

# With at most this many outputs, a sum in a register for each is quicker than adding whole rows.
_FEW_OUTPUTS = 4


@compiled()
def score_texts(
    data: np.ndarray,
    bounds: np.ndarray,
    characters: np.ndarray,
    layout: np.ndarray,
    keys: np.ndarray,
    key_slots: np.ndarray,
    unit: bool,
    count_unknown: bool,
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
        keys: uint64, the hash of each n-gram of a vocabulary, or empty if the n-grams go into buckets.
        key_slots: The slots of their hash table.
        unit: As in `count_buckets`.
        count_unknown: Whether the n-grams that a vocabulary lacks count towards a text's length.
        table: float32 [columns, outputs].
        scale: Multiplies the sums.
        shift: float32 [outputs], which is added last.
    """
    longest, outputs = longest_span(bounds), len(shift)
    hashes, starts = np.empty(longest + 2, np.uint64), np.empty(longest + 2, np.int64)
    columns, values = np.empty(len(layout) * longest, np.int32), np.empty(len(layout) * longest, np.float32)
    slots, logits = np.empty(slots_for(len(columns)), np.uint32), np.zeros((len(bounds) - 1, outputs), np.float32)
    known, as_columns = np.empty(len(columns), np.uint64), np.empty((1, 3), np.int64)
    # With this layout `count_text` counts a vocabulary's columns: as unigrams, each of which is its own bucket.
    as_columns[0, 0], as_columns[0, 1], as_columns[0, 2] = 1, 0, 1 << 31
    for text in range(len(logits)):
        tokens = scan_text(data, bounds[text], bounds[text + 1], characters, hashes, starts)
        if len(keys):
            found = ngrams = 0
            for i in range(len(layout)):
                for start in range(1, tokens - layout[i, 0] + 2):
                    known[found] = column = find_position(keys, key_slots, hash_ngram(hashes, start, layout[i, 0]))
                    found, ngrams = found + (column >= 0), ngrams + 1
            unknown = (ngrams - found) * count_unknown
            size = count_text(known[:found], as_columns, unit, slots, columns, values, table, unknown)
        else:
            size = count_text(hashes[1 : tokens + 1], layout, unit, slots, columns, values, table, np.int64(0))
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

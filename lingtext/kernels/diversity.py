"""The loop of MTLD, which reads a text word by word."""

import numpy as np

from lingtext.kernels.compiling import compiled


@compiled()
def count_factors(previous: np.ndarray, offsets: np.ndarray, threshold: float) -> np.ndarray:
    """Counts the stretches of each text over which its type-token ratio falls to `threshold`, float64 [texts].

    `previous` [tokens] has the position of each word's last occurrence before it, or -1. What is left at the end counts
    by how far its ratio has fallen.
    """
    factors = np.zeros(len(offsets) - 1)
    for text in range(len(factors)):
        start, types, ratio = offsets[text], 0, 1.0
        for token in range(offsets[text], offsets[text + 1]):
            types += previous[token] < start
            ratio = types / (token + 1 - start)
            if ratio <= threshold:
                factors[text] += 1
                start, types, ratio = token + 1, 0, 1.0
        factors[text] += (1 - ratio) / (1 - threshold)
    return factors

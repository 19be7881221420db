"""A fast form of prediction, from bytes to logits in three compiled loops, for models like that of the `fast` config.

It gives what the pipeline and `forward` would, and a test holds the two equal. It skips the tables and matrices
between their stages, which take most of the time for a single text.
"""

from __future__ import annotations

from collections.abc import Sequence

import numba
import numpy as np
import pyarrow as pa

from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.inference.forward import ForwardPass
from lingtext.kernels.counting import count_buckets
from lingtext.text import scanner
from lingtext.text.hashing import utf8_of
from lingtext.text.tokenizers import SimpleTokenizer


class Shortcut:
    def __init__(self, bag: NgramBag, lowercase: bool, forward: ForwardPass) -> None:
        self._tables, self._layout, self._unit = scanner.tables(lowercase), bag.layout, bag.values == "unit"
        self._kernel, self._bias, self._calibration = (
            forward.block_inputs[0].kernels[0],
            forward.layers[0].bias,
            forward.calibration,
        )

    @classmethod
    def of(cls, pipeline: Pipeline, forward: ForwardPass) -> Shortcut | None:
        """Returns the shortcut, or None unless the model is one linear layer over hashed n-grams of `simple` words."""
        if type(pipeline.tokenizer) is not SimpleTokenizer or (len(forward.layers), len(forward.block_inputs)) != (
            1,
            1,
        ):
            return None
        block_input, bag = forward.block_inputs[0], pipeline.extractors[forward.block_inputs[0].block.name]
        if type(bag) is not NgramBag or not bag.is_hashed_plainly or bag.text or bag.of != "words":
            return None
        is_direct = (
            len(block_input.kernels) == 1 and block_input.kept is None and (block_input.scaling["scale"] == 1).all()
        )
        return (
            cls(bag, pipeline.tokenizer.lowercase, forward) if is_direct and bag.values in ("unit", "count") else None
        )

    def __call__(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns float32 logits or values, [texts, outputs]."""
        hashes, offsets = scanner.word_hashes(*utf8_of(pa.array(texts, pa.string())), *self._tables)
        return self._calibration(
            _linear(*count_buckets(hashes, offsets, self._layout, self._unit), self._kernel, self._bias)
        )


@numba.njit(cache=True, nogil=True)
def _linear(
    values: np.ndarray, columns: np.ndarray, ends: np.ndarray, kernel: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    outputs = np.empty((len(ends) - 1, len(bias)), np.float32)
    for text in range(len(outputs)):
        for unit in range(len(bias)):
            total = np.float64(bias[unit])
            for at in range(ends[text], ends[text + 1]):
                total += values[at] * kernel[columns[at], unit]
            outputs[text, unit] = total
    return outputs

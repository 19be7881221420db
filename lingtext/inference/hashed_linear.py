"""The shortcut of models like that of the `fast` config: one linear layer over the n-grams of `simple` words."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.inference.forward import Affine, ForwardPass
from lingtext.kernels.hashed_linear import score_texts
from lingtext.text import scanner
from lingtext.text.hashing import utf8_of
from lingtext.text.normalising import nearly_caseless, normalised
from lingtext.text.tokenizers import SimpleTokenizer, Tokenizer


class HashedLinear:
    """Goes from bytes to calibrated logits in one compiled call. See `lingtext.inference.shortcut.Shortcut`."""

    def __init__(
        self, bag: NgramBag, tokenizer: Tokenizer, table: np.ndarray, bias: np.ndarray, calibration: Affine
    ) -> None:
        shift = calibration(bias[None])[0].astype(np.float32)
        weights = np.ascontiguousarray(table, np.float32), float(calibration.scale), shift
        index = bag.vocabulary
        vocabulary = (index.keys, index.slots) if index else (np.empty(0, np.uint64), np.empty(0, np.int32))
        characters = scanner.character_table(tokenizer.lowercase)  # the kernel lower-cases as it reads
        self._rewrite = nearly_caseless if tokenizer.ignores_case else normalised if tokenizer.normalises else None
        self._model = characters, bag.layout, *vocabulary, bag.values == "unit", *weights

    @classmethod
    def of(cls, pipeline: Pipeline, forward: ForwardPass) -> Self | None:
        """Returns the shortcut, or None for a model of another kind."""
        if type(pipeline.tokenizer) is not SimpleTokenizer or forward.convolution:
            return None
        if len(forward.layers) != 1 or len(forward.block_inputs) != 1:
            return None
        block_input = forward.block_inputs[0]
        bag = pipeline.extractors[block_input.block.name]
        if type(bag) is not NgramBag or bag.of != "words" or bag.decimals:
            return None
        if not (bag.is_hashed_plainly or bag.vocabulary):
            return None
        if bag.values not in ("unit", "count") or not isinstance(block_input.kernels[0], np.ndarray):
            return None
        if len(block_input.kernels) != 1 or block_input.kept is not None or (block_input.scaling["scale"] != 1).any():
            return None
        table, bias = block_input.kernels[0], forward.layers[0].bias
        return cls(bag, pipeline.tokenizer, table, bias, forward.calibration)

    def __call__(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        strings = pa.array(texts, pa.string())
        data, bounds = utf8_of(self._rewrite(strings) if self._rewrite else strings)
        return score_texts(data, bounds, *self._model)

    def one(self, text: str) -> np.ndarray:
        data = text.encode() if text.isascii() or not self._rewrite else self._rewrite.utf8(text)
        return score_texts(np.frombuffer(data, np.uint8), np.array((0, len(data))), *self._model)[0]

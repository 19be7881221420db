"""The shortcut of models like that of the `default` config: one linear layer over the TF-IDF of `prose` n-grams."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from lingtext.core.parallel import cores, in_parallel
from lingtext.features.extractor import Matrix
from lingtext.features.ngrams import CharacterNgramBag, NgramBag, PlainTexts
from lingtext.features.pipeline import Pipeline
from lingtext.inference.forward import ForwardPass
from lingtext.kernels.vocabulary import weigh_texts
from lingtext.models.linear import rows_times
from lingtext.text.corpus import text_groups
from lingtext.text.hashing import utf8_of
from lingtext.text.normalising import normalised
from lingtext.text.piece_words import PieceWords
from lingtext.text.tokenizers import ProseTokenizer

# Texts are weighed in slices of about this many tokens, whose matrix stays in the processor's cache.
_TOKENS_AT_A_TIME = 16_000
_BYTES_WORTH_A_THREAD = 30_000


class TfidfLinear:
    """Goes from texts to calibrated logits without a Corpus. See `lingtext.inference.shortcut.Shortcut`."""

    def __init__(self, tokenizer: ProseTokenizer, bags: Sequence[NgramBag], forward: ForwardPass) -> None:
        self._tokenizer, self._piece_words = tokenizer, PieceWords(tokenizer)
        self._bias, self._calibration = forward.layers[0].bias, forward.calibration
        self._blocks: list[tuple[NgramBag, np.ndarray, Matrix]] = []
        for bag, block_input in zip(bags, forward.block_inputs, strict=True):
            kernel = block_input.kernels[0]
            kernel = np.ascontiguousarray(kernel, np.float32) if isinstance(kernel, np.ndarray) else kernel
            self._blocks.append((bag, bag.state["idf"], kernel))

    @classmethod
    def of(cls, pipeline: Pipeline, forward: ForwardPass) -> Self | None:
        """Returns the shortcut, or None for a model of another kind."""
        if type(pipeline.tokenizer) is not ProseTokenizer or forward.convolution or len(forward.layers) != 1:
            return None
        bags = []
        for block_input in forward.block_inputs:
            bag = pipeline.extractors[block_input.block.name]
            if not (type(bag) is NgramBag or type(bag) is CharacterNgramBag):  # a subclass may compute anything
                return None
            is_direct = block_input.kept is None and (block_input.scaling["scale"] == 1).all()
            if not (is_direct and len(block_input.kernels) == 1 and bag.is_plain_tfidf and bag.of == "words"):
                return None
            if not bag.width == len(bag.state["idf"]) == block_input.kernels[0].shape[0]:  # kernels check no bounds
                return None
            bags.append(bag)
        return cls(pipeline.tokenizer, bags, forward)

    def __call__(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        data, bounds = utf8_of(self._tokenizer.prepared(texts))
        # One part for each core, since the fewer the parts, the fewer times each word is looked up.
        parts = text_groups(bounds, max(_BYTES_WORTH_A_THREAD, (bounds[-1] - bounds[0]) // cores() + 1))
        return np.concatenate(list(in_parallel(lambda part: self._logits(data, bounds[part]), parts)))

    def one(self, text: str) -> np.ndarray:
        data = normalised.utf8(text) if self._tokenizer.normalises else text.encode()
        return self._logits(np.frombuffer(data, np.uint8), np.array((0, len(data))))[0]

    def _logits(self, data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        words, total = PlainTexts(*self._piece_words.read(data, bounds)), self._bias
        for bag, idf, kernel in self._blocks:
            found, ends, runs, offsets = bag.find_known(words)
            products = []
            for part in text_groups(words.offsets, _TOKENS_AT_A_TIME):
                starts, columns, values = weigh_texts(found, ends, runs, offsets[part], idf)
                products.append(rows_times(starts, columns, values, kernel))
            total = total + (np.concatenate(products) if len(products) > 1 else products[0])
        return self._calibration(total)

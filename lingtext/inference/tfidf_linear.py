"""The shortcut of models like that of the `default` config: one linear layer over the TF-IDF of `prose` n-grams."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from lingtext.core.parallel import in_parallel
from lingtext.features.extractor import Matrix
from lingtext.features.ngrams import CharacterNgramBag, NgramBag, Words
from lingtext.features.pipeline import Pipeline
from lingtext.heads.linear import rows_times
from lingtext.inference.forward import ForwardPass
from lingtext.kernels.vocabulary import read_pieces, weigh_texts
from lingtext.text.piece_words import PieceWords
from lingtext.text.tokenizers import ProseTokenizer

# Texts are weighed in slices of about this many tokens, whose matrix stays in the processor's cache.
_TOKENS_AT_A_TIME = 16_000
# With fewer texts, finding the distinct pieces takes longer than it saves.
_TEXTS_WORTH_ARROW = 16


class TfidfLinear:
    """Goes from texts to calibrated logits without a Corpus. See `lingtext.inference.shortcut.Shortcut`."""

    def __init__(self, tokenizer: ProseTokenizer, bags: Sequence[NgramBag], forward: ForwardPass) -> None:
        self._tokenizer, self._piece_words = tokenizer, PieceWords(tokenizer)
        self._bias, self._calibration = forward.layers[0].bias, forward.calibration
        self._blocks: list[tuple[NgramBag, Matrix]] = []
        for bag, block_input in zip(bags, forward.block_inputs, strict=True):
            kernel = block_input.kernels[0]
            self._blocks.append(
                (bag, np.ascontiguousarray(kernel, np.float32) if isinstance(kernel, np.ndarray) else kernel)
            )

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
        if len(texts) < _TEXTS_WORTH_ARROW:
            lists = [text.split() for text in (texts.to_pylist() if isinstance(texts, pa.Array) else texts)]
            offsets = np.cumsum([0, *map(len, lists)])
            spelling, pieces = b"".join(map(self._piece_words.spell, lists)), np.arange(offsets[-1], dtype=np.int32)
            return self._logits(spelling, pieces, offsets)
        spaced = self._tokenizer.pieces(pa.array(texts, pa.string()))
        encoded = spaced.flatten().dictionary_encode()
        spelling = self._piece_words.spell(encoded.dictionary.to_numpy(zero_copy_only=False))
        return self._logits(spelling, np.array(encoded.indices), spaced.offsets.to_numpy().astype(np.int64))

    def one(self, text: str) -> np.ndarray:
        pieces = text.split()
        spelling, count = self._piece_words.spell(pieces), len(pieces)
        return self._logits(spelling, np.arange(count, dtype=np.int32), np.array((0, count)))[0]

    def _logits(self, spelling: bytes, pieces: np.ndarray, piece_offsets: np.ndarray) -> np.ndarray:
        words = Words(*read_pieces(np.frombuffer(spelling, np.uint8), pieces, piece_offsets))

        def scored(block: tuple[NgramBag, Matrix]) -> np.ndarray:
            bag, kernel = block
            *columns, offsets = bag.find_known(words)
            if len(words.ids) <= _TOKENS_AT_A_TIME:
                return rows_times(*weigh_texts(*columns, offsets, bag.state["idf"]), kernel)
            firsts = np.flatnonzero(np.diff(words.offsets[:-1] // _TOKENS_AT_A_TIME, prepend=-1))
            slices = (
                offsets[first : stop + 1] for first, stop in zip(firsts, [*firsts[1:], len(offsets)], strict=True)
            )
            parts = in_parallel(lambda part: rows_times(*weigh_texts(*columns, part, bag.state["idf"]), kernel), slices)
            return np.concatenate(list(parts))

        map_over = in_parallel if len(words.ids) > _TOKENS_AT_A_TIME else map
        return self._calibration(sum(map_over(scored, self._blocks), self._bias))

"""Shortcuts from raw texts to logits, for models that are one linear layer over n-grams of the text's words.

A shortcut gives what the pipeline and the forward pass would, and a test holds the two equal. It builds no `Corpus` and
no SciPy matrix, whose fixed costs are many times what such a model takes to score one text.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from lingtext.core.parallel import cores, in_parallel
from lingtext.features.ngrams import CharacterNgramBag, NgramBag, PlainTexts
from lingtext.features.pipeline import Pipeline
from lingtext.inference.doubt import Doubt
from lingtext.inference.forward import ForwardPass
from lingtext.kernels.hashed_linear import score_texts
from lingtext.kernels.tfidf import weigh_texts
from lingtext.models.linear import Matrix, rows_times
from lingtext.text import scanner
from lingtext.text.corpus import text_groups
from lingtext.text.hashing import utf8_of
from lingtext.text.normalising import nearly_caseless, normalised
from lingtext.text.parts import TextColumn, interleaved, split_columns, tokens_of, with_whole_texts
from lingtext.text.piece_words import read_words
from lingtext.text.tokenizers import ProseTokenizer, SimpleTokenizer

# TF-IDF is computed for about this many tokens at a time, so that their matrix stays in the processor's cache.
_TOKENS_AT_A_TIME = 16_000
_BYTES_WORTH_A_THREAD = 30_000

Column: TypeAlias = Sequence[str] | pa.Array


class Shortcut(Protocol):
    """Scores texts that are valid Unicode. Several threads may call it at once.

    `cells` are the text columns that were joined, for a model that reads each by itself. They may be left out.
    """

    def __call__(self, texts: Column, cells: Sequence[Column] = ()) -> np.ndarray:
        """Returns calibrated logits or values, float32 [texts, outputs], for one or more texts."""

    def one(self, text: str, cells: Sequence[str] = ()) -> np.ndarray:
        """Returns calibrated logits or values, float32 [outputs], without the fixed costs of Arrow."""


class _Term(NamedTuple):
    """A block of n-grams, and its weights [columns, outputs]."""

    bag: NgramBag
    weights: Matrix
    part: TextColumn | None  # the one text column that it reads, if it does not read them all
    bar: float | None  # from the model's Doubt


def find_shortcut(
    pipeline: Pipeline, forward_passes: Sequence[ForwardPass], doubt: Doubt | None = None
) -> Shortcut | None:
    """Returns a model's shortcut, or None if it has none. Classes are compared exactly, since a subclass may differ."""
    others, own = split_columns(pipeline.data_columns)
    if len(forward_passes) != 1 or others or len(forward_passes[0].layers) != 1 or any(each.is_paired for each in own):
        return None
    (forward,), tokenizer, terms = forward_passes, pipeline.tokenizer, []
    for block_input in forward.block_inputs:
        bag, (weights, *more) = pipeline.extractors[block_input.block.name], block_input.kernels
        if not (type(bag) is NgramBag or type(bag) is CharacterNgramBag) or bag.of != "words" or bag.decimals:
            return None
        scaling = block_input.scaling
        if more or block_input.kept is not None or block_input.is_bounded or (scaling["scale"] != 1).any():
            return None
        if not bag.width == weights.shape[0] == len(bag.state.get("idf", range(bag.width))):  # kernels check no bounds
            return None
        is_dense = isinstance(weights, np.ndarray)
        weights = np.ascontiguousarray(weights, np.float32) if is_dense else weights
        terms.append(
            _Term(bag, weights, pipeline.parts.get(bag.text), doubt.bars.get(block_input.block) if doubt else None)
        )

    if type(tokenizer) is ProseTokenizer and all(bag.is_plain_tfidf for bag, *_ in terms):
        return TfidfLinear(tokenizer, terms, forward, pipeline.main_column, doubt)
    if type(tokenizer) is SimpleTokenizer and len(terms) == 1 and is_dense and type(bag) is NgramBag and not own:
        is_counted = bag.values in ("unit", "count") and (bag.is_hashed_plainly or bag.vocabulary)
        return HashedLinear(tokenizer, terms[0], forward) if is_counted else None
    return None


class HashedLinear:
    """The shortcut of the `fast` config: one kernel reads the bytes, counts the n-grams and sums their weights."""

    def __init__(self, tokenizer: SimpleTokenizer, term: _Term, forward: ForwardPass) -> None:
        bag, index = term.bag, term.bag.vocabulary
        vocabulary = (index.keys, index.slots) if index else (np.empty(0, np.uint64), np.empty(0, np.int32))
        characters = scanner.character_table(tokenizer.lowercase)  # the kernel lower-cases as it reads
        shift = forward.calibration(forward.layers[0].bias[None])[0].astype(np.float32)
        layer = term.weights, float(forward.calibration.scale), shift
        self._model = characters, bag.layout, *vocabulary, bag.values == "unit", "unknown_idf" in bag.state, *layer
        self._rewrite = nearly_caseless if tokenizer.ignores_case else normalised if tokenizer.normalises else None

    def __call__(self, texts: Column, cells: Sequence[Column] = ()) -> np.ndarray:
        strings = pa.array(texts, pa.string())
        data, bounds = utf8_of(self._rewrite(strings) if self._rewrite else strings)
        return score_texts(data, bounds, *self._model)

    def one(self, text: str, cells: Sequence[str] = ()) -> np.ndarray:
        data = text.encode() if text.isascii() or not self._rewrite else self._rewrite.utf8(text)
        return score_texts(np.frombuffer(data, np.uint8), np.array((0, len(data))), *self._model)[0]


class TfidfLinear:
    """The shortcut of the `default` config: kernels tokenise most of the text, and compute the TF-IDF of each block."""

    def __init__(
        self, tokenizer: ProseTokenizer, terms: Sequence[_Term], forward: ForwardPass, main: int, doubt: Doubt | None
    ) -> None:
        self._tokenizer, self._terms = tokenizer, terms
        self._bias, self._calibration, self._main_column = forward.layers[0].bias, forward.calibration, main
        self._doubt = doubt

    def __call__(self, texts: Column, cells: Sequence[Column] = ()) -> np.ndarray:
        strings, width = pa.array(texts, pa.string()), len(cells) or 1
        if cells:
            columns = [pa.array(column, pa.string()) for column in cells]
            strings = interleaved(with_whole_texts(strings, columns, self._main_column))
        data, bounds = utf8_of(self._tokenizer.prepared(strings))

        def logits(rows: slice) -> np.ndarray:
            first, end, _ = rows.indices(len(texts) + 1)
            return self._logits(data, bounds[first * width : (end - 1) * width + 1], width)

        # There is only one group for each core, since each group looks up its words' n-grams again.
        groups = text_groups(bounds[::width], max(_BYTES_WORTH_A_THREAD, (bounds[-1] - bounds[0]) // cores() + 1))
        return np.concatenate(list(in_parallel(logits, groups)))

    def one(self, text: str, cells: Sequence[str] = ()) -> np.ndarray:
        encode = normalised.utf8 if self._tokenizer.normalises else str.encode
        if not cells or " ".join(filter(None, cells)) != text:
            data = encode(text)
            return self._logits(np.frombuffer(data, np.uint8), np.array((0, len(data))))[0]
        parts = list(map(encode, cells))
        bounds = np.array([0, *itertools.accumulate(map(len, parts))])
        return self._logits(np.frombuffer(b"".join(parts), np.uint8), bounds, len(parts))[0]

    def _logits(self, data: np.ndarray, bounds: np.ndarray, width: int = 1) -> np.ndarray:
        """Scores the texts between `bounds`. With a `width` above 1, each is so many `interleaved` cells."""
        every, total = PlainTexts(*read_words(self._tokenizer, data, bounds)), self._bias
        joined = every if width == 1 else every._replace(offsets=every.offsets[::width].copy())
        shares = np.zeros(len(joined.offsets) - 1, np.float32)  # as from `Doubt.known`
        for bag, weights, column, bar in self._terms:
            words = joined
            if column is not None and width > 1:
                positions, offsets = tokens_of(column, every.offsets)
                words = every._replace(ids=every.ids[positions], offsets=offsets)
            elif column is not None and column.place != self._main_column:
                continue
            *known, offsets = bag.find_known(words)
            products, weighting = [], bag.weighting
            for part in text_groups(words.offsets, _TOKENS_AT_A_TIME):
                starts, columns, values, lengths = weigh_texts(*known, offsets[part], *weighting)
                products.append(rows_times(starts, columns, values, weights))
                if bar:
                    own = shares[part.start :][: len(lengths)]
                    np.maximum(own, lengths / bar, out=own)
            total = total + (np.concatenate(products) if len(products) > 1 else products[0])
        return self._doubt(self._calibration(total), shares) if self._doubt else self._calibration(total)

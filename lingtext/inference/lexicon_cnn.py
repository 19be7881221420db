"""The shortcut of models like that of the `semeval` config: lingCNN with the built-in word and sentence features.

The general path holds every feature of every token, and hundreds for each text. Here a feature that depends only on the
word is kept once for each word, and the sentence features are computed and scored a few hundred texts at a time.
"""

from collections.abc import Iterator, Sequence
from typing import Self, cast

import numpy as np
import pyarrow as pa

from lingtext.features import sentiment
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features, scaled
from lingtext.features.words import Words
from lingtext.inference.forward import TEXTS_AT_A_TIME, Convolution, ForwardPass
from lingtext.kernels.pooling import Tokens, distinct_inputs
from lingtext.text.corpus import Corpus

# These are compared with `type`, since a subclass may compute anything.
_WORD_FEATURES = (sentiment.WordSentiment, sentiment.BoundedWordSentiment)
_SENTENCE_FEATURES = (sentiment.SentenceCounts, sentiment.SentenceSentiment, sentiment.PolarSentenceSentiment)


class LexiconCnn:
    """Goes from texts to calibrated logits without whole blocks. See `lingtext.inference.shortcut.Shortcut`."""

    def __init__(self, pipeline: Pipeline, forward: ForwardPass, convolution: Convolution) -> None:
        self._pipeline, self._forward, self._kernels = pipeline, forward, convolution.kernels
        words, scores = (block.name for block in convolution.blocks)
        self._table, self._scaling = convolution.tables[words], convolution.scalings[scores]
        self._words = cast(Words, pipeline.extractors[words])
        self._scores = cast(sentiment.WordSentiment, pipeline.extractors[scores])

    @classmethod
    def of(cls, pipeline: Pipeline, forward: ForwardPass) -> Self | None:
        """Returns the shortcut, or None for a model of another kind."""
        if not forward.convolution:
            return None
        kinds = [type(pipeline.extractors[block.name]) for block in forward.convolution.blocks]
        if kinds not in ([Words, scores] for scores in _WORD_FEATURES):
            return None
        if any(type(pipeline.extractors[each.block.name]) not in _SENTENCE_FEATURES for each in forward.block_inputs):
            return None
        return cls(pipeline, forward, forward.convolution)

    def __call__(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        corpus = self._pipeline.view(self._pipeline.read(texts))
        return self._forward.convolve_and_predict(*self._tokens_and_kernels(corpus), self._sentence_features(corpus))

    def one(self, text: str) -> np.ndarray:
        return self([text])[0]

    def _tokens_and_kernels(self, corpus: Corpus) -> tuple[Tokens, list[np.ndarray]]:
        """Returns the convolution's inputs with each type's own scores in its vector, and the kernels to match.

        `lingtext.kernels.pooling` would find such columns by itself, but only after they were written for each token.
        """
        by_type, by_token = self._scores.split(corpus)
        word_ids, type_scores = self._words.by_type(corpus), self._scaled(by_type, len(corpus.types))
        firsts, groups = distinct_inputs(word_ids, type_scores, np.arange(len(by_type)))
        table, size = np.hstack([self._table[word_ids[firsts]], type_scores[firsts]]), self._table.shape[1]
        tokens = Tokens(corpus.lengths, self._scaled(by_token, len(corpus.ids)), table, (groups - 1).take(corpus.ids))
        inputs = [*range(size), *(size + column for column in (*by_type, *by_token))]
        return tokens, [kernel[:, inputs] for kernel in self._kernels]

    def _scaled(self, columns: dict[int, np.ndarray], rows: int) -> np.ndarray:
        """Returns some columns of the word features, scaled as the model wants them, as float32 [rows, columns]."""
        matrix = np.empty((rows, len(columns)), np.float32)
        for i, values in enumerate(columns.values()):
            matrix[:, i] = values
        return scaled(matrix, {name: values[[*columns]] for name, values in self._scaling.items()})

    def _sentence_features(self, corpus: Corpus) -> Iterator[Features]:
        blocks, parts = [each.block for each in self._forward.block_inputs], {}
        firsts = range(0, len(corpus), TEXTS_AT_A_TIME)
        for block in blocks:
            extractor = self._pipeline.extractors[block.name]
            if isinstance(extractor, sentiment.SentenceSentiment):
                parts[block.name] = extractor.in_parts(corpus, TEXTS_AT_A_TIME)
            else:
                parts[block.name] = iter(np.split(extractor.transform(corpus).astype(np.float32), firsts[1:]))
        for lengths in np.split(corpus.lengths, firsts[1:]):
            yield Features.of(blocks, {name: next(values) for name, values in parts.items()}, lengths)

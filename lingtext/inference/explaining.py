"""A prediction, divided among the text's words and among named features."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lingtext.core.settings import Task
from lingtext.features.extractor import Extractor
from lingtext.features.values import Features, scaled
from lingtext.inference.forward import Wiring
from lingtext.kernels.convolution import Pooled
from lingtext.text.corpus import Corpus


class Word(NamedTuple):
    word: str
    contribution: float


class Feature(NamedTuple):
    block: str
    name: str
    value: float
    contribution: float


@dataclasses.dataclass
class Explanation:
    """The features' contributions add up to `score - baseline`, and so do the words' with `beyond_words`.

    In classification the score is the label's logit less the mean of all the logits. With several labels it is the
    logit, and in regression the value. The baseline is the score of scaled inputs that are all zero.
    """

    text: str
    label: str | None  # None in regression
    probability: float | None
    score: float
    baseline: float
    words: list[Word]  # in the text's order
    features: list[Feature]  # the largest first

    @property
    def beyond_words(self) -> float:
        """What belongs to no one word, such as the text's length or another column."""
        return self.score - self.baseline - sum(word.contribution for word in self.words)

    def to_dict(self) -> dict[str, Any]:
        parts = {key: [each._asdict() for each in getattr(self, key)] for key in ("words", "features")}
        return vars(self) | parts | {"beyond_words": self.beyond_words}


class Trace:
    """A model's pass over some texts."""

    def __init__(self, wiring: Wiring, features: Features, task: Task) -> None:
        features = wiring.encoded(features)
        self.wiring, self.features, self._centred = wiring, features, task == Task.CLASSIFICATION
        self.pooled: Pooled | None = wiring.convolution.pool(features) if wiring.convolution else None
        self._injections = wiring.injections(features, self.pooled)
        self.outputs = wiring.outputs(self._injections)

    def follow(self, classes: np.ndarray) -> None:
        """Traces one output of each text back to the inputs."""
        count = self.outputs.shape[1]
        target = (classes[:, None] == np.arange(count)) - self._centred / count
        self.scores = (self.outputs * target).sum(axis=1)
        self.baselines = (self.wiring.outputs(self._injections, 0) * target).sum(axis=1)
        self.by_unit = self.wiring.slopes(self._injections, target)
        self._slopes = [inlet.slopes(self.features, self.by_unit[inlet.layer]) for inlet in self.wiring.inlets]
        convolution = self.wiring.convolution
        self._tokens = (
            convolution.contributions(self.features, self.pooled, self.by_unit[0])
            if convolution and self.pooled
            else {}
        )

    def by_feature(self) -> Iterator[tuple[str, sparse.csr_array, Any]]:
        """Each block's name, its columns' contributions [texts, width], and their raw values."""
        features = self.features
        for inlet, slopes in zip(self.wiring.inlets, self._slopes, strict=True):
            values = features.matrix(inlet.block)
            yield inlet.block.name, sparse.csr_array(scaled(values, inlet.scaling) * slopes), values
        for block in self.wiring.convolution.blocks if self.wiring.convolution else ():
            parts, texts = self._tokens[block.name], np.repeat(np.arange(len(self.scores)), features.lengths)
            if block.kind == "ids":
                places = texts, features.per_token[block.name]
                yield (
                    block.name,
                    sparse.csr_array((parts.sum(axis=1), places), (len(self.scores), block.width)),
                    features.matrix(block),
                )
            else:
                sums = sparse.csr_array(
                    (np.ones(len(texts)), (texts, np.arange(len(texts)))), (len(self.scores), len(texts))
                )
                yield block.name, sparse.csr_array(sums @ parts), sums @ features.per_token[block.name]

    def by_word(self, corpus: Corpus, extractors: Mapping[str, Extractor]) -> np.ndarray:
        """[tokens]"""
        total = sum((parts.sum(axis=1) for parts in self._tokens.values()), np.zeros(len(corpus.ids)))
        for inlet, slopes in zip(self.wiring.inlets, self._slopes, strict=True):
            block, extractor = inlet.block, extractors[inlet.block.name]
            if block.kind == "ids":
                ids = self.features.per_token[block.name]
                parts: Any = sparse.coo_array((np.ones(len(ids)), (np.arange(len(ids)), ids)), (len(ids), block.width))
            elif block.kind == "token":
                parts = self.features.per_token[block.name] / corpus.lengths[corpus.rows, None]
            elif extractor.text:
                parts = None
            elif (parts := extractor.by_word(corpus)) is None:
                parts = extractor.by_leaving_out(corpus, self.wiring.encoders.get(block.name))
            if parts is not None and (parts := sparse.coo_array(parts)).nnz:
                each = parts.data * inlet.scaling["scale"][parts.col] * slopes[corpus.rows[parts.row], parts.col]
                total += np.bincount(parts.row, each, len(total))
        return total


def explanations(
    traces: Sequence[Trace],
    texts: Sequence[str],
    corpus: Corpus,
    extractors: Mapping[str, Extractor],
) -> list[Explanation]:
    """From traces that have been followed and that add up to the model, without the labels."""
    features: list[list[Feature]] = [[] for _ in texts]
    summed: dict[str, Any] = {}
    for block, contributions, values in itertools.chain.from_iterable(trace.by_feature() for trace in traces):
        summed[block] = (
            (contributions + summed[block][0], summed[block][1]) if block in summed else (contributions, values)
        )
    for block, (contributions, values) in summed.items():
        rows, columns, amounts = sparse.find(contributions)
        names = extractors[block].name_columns(columns, corpus.view(extractors[block].text))
        for row, name, value, amount in zip(rows, names, values[rows, columns] if names else (), amounts, strict=True):
            features[row].append(Feature(block, name, float(value), float(amount)))
    by_word = np.sum([trace.by_word(corpus, extractors) for trace in traces], axis=0).tolist()
    scores, baselines = np.sum([(trace.scores, trace.baselines) for trace in traces], axis=0).tolist()
    tokens = corpus.types.take(corpus.ids).to_pylist()
    found = []
    for row, (text, start, end) in enumerate(zip(texts, corpus.offsets, corpus.offsets[1:], strict=False)):
        words = list(map(Word, tokens[start:end], by_word[start:end]))
        ranked = sorted(features[row], key=lambda feature: -abs(feature.contribution))
        found.append(Explanation(text, None, None, scores[row], baselines[row], words, ranked))
    return found

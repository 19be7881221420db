"""Explains a prediction by dividing it among the text's words and among named features."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from lingtext.core.settings import Task
from lingtext.features.extractor import Extractor, Matrix
from lingtext.features.values import Features, Scaler
from lingtext.inference.forward import ForwardPass
from lingtext.kernels.convolution import Pooled
from lingtext.text.corpus import Corpus


class Word(NamedTuple):
    """One token of an explained text.

    Attributes:
        word: The token.
        contribution: What it adds to the score.
    """

    word: str
    contribution: float


class Feature(NamedTuple):
    """One column of a block, for an explained text.

    Attributes:
        block: The block's name.
        name: The column's name, such as an n-gram.
        value: The column's value before scaling.
        contribution: What it adds to the score.
    """

    block: str
    name: str
    value: float
    contribution: float


@dataclasses.dataclass
class Explanation:
    """Why a model gives a text its score.

    The features' contributions add up to `score - baseline`. So do the words' contributions plus `beyond_words`.

    Attributes:
        text: The text that is explained.
        label: The label that is explained. None in regression.
        probability: That label's probability. None in regression.
        score: In classification, the label's logit minus the mean of all the logits. In the multilabel task it is the
            logit, and in regression the value.
        baseline: The score when all the scaled inputs are zero.
        words: The tokens' contributions, in the order of the text.
        features: The features' contributions, largest in magnitude first.
        breaks: The positions in `words` where another text column starts, for a model that reads the columns apart.
    """

    text: str
    label: str | None
    probability: float | None
    score: float
    baseline: float
    words: list[Word]
    features: list[Feature]
    breaks: list[int] = dataclasses.field(default_factory=list)

    @property
    def beyond_words(self) -> float:
        """The part of the score that belongs to no single word, such as the text's length or another column."""
        return self.score - self.baseline - sum(word.contribution for word in self.words)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields and `beyond_words` as plain dicts, lists and numbers, ready for JSON."""
        parts = {key: [part._asdict() for part in getattr(self, key)] for key in ("words", "features")}
        return vars(self) | parts | {"beyond_words": self.beyond_words}


class Trace:
    """A forward pass over some texts, which `attribute` then divides among the inputs."""

    def __init__(self, forward: ForwardPass, features: Features, task: Task) -> None:
        features = forward.encoded(features)
        self.forward, self.features, self._centred = forward, features, task == Task.CLASSIFICATION
        self.pooled: Pooled | None = forward.convolution.pool(features) if forward.convolution else None
        self._terms = forward.block_terms(features, self.pooled)
        self.outputs = forward.outputs(self._terms)

    def attribute(self, classes: np.ndarray) -> None:
        """Backpropagates one output of each text, `classes` [texts], to the inputs. The methods below need it."""
        count = self.outputs.shape[1]
        target = (classes[:, None] == np.arange(count)) - self._centred / count
        self.scores = (self.outputs * target).sum(axis=1)
        self.baselines = (self.forward.outputs(self._terms, 0) * target).sum(axis=1)
        self.by_unit = self.forward.slopes(self._terms, target)
        self._slopes = [
            block_input.slopes(self.features, self.by_unit[block_input.layer])
            for block_input in self.forward.block_inputs
        ]
        convolution = self.forward.convolution
        self._tokens = (
            convolution.contributions(self.features, self.pooled, self.by_unit[0])
            if convolution and self.pooled
            else {}
        )

    def by_feature(self) -> Iterator[tuple[str, scipy.sparse.csr_array, Matrix]]:
        """Yields each block's name, its columns' contributions [texts, width], and their unscaled values."""
        features = self.features
        for block_input, slopes in zip(self.forward.block_inputs, self._slopes, strict=True):
            values = features.matrix(block_input.block)
            # SciPy multiplies unsorted rows in scratch space as wide as the block, which may have millions of columns.
            inputs, slopes = (
                factor if isinstance(factor, np.ndarray) else factor.sorted_indices()
                for factor in (Scaler(block_input.scaling)(values), slopes)
            )
            yield block_input.block.name, scipy.sparse.csr_array(inputs * slopes), values
        for block in self.forward.convolution.blocks if self.forward.convolution else ():
            parts, texts = self._tokens[block.name], np.repeat(np.arange(len(self.scores)), features.lengths)
            if block.kind == "ids":
                places = texts, features.per_token[block.name]
                yield (
                    block.name,
                    scipy.sparse.csr_array((parts.sum(axis=1), places), (len(self.scores), block.width)),
                    features.matrix(block),
                )
            else:
                sums = scipy.sparse.csr_array(
                    (np.ones(len(texts)), (texts, np.arange(len(texts)))), (len(self.scores), len(texts))
                )
                yield block.name, scipy.sparse.csr_array(sums @ parts), sums @ features.per_token[block.name]

    def by_word(self, corpus: Corpus, extractors: Mapping[str, Extractor]) -> np.ndarray:
        """Returns each token's contribution, [tokens]."""
        total = sum((parts.sum(axis=1) for parts in self._tokens.values()), np.zeros(len(corpus.ids)))
        for block_input, slopes in zip(self.forward.block_inputs, self._slopes, strict=True):
            block, extractor = block_input.block, extractors[block_input.block.name]
            view = corpus.view(extractor.text)
            if block.kind == "ids":
                ids = self.features.per_token[block.name]
                parts: Matrix | None = scipy.sparse.coo_array(
                    (np.ones(len(ids)), (np.arange(len(ids)), ids)), (len(ids), block.width)
                )
            elif block.kind == "token":
                parts = self.features.per_token[block.name] / corpus.lengths[corpus.rows, None]
            elif extractor.text and view.positions is None:
                parts = None  # the tokens of another column are not the text's
            elif (parts := extractor.by_word(view)) is None:
                encoder = self.forward.encoders.get(block.name)
                parts = extractor.by_leaving_out(view, encoder.embed if encoder else None)
            if parts is not None and (cells := scipy.sparse.coo_array(parts)).nnz:
                values = cells.data * block_input.scaling["scale"][cells.col]
                tokens = cells.row if view.positions is None else view.positions[cells.row]
                total += np.bincount(tokens, values * slopes[corpus.rows[tokens], cells.col], len(total))
        return total


def explanations(
    traces: Sequence[Trace],
    texts: Sequence[str],
    corpus: Corpus,
    extractors: Mapping[str, Extractor],
    offsets: np.ndarray | None = None,
) -> list[Explanation]:
    """Sums the attributed traces of a model's parts into one explanation for each text. The caller adds the labels.

    If the traces and the corpus are of pieces, `offsets` [texts + 1] say where each text's pieces start.
    """
    offsets = np.arange(len(texts) + 1) if offsets is None else offsets
    shares = np.repeat(1 / np.diff(offsets), np.diff(offsets))
    means = scipy.sparse.csr_array((shares, np.arange(len(shares)), offsets))  # [texts, pieces]
    features: list[list[Feature]] = [[] for _ in texts]
    summed: dict[str, tuple[scipy.sparse.csr_array, Matrix]] = {}
    for block, contributions, values in itertools.chain.from_iterable(trace.by_feature() for trace in traces):
        summed[block] = (
            (contributions + summed[block][0], summed[block][1]) if block in summed else (contributions, values)
        )
    for block, (contributions, values) in summed.items():
        if len(shares) > len(texts):
            contributions, values = means @ contributions, means @ values
        rows, columns, amounts = scipy.sparse.find(contributions)
        names = extractors[block].name_columns(columns, corpus.view(extractors[block].text))
        for row, name, value, amount in zip(rows, names, values[rows, columns] if names else (), amounts, strict=True):
            features[row].append(Feature(block, name, float(value), float(amount)))
    by_word = np.sum([trace.by_word(corpus, extractors) for trace in traces], axis=0)
    by_word, starts = (by_word * shares[corpus.rows]).tolist(), corpus.offsets[offsets]
    scores, baselines = (np.sum([(trace.scores, trace.baselines) for trace in traces], axis=0) @ means.T).tolist()
    tokens = corpus.types.take(corpus.ids).to_pylist()
    found, starts_a_column = [], np.zeros(len(tokens), bool)
    for part in (part for part in corpus.annotations.values() if part.positions is not None):
        starts_a_column[part.positions[part.offsets[:-1][part.lengths > 0]]] = True
    for row, (text, start, end) in enumerate(zip(texts, starts, starts[1:], strict=False)):
        words = list(map(Word, tokens[start:end], by_word[start:end]))
        ranked = sorted(features[row], key=lambda feature: -abs(feature.contribution))
        breaks = (np.flatnonzero(starts_a_column[start + 1 : end]) + 1).tolist()
        found.append(Explanation(text, None, None, scores[row], baselines[row], words, ranked, breaks))
    return found

"""A part-of-speech tagger: a linear model over a window of word types, decoded with Viterbi.

Features are looked up once per type. Per token, the tagger only adds rows of its weights.
"""

from __future__ import annotations

import numpy as np

from lingtext.core.progress import progress
from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.lanes import aligned_rows
from lingtext.kernels.tagging import feature_hashes, feature_rows, rival_gains, tag_texts, train_pass
from lingtext.text.corpus import Corpus, spellings_of
from lingtext.text.normalising import normalised
from lingtext.text.spelling import character_table
from lingtext.text.tagger import Tagger


class Perceptron(Tagger):
    """The built-in tagger, which is trained on tagged sentences and saved with a model."""

    def __init__(self, tags: list[str], features: np.ndarray, weights: np.ndarray, transitions: np.ndarray) -> None:
        self.tags = tags
        self.features = HashIndex(features)  # uint64 [features]
        self.weights = weights  # float32 [features, tags]
        self.transitions = transitions  # float32 [tags + 1, tags]; the last row starts a text
        # Copies padded to the kernels' vector width. The weights get a first row of zeros for unknown features.
        self._padded = aligned_rows(1 + len(weights), len(tags)), aligned_rows(*transitions.shape)
        self._padded[0][1:, : len(tags)], self._padded[1][:, : len(tags)] = weights, transitions
        self._gains = rival_gains(transitions)

    @classmethod
    def train(
        cls, sentences: list[list[tuple[str, str]]], epochs: int = 12, margin: float = 60.0, normalises: bool = True
    ) -> Perceptron:
        """Trains an averaged structured perceptron, which updates until the right tag wins by `margin`.

        `normalises` must be the same as that of the tokenizer whose texts it will tag.
        """
        corpus = Corpus.from_tokens([[token for token, _ in sentence] for sentence in sentences])
        if normalises:
            corpus = corpus.with_(types=normalised(corpus.types), is_normalised=True)
        tags, gold = np.unique([tag for sentence in sentences for _, tag in sentence], return_inverse=True)
        hashes = feature_hashes(*_spellings(corpus))
        features, rows = np.unique(hashes.ravel(), return_inverse=True)
        rows = rows.reshape(hashes.shape).astype(np.int32)

        # The transition scores are the last rows of the weights, so that they are averaged with the rest.
        weights = aligned_rows(len(features) + len(tags) + 1, len(tags))
        timed_updates = np.zeros(weights.shape)  # the sum of each update times its step, for averaging
        random, texts = np.random.default_rng(0), (corpus.ids, corpus.offsets, gold.astype(np.int16))
        for epoch in progress("Training the tagger", range(epochs), unit="pass"):
            order = random.permutation(len(corpus))
            train_pass(rows, *texts, order, weights, timed_updates, len(features), epoch * len(corpus), margin)
        weights -= timed_updates / (epochs * len(corpus))
        weights = weights[:, : len(tags)]
        used = np.flatnonzero(weights[: len(features)].any(axis=1))
        return cls(tags.tolist(), features[used], weights[used], weights[len(features) :].copy())

    def tag_all(self, corpus: Corpus) -> np.ndarray:
        rows = feature_rows(*_spellings(corpus), (self.features.keys, self.features.slots))
        return tag_texts(rows, corpus.ids, corpus.offsets, *self._padded, self._gains)

    def state(self) -> State:
        arrays = {"features": self.features.keys, "weights": self.weights, "transitions": self.transitions}
        return {"tags": self.tags, **arrays}


def _spellings(corpus: Corpus) -> tuple:
    """Returns the arguments of `feature_hashes`."""
    # The tagger sees the same words whatever the corpus's own settings are.
    if not (corpus.placeholders and corpus.lowercase):
        corpus = Corpus(corpus.types, corpus.ids, corpus.offsets, is_normalised=corpus.is_normalised)
    return *spellings_of(corpus), corpus.kinds, character_table()

"""A part-of-speech tagger: a linear model over a window of word types, decoded with Viterbi.

Features are looked up once per type. Per token, the tagger only adds rows of its weights.
"""

from __future__ import annotations

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.progress import progress
from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import combine
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.tagger import Tagger

# (offset from the token, attribute of the type there)
_TEMPLATES = [
    *((0, name) for name in ("written", "word", "squeezed", "consonants", "shape", "kind", "length")),
    *((0, f"{side}{size}") for side in ("first", "last") for size in (1, 2, 3, 4)),
    *((offset, name) for offset in (-1, 1) for name in ("word", "shape", "last2", "last3")),
    *((offset, "word") for offset in (-2, 2)),
]
_OFFSETS = np.array([offset for offset, _ in _TEMPLATES])
_KEPT_LETTER = "".join(f"\\{group}" for group in range(1, 10))


class Perceptron(Tagger):
    """The built-in tagger, which is trained on tagged sentences and saved with a model."""

    def __init__(self, tags: list[str], features: np.ndarray, weights: np.ndarray, transitions: np.ndarray) -> None:
        self.tags = tags
        self.features = HashIndex(features)  # uint64 [features]
        self.weights = weights  # float32 [features, tags]
        self.transitions = transitions  # float32 [tags + 1, tags]; the last row starts a text

    @classmethod
    def train(cls, sentences: list[list[tuple[str, str]]], epochs: int = 12, margin: float = 60.0) -> Perceptron:
        """Trains an averaged structured perceptron, which updates until the right tag wins by `margin`."""
        corpus = Corpus.from_tokens([[token for token, _ in sentence] for sentence in sentences])
        tags, gold = np.unique([tag for sentence in sentences for _, tag in sentence], return_inverse=True)
        hashes = _feature_hashes(corpus)
        features, rows = np.unique(hashes.ravel(), return_inverse=True)
        rows = rows.reshape(hashes.shape).astype(np.int32)

        # Transitions are the last rows of one matrix, so that both are averaged alike.
        weights = np.zeros((len(features) + len(tags) + 1, len(tags)), np.float32)
        timed_updates = np.zeros(weights.shape)  # the sum of each update times its step, for averaging
        random = np.random.default_rng(0)
        for epoch in progress("Training the tagger", range(epochs), unit="pass"):
            order = random.permutation(len(corpus))
            _train_pass(
                rows, corpus.ids, corpus.offsets, gold, order, weights, timed_updates, epoch * len(corpus), margin
            )
        weights -= timed_updates / (epochs * len(corpus))
        used = np.flatnonzero(weights[: len(features)].any(axis=1))
        return cls(tags.tolist(), features[used], weights[used], weights[len(features) :].copy())

    def tag_all(self, corpus: Corpus) -> np.ndarray:
        rows = self.features.find(_feature_hashes(corpus))
        return _tag_all(rows, corpus.ids, corpus.offsets, self.weights, self.transitions)

    def state(self) -> State:
        arrays = {"features": self.features.keys, "weights": self.weights, "transitions": self.transitions}
        return {"tags": self.tags, **arrays}


def _feature_hashes(corpus: Corpus) -> np.ndarray:
    """Returns uint64 [types + 1, templates]. The last row is for positions beyond either end of a text."""
    # The tagger sees the same words whatever the corpus's own settings are.
    if not (corpus.placeholders and corpus.lowercase):
        corpus = Corpus(corpus.types, corpus.ids, corpus.offsets)
    words, shapes = corpus.words, corpus.forms
    for pattern, sign in ((r"\p{Ll}+", "a"), (r"\p{Lu}{2,}", "AA"), (r"\p{Lu}", "A"), (r"\p{N}+", "0")):
        shapes = pc.replace_substring_regex(shapes, pattern, sign)
    # `sooo` and `so` are one word here. RE2 has no back-references, so the letters are listed.
    squeezed = pc.replace_substring_regex(words, "(a)+|(e)+|(h)+|(i)+|(l)+|(o)+|(s)+|(u)+|(y)+", _KEPT_LETTER)
    attributes = {
        "written": corpus.types,
        "word": words,
        "squeezed": squeezed,
        "consonants": pc.replace_substring_regex(squeezed, "[aeiou']", ""),
        "shape": shapes,
        "kind": pa.array(corpus.kinds).cast(pa.string()),
        "length": pc.min_element_wise(pc.utf8_length(words), 8).cast(pa.string()),
    }
    for size in (1, 2, 3, 4):
        attributes[f"first{size}"] = pc.utf8_slice_codeunits(words, 0, size)
        attributes[f"last{size}"] = pc.utf8_slice_codeunits(words, -size)
    hashes = {name: np.append(hash_strings(column), np.uint64(0)) for name, column in attributes.items()}
    return np.stack([combine(hashes[name], np.uint64(i)) for i, (_, name) in enumerate(_TEMPLATES)], axis=1)


@numba.njit(cache=True, nogil=True, inline="always")
def _row(rows: np.ndarray, ids: np.ndarray, position: int, template: int) -> int:
    """Returns the row of the weights that a template selects at a token, or -1 for an unknown feature."""
    at = position + _OFFSETS[template]
    return rows[ids[at] if 0 <= at < len(ids) else len(rows) - 1, template]


@numba.njit(cache=True, nogil=True)
def _scores(rows: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the score of every tag at every token of one text, [tokens, tags]."""
    scores = np.zeros((len(ids), weights.shape[1]), np.float32)
    for position in range(len(ids)):
        for template in range(rows.shape[1]):
            row = _row(rows, ids, position, template)
            if row >= 0:
                for tag in range(weights.shape[1]):
                    scores[position, tag] += weights[row, tag]
    return scores


@numba.njit(cache=True, nogil=True)
def _viterbi(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Returns the best sequence of tags, and overwrites `scores`."""
    length, tags = scores.shape
    path = np.zeros(length, np.int16)
    if length == 0:
        return path
    scores[0] += transitions[tags]
    best = np.empty(tags, np.float32)
    for position in range(1, length):
        best[:] = -np.inf
        for before in range(tags):
            so_far = scores[position - 1, before]
            for tag in range(tags):
                best[tag] = max(best[tag], so_far + transitions[before, tag])
        scores[position] += best
    # Finding each choice again on the way back is cheaper than keeping them all.
    path[-1] = scores[-1].argmax()
    for position in range(length - 2, -1, -1):
        for tag in range(tags):
            best[tag] = scores[position, tag] + transitions[tag, path[position + 1]]
        path[position] = best.argmax()
    return path


@numba.njit(cache=True, nogil=True)
def _tag_all(
    rows: np.ndarray, ids: np.ndarray, offsets: np.ndarray, weights: np.ndarray, transitions: np.ndarray
) -> np.ndarray:
    tags = np.empty(len(ids), np.int16)
    for text in range(len(offsets) - 1):
        start, stop = offsets[text], offsets[text + 1]
        tags[start:stop] = _viterbi(_scores(rows, ids[start:stop], weights), transitions)
    return tags


@numba.njit(cache=True)
def _train_pass(
    rows: np.ndarray,
    all_ids: np.ndarray,
    offsets: np.ndarray,
    all_gold: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    timed_updates: np.ndarray,
    step: int,
    margin: float,
) -> None:
    """Runs one epoch over the texts in `order`, updating `weights` and `timed_updates` in place."""
    tags = weights.shape[1]
    first_transition = len(weights) - tags - 1
    for text in order:
        ids, gold = all_ids[offsets[text] : offsets[text + 1]], all_gold[offsets[text] : offsets[text + 1]]
        scores = _scores(rows, ids, weights)
        for position in range(len(ids)):
            scores[position, gold[position]] -= margin
        guess = _viterbi(scores, weights[first_transition:]).astype(gold.dtype)
        for path, sign in ((gold, 1), (guess, -1)):
            for position in range(len(ids)):
                tag = path[position]
                row = first_transition + (path[position - 1] if position else tags)
                weights[row, tag] += sign
                timed_updates[row, tag] += sign * step
                if gold[position] != guess[position]:
                    for template in range(rows.shape[1]):
                        row = _row(rows, ids, position, template)
                        weights[row, tag] += sign
                        timed_updates[row, tag] += sign * step
        step += 1

"""Picks the unlabelled texts that are most worth labelling next. It needs only the light install."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from lingtext.core.errors import UserError
from lingtext.core.settings import Task, TextSettings
from lingtext.features.pipeline import Pipeline
from lingtext.inference.classifier import Classifier
from lingtext.inference.containers import Columns, Texts
from lingtext.text.cells import folded

_CANDIDATES_A_PICK = 10
_PICKS_AT_A_TIME = 500  # the similarities of their candidates take 100 MB
_SHORT = 20  # a text of this many characters is worth half as much as a long one, since it has few words to teach


def suggest(model: Classifier, texts: Texts, count: int = 100, columns: Columns = None) -> list[int]:
    """Picks texts that the model is unsure of, that are typical of many such texts, and that are unlike each other.

    Blank texts, repeats, and texts that the model was trained or selected on are never picked.

    Args:
        model: A model from `lingtext.load`.
        texts: The unlabelled texts, in any form that `Classifier.predict` takes.
        count: How many to pick. Fewer are returned if there are not so many to pick from.
        columns: For each of the model's `data_columns`, one cell for each text.

    Returns:
        Positions in `texts`, from 0, with the most useful first.

    Raises:
        TypeError: `texts` is a single string.
        UserError: The model is for regression, `count` is below 1, a column is missing, or a text is too long.
    """
    if model.settings.task == Task.REGRESSION:
        raise UserError("suggest needs probabilities, and a regression model gives values.")
    if count < 1:
        raise UserError(f"count is {count}, but must be at least 1.")
    given = model.inputs(texts, columns)
    texts, columns = [text or "" for text in given.texts], dict(zip(model.data_columns, given.cells, strict=True))
    lengths = np.array(list(map(len, texts)))
    worth = _uncertainty(model.predict_proba(texts, columns), model.settings.task) * lengths / (lengths + _SHORT)
    ranked = _new_texts(model, texts, np.argsort(-worth, kind="stable"))
    candidates = np.fromiter(itertools.islice(ranked, min(_CANDIDATES_A_PICK * count, len(texts))), np.int64)
    if not len(candidates):
        return []
    vectors = _word_vectors([texts[i] for i in candidates])
    picked: list[int] = []
    while wanted := min(_PICKS_AT_A_TIME, min(count, len(candidates)) - len(picked)):
        left = np.setdiff1d(np.arange(len(candidates)), picked)[: _CANDIDATES_A_PICK * wanted]
        covered = np.zeros(len(left), np.float32)
        for start in range(0, len(picked), _PICKS_AT_A_TIME):
            earlier = vectors[picked[start : start + _PICKS_AT_A_TIME]]
            covered = np.maximum(covered, (earlier @ vectors[left].T).toarray().max(axis=0))
        similarities = (vectors[left] @ vectors[left].T).toarray()
        picked += left[_cover(similarities, worth[candidates[left]], covered, wanted)].tolist()
    return candidates[picked].tolist()


def _uncertainty(probabilities: np.ndarray, task: Task) -> np.ndarray:
    """Returns 1 minus the margin between the two likeliest labels, or that summed over a multilabel task's choices."""
    if task == Task.MULTILABEL:
        return (1 - np.abs(2 * probabilities - 1)).sum(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def _new_texts(model: Classifier, texts: Sequence[str], order: np.ndarray) -> Iterator[int]:
    """Yields the positions in `order`, less those of blank texts, repeats, and texts that the model has seen."""
    met = {""}
    for start in range(0, len(order), 5000):
        rows = order[start : start + 5000]
        seen = model.has_seen([texts[row] for row in rows])
        for row in (rows if seen is None else rows[~seen]).tolist():
            if (key := folded(texts[row])) not in met:
                met.add(key)
                yield row


def _word_vectors(texts: Sequence[str]) -> sparse.csr_array:
    """Returns TF-IDF vectors of unit length. The model's own features would miss the words that it has yet to learn."""
    pipeline = Pipeline(TextSettings(tokenizer="prose"), {"words": {"extractor": "ngrams.v1", "orders": (1,)}})
    corpus = pipeline.read(texts)
    if not len(corpus.ids):
        return sparse.eye_array(len(texts), dtype=np.float32, format="csr")
    pipeline.fit([corpus], {})
    return pipeline.transform(corpus)["words"]


def _cover(similarities: np.ndarray, worth: np.ndarray, covered: np.ndarray, count: int) -> list[int]:
    """Picks `count` texts greedily, so that as much worth as possible lies near a picked text (facility location).

    `covered` [texts] is each text's similarity to the nearest that is picked already. A text's gain is the worth that
    it would newly cover, times its own. Gains only fall, so an old one is computed again only when it comes out on top.
    """
    gains, is_fresh = worth * (similarities @ worth.astype(np.float32)), np.zeros(len(worth), bool)
    picked: list[int] = []
    while len(picked) < count:
        best = int(gains.argmax())
        if is_fresh[best]:
            picked.append(best)
            covered, gains[best], is_fresh[:] = np.maximum(covered, similarities[best]), -np.inf, False
        else:
            gains[best], is_fresh[best] = worth[best] * (np.maximum(similarities[best] - covered, 0) @ worth), True
    return picked

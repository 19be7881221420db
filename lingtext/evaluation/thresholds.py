"""The probability that a label needs before a model gives it: choosing and scoring that threshold.

The functions are not for regression.
"""

import numpy as np

from lingtext.evaluation.metrics import AtThreshold
from lingtext.evaluation.scored import ScoredSplit


def _offered(scored: ScoredSplit) -> tuple[np.ndarray, np.ndarray]:
    """Returns the probability of each label that a row could get, and whether it is right, both [rows, offers].

    In the multilabel task every label is an offer. In classification the likeliest is, unless the text is turned away
    as being of no class. That is no answer, so its probability is given as -1.
    """
    probabilities = scored.probabilities()
    if scored.gold.ndim == 2:
        return probabilities, scored.gold[:, : probabilities.shape[1]] > 0
    offered = np.where(scored.answers == scored.none, -1, probabilities.max(axis=1))
    return offered[:, None], (probabilities.argmax(axis=1) == scored.gold)[:, None]


def score_at(threshold: float, scored: ScoredSplit) -> AtThreshold:
    """Scores the labels that reach the threshold."""
    return _score(threshold, scored.gold, *_offered(scored))


def threshold_curve(scored: ScoredSplit) -> list[AtThreshold]:
    """Scores thresholds from 0 to 0.99, up to the last that some label reaches."""
    probabilities, is_right = _offered(scored)
    thresholds = [threshold for threshold in (*np.arange(20) / 20, 0.99) if threshold <= probabilities.max()]
    return [_score(float(threshold), scored.gold, probabilities, is_right) for threshold in thresholds]


def _score(threshold: float, gold: np.ndarray, probabilities: np.ndarray, is_right: np.ndarray) -> AtThreshold:
    given = probabilities >= threshold
    right, wanted = (given & is_right).sum(), gold.sum() if gold.ndim == 2 else len(gold)
    return {
        "threshold": threshold,
        "precision": float(right / given.sum()) if given.any() else None,
        "recall": float(right / wanted) if wanted else None,
        "coverage": float(given.any(axis=1).mean()),
    }


def precision_bounds(scored: ScoredSplit) -> tuple[np.ndarray, np.ndarray]:
    """Returns each threshold that gives different answers, highest first, and a cautious estimate of its precision.

    The estimate is the lower end of Wilson's interval at one standard error. The lowest threshold that just reaches a
    precision on these rows has usually been lucky with them, and would fall short on new rows.
    """
    probabilities, is_right = _offered(scored)
    if not (is_offered := probabilities >= 0).any():
        return np.ones(1), np.zeros(1)
    negated, places, sizes = np.unique(-probabilities[is_offered], return_inverse=True, return_counts=True)
    given, right = sizes.cumsum(), np.bincount(places, is_right[is_offered]).cumsum()
    bounds = (right + 0.5 - np.sqrt(right * (given - right) / given + 0.25)) / (given + 1)
    # A threshold lies halfway to the next probability, so that rounding cannot move a row across it.
    return -(negated + np.append(negated[1:], 0)) / 2, bounds

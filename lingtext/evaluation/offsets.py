"""Chooses the decision rule's offsets, from the logits [rows, labels] of rows that the model has not learnt from.

An offset is added to a label's logit before labels are chosen, and leaves the probabilities as they are.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from lingtext.evaluation.metrics import class_averages, highest_columns

# A label with this many true rows gets the cut-off that is halfway between its own best one and the common one.
_ROWS_FOR_OWN_CUTOFF = 30
_POWERS = np.arange(11) / 10
_MOST_CELLS, _UNEVEN, _WORTH_WEIGHTS = 2_000_000, 1.5, 0.002
# The share of the rightly labelled texts that may be turned away as being of no class.
_TURNED_AWAY = 0.015


def for_labels(logits: np.ndarray, gold: np.ndarray, metric: str) -> np.ndarray:
    """Returns the offset of each label in the multilabel task. `gold` is 0 or 1 [rows, labels].

    The cut-offs maximise `metric` if that is one of the two F1 scores, and otherwise their mean.
    """
    sizes, count = gold.sum(axis=0), logits.shape[1]
    if not (total := int(sizes.sum())):
        return np.zeros(count)
    cutoffs, right, given = _curves(logits.reshape(-1, 1), gold.reshape(-1, 1), 20 * total)
    best = np.nanargmax(2 * right / (given + total))
    common, mass = cutoffs[best, 0], given[best, 0] + total
    micro, macro_share = 2 * right[best, 0] / mass, {"macro_f1": 1.0, "micro_f1": 0.0}.get(metric, 0.5)

    cutoffs, right, given = _curves(logits, gold, 20 * int(sizes.max()))
    # Near its optimum, micro-F1 is a sum over labels, as macro-F1 is. So each label can be decided by itself.
    gains = macro_share * 2 * right / (given + sizes) / count + (1 - macro_share) * (2 * right - micro * given) / mass
    own = cutoffs[np.nanargmax(gains, axis=0), np.arange(count)]
    return -(common + (own - common) * sizes / (sizes + _ROWS_FOR_OWN_CUTOFF))


def _curves(logits: np.ndarray, gold: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each column's cut-offs, highest first, and the true rows and all the rows that pass each.

    All three broadcast to [cut-offs, columns]. The cut-offs go down to below the `most` highest logits. One that would
    part equal logits has NaN true rows.
    """
    logits, gold = np.ascontiguousarray(logits.T), gold.T
    order = highest_columns(logits, min(most + 1, logits.shape[1]))
    ranked = np.take_along_axis(logits, order, axis=1).T.astype(np.float64)
    following = np.vstack([ranked[1:], ranked[-1:] - 1e-3])
    right = np.where(ranked > following, np.take_along_axis(gold, order, axis=1).T.cumsum(axis=0), np.nan)
    return (ranked + following) / 2, right, np.arange(1, len(ranked) + 1)[:, None]


def for_classes(
    logits: np.ndarray, gold: np.ndarray, labels: Sequence[str], metric: str, none: int | None
) -> np.ndarray:
    """Returns offsets that weigh each class by a power of its rarity, or zeros if the classes are even.

    The power maximises `metric`. For `auto`, that is two parts of macro-F1 and one of accuracy, since a model that
    nobody has asked for either should not give up much accuracy for a little F1.
    """
    sample, count = slice(None, None, 1 + logits.size // _MOST_CELLS), logits.shape[1]
    logits, gold, support = logits[sample], gold[sample], np.bincount(gold[sample], minlength=len(labels))
    # The probabilities give a class's size more steadily than a few held-out rows do.
    rarity = -np.log(special.softmax(logits, axis=1).sum(axis=0) + 1)
    if none is not None:  # it may have no rows, and gets an offset of its own
        rarity[none] = np.delete(rarity, none).min()
    rarity -= rarity.mean()
    sizes = support[support > 0]
    if min(np.exp(np.ptp(rarity)), sizes.max() / sizes.min()) < _UNEVEN or metric == "accuracy":
        return np.zeros(count)  # the likeliest label is the most accurate one

    def score(power: float) -> float:
        answers = (logits + np.float32(power) * rarity).argmax(axis=1)
        right, given = (np.bincount(ids, minlength=len(labels)) for ids in (answers[answers == gold], answers))
        scores = {str(name): float(value) for name, value in class_averages(right, support, given, labels).items()}
        return (2 * scores["macro_f1"] + right.sum() / len(gold)) / 3 if metric == "auto" else scores[metric]

    # Each power is judged together with its neighbours, so that the luck of a few rows does not choose it.
    scores = np.convolve(np.pad(list(map(score, _POWERS)), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return _POWERS[scores.argmax()] * rarity if scores.max() > scores[0] + _WORTH_WEIGHTS else np.zeros(count)


def for_none(margins: np.ndarray, gold: np.ndarray, none: int) -> float:
    """Returns how far the margin of the class `none` can be raised before it takes too many texts from the others."""
    others = np.delete(margins, none, axis=1)
    is_right = others.argmax(axis=1) == np.where(gold == none, -1, gold - (gold > none))
    leads = (others.max(axis=1) - margins[:, none])[is_right]
    # Texts that are like the lowest lead must keep their label, even where there are too few for a quantile.
    return max(0.0, float(np.quantile(leads, _TURNED_AWAY, method="lower")) - 1e-3) if len(leads) else 0.0

"""How likely each given label is to be wrong, from out-of-fold logits.

A text's true class is taken to follow a softmax of its logits. With some probability, the error rate, its label is then
swapped for another at random. The softmax's temperature and the error rate are fitted to the given labels, and Bayes'
rule gives the probability of each true class.
"""

import numpy as np
from scipy import optimize, special

# Where classes overlap, wrong labels cannot be told from hard texts, and the fit needs a prior: as if it had also
# checked this many rows, and found this share of them wrong.
_PRIOR_ROWS, _PRIOR_RATE = 100, 0.1
_MOST_CELLS = 2_000_000
_LEAST_DOUBT = 0.15  # no label with less doubt is listed, so that a clean file lists none


def true_classes(logits: np.ndarray, gold: np.ndarray, votes: np.ndarray, choices_a_row: int = 1) -> np.ndarray:
    """Returns the probability of each true class given the text and its labels, [rows, classes].

    Args:
        logits: Out-of-fold logits [rows, classes], at any scale.
        gold: The given classes [rows].
        votes: [rows, classes], how many independent labels of the row's text name each class.
        choices_a_row: How many rows of `logits` each text has: 1, or in the multilabel task one for each label.
    """
    sample = slice(None, None, 1 + logits.size // _MOST_CELLS)
    scale, rate = _fit(logits[sample], gold[sample], _PRIOR_RATE / choices_a_row)
    evidence = np.log((1 - rate) * (logits.shape[1] - 1) / rate)  # for the class that a label names
    return special.softmax(scale * logits + evidence * votes, axis=1)


def least_listed(doubts: np.ndarray) -> float:
    """Returns the least doubt that gets a label listed: the cut-off with the highest expected F1, and at most 0.5.

    Where classes overlap, few wrong labels reach a doubt of 0.5, so a list cut there would miss nearly all of them.
    """
    ranked = np.sort(doubts, axis=None)[::-1]
    expected_f1 = 2 * ranked.cumsum() / (np.arange(1, len(ranked) + 1) + ranked.sum())
    return float(np.clip(ranked[expected_f1.argmax()], _LEAST_DOUBT, 0.5))


def _fit(logits: np.ndarray, gold: np.ndarray, prior_rate: float) -> tuple[float, float]:
    """Returns the factor for the logits, and the error rate, that make the given labels likeliest."""
    relative = logits - logits[np.arange(len(gold)), gold][:, None]
    spread = relative.std() or 1.0

    def loss(values: np.ndarray) -> float:
        scale, rate = np.exp(values)
        is_true = np.exp(-special.logsumexp(relative * (scale / spread), axis=1))
        likelihoods = (1 - rate) * is_true + rate * (1 - is_true) / (logits.shape[1] - 1)
        prior = _PRIOR_ROWS * (prior_rate * np.log(rate) + (1 - prior_rate) * np.log1p(-rate))
        return -(np.log(likelihoods).sum() + prior) / len(gold)

    found = optimize.minimize(loss, [1.0, np.log(prior_rate)], bounds=[(-3, 4), (-12, np.log(0.4))])
    return float(np.exp(found.x[0]) / spread), float(np.exp(found.x[1]))

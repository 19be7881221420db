"""The bootstrap. It resamples *units*: groups, or without groups each row together with its copies.

Every metric follows from sums over rows, so a resample only has to add up each unit's sums as often as it was drawn.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from lingtext.core.settings import Task
from lingtext.evaluation.metrics import METRICS, Metric, RowMeans, class_averages

# Each metric's value in every resample, float64 [resamples], with NaN where it is undefined.
Samples = dict[Metric, np.ndarray]

_RESAMPLES_AT_A_TIME = 50


class Tally:
    """What each row adds to the sums behind the metrics.

    Attributes:
        terms: [rows, sums]. The first sum counts the rows.
    """

    def __init__(
        self,
        gold: np.ndarray,
        answers: np.ndarray,
        labels: Sequence[str],
        task: Task,
        row_means: RowMeans,
        none: int | None,
    ) -> None:
        self._labels, self._task, self._means, ones = labels, task, list(row_means), np.ones(len(gold))
        self._none = none
        if task == Task.REGRESSION:
            errors = answers.astype(np.float64) - gold
            x, y = (values - values.mean(dtype=np.float64) for values in (gold.astype(np.float64), answers))
            self.terms = scipy.sparse.csr_array(
                np.column_stack([ones, np.abs(errors), errors**2, x, y, x * x, y * y, x * y])
            )
            return
        if task == Task.MULTILABEL:
            is_exact = ((gold > 0) == answers).all(axis=1)
            true, given = (scipy.sparse.csr_array(matrix > 0, dtype=np.float64) for matrix in (gold, answers))
        else:
            is_exact, starts, shape = gold == answers, np.arange(len(gold) + 1), (len(gold), len(labels))
            true, given = (scipy.sparse.csr_array((ones, ids, starts), shape) for ids in (gold, answers))
        ratios = ((np.nan_to_num(values), np.isfinite(values)) for values in row_means.values())
        by_row = scipy.sparse.csr_array(np.column_stack([ones, is_exact, *(term for pair in ratios for term in pair)]))
        self.terms = scipy.sparse.hstack([by_row, true * given, true, given], format="csr")

    def metrics(self, sums: np.ndarray) -> Samples:
        """Returns the task's metrics from `sums` [resamples, sums]."""
        means = sums[:, 1:] / sums[:, :1]
        with np.errstate(invalid="ignore", divide="ignore"):
            if self._task == Task.REGRESSION:
                mae, mse, x, y, xx, yy, xy = means.T
                varies = (xx - x * x > 1e-12 * xx) & (yy - y * y > 1e-12 * yy)
                pearson = (xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y))
                return {"mse": mse, "mae": mae, "pearson": np.where(varies, pearson.clip(-1, 1), np.nan)}
            ratios, by_class = np.split(sums[:, 2:], [2 * len(self._means)], axis=1)
            row_means = dict(zip(self._means, (ratios[:, ::2] / ratios[:, 1::2]).T, strict=True))
            right, support, guessed = np.split(by_class, 3, axis=1)
            micro = 2 * right.sum(axis=1) / (support + guessed).sum(axis=1)
        found = class_averages(right, support, guessed, self._labels, self._none) | {
            "accuracy": means[:, 0],
            "micro_f1": micro,
        }
        return {metric: found[metric] for metric in METRICS[self._task]} | row_means


def resampled(
    tallies: Sequence[Tally], units: np.ndarray, resamples: int, random: np.random.Generator
) -> tuple[list[Samples], int]:
    """Returns each tally's metrics in the same resamples of the units, and the number of units."""
    unit_of_row = np.unique(units, return_inverse=True)[1]
    members = scipy.sparse.csr_array((np.ones(len(units)), (unit_of_row, np.arange(len(units)))))
    by_unit, count = [members @ tally.terms for tally in tallies], members.shape[0]
    # Units with equal sums are drawn as one kind. In classification, single rows have few kinds however many they are.
    fingerprints = sum(terms.sorted_indices() @ random.random(terms.shape[1]) for terms in by_unit)
    _, firsts, sizes = np.unique(fingerprints, return_index=True, return_counts=True)
    by_kind, parts = [terms[firsts] for terms in by_unit], []
    for done in range(0, resamples, _RESAMPLES_AT_A_TIME):
        drawn = random.multinomial(count, sizes / count, min(_RESAMPLES_AT_A_TIME, resamples - done))
        parts.append([tally.metrics(drawn @ terms) for tally, terms in zip(tallies, by_kind, strict=True)])
    by_tally = zip(*parts, strict=True)
    return [{metric: np.concatenate([part[metric] for part in own]) for metric in own[0]} for own in by_tally], count


def interval(samples: np.ndarray, observed: float, units: int) -> list[float]:
    """Returns the two ends of the 95% interval of a statistic, given its value in each resample of so many units.

    Plain percentiles are too close together for few units, so they are widened as Student's t widens a normal interval.
    This is Hesterberg's expanded percentile interval.
    """
    tail = scipy.special.ndtr(scipy.special.stdtrit(units - 1, 0.025) * np.sqrt(units / (units - 1)))
    return np.quantile(observed + _errors(samples), [tail, 1 - tail]).tolist()


def p_value(samples: np.ndarray, observed: float, units: int) -> float:
    """Returns the two-sided p-value of a difference, given its value in each resample, corrected as `interval` is."""
    # Centred on a difference of 0, the resamples stand for two models that are equally good.
    share = (int((np.abs(_errors(samples)) >= abs(observed) - 1e-12).sum()) + 1) / (len(samples) + 1)
    return float(2 * scipy.special.stdtr(units - 1, scipy.special.ndtri(share / 2) * np.sqrt((units - 1) / units)))


def _errors(samples: np.ndarray) -> np.ndarray:
    """Returns the resamples' distances from their median.

    They give a statistic's spread, but not its centre: a resample lacks many of the rare classes, which moves any mean
    over classes.
    """
    return samples - np.median(samples)

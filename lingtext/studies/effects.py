"""Effect sizes, their intervals and their tests. Every function takes one row for each independent unit."""

from typing import NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    """A signed effect for each feature, with its 95% interval and its two-sided p-value. Each is float64 [features]."""

    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray


def compared(own: np.ndarray, rest: np.ndarray, is_paired: bool) -> Estimate:
    """Compares two sides, [units, features] each, whose rows correspond if they are paired.

    The effect is the difference of the means over the root of the mean variance, with the interval of Bonett (2008).
    The test is the paired t-test, or else the more cautious of Welch's and Student's. Welch's alone finds too much in a
    small class that happens to lack a rare word, and Student's in one that happens to have an outlier.
    """
    counts = np.array([len(own), len(rest)])[:, None]
    variances, gap = np.array([own.var(axis=0, ddof=1), rest.var(axis=0, ddof=1)]), own.mean(axis=0) - rest.mean(axis=0)
    scale, degrees = spread_of(own, rest), counts - 1
    if is_paired:
        of_gaps = (own - rest).var(axis=0, ddof=1)
        covariance = (variances.sum(axis=0) - of_gaps) / 2
        noise, of_scale = of_gaps / degrees[0], ((variances**2).sum(axis=0) + 2 * covariance**2) / degrees[0]
        freedom = degrees[0]
        p = _p_value(gap, np.sqrt(of_gaps / counts[0]), freedom)
    else:
        noise, of_scale = (variances / degrees).sum(axis=0), (variances**2 / degrees).sum(axis=0)
        parts, pooled = variances / counts, (variances * degrees).sum(axis=0) / degrees.sum()
        freedom = np.fmax(_ratio(parts.sum(axis=0) ** 2, (parts**2 / degrees).sum(axis=0)), degrees.min())
        welch = _p_value(gap, np.sqrt(parts.sum(axis=0)), freedom)
        p = np.maximum(welch, _p_value(gap, np.sqrt(pooled * (1 / counts).sum()), degrees.sum()))
    effect = _ratio(gap, scale)
    error = np.sqrt(_ratio(effect**2 * of_scale, 8 * scale**4) + _ratio(noise, scale**2))
    return _estimate(effect, error, freedom)._replace(p=p)


def spread_of(own: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Returns the unit of an effect: the root of the two sides' mean variance, or of the whole's if neither varies."""
    within, whole = (
        np.sqrt((own.var(axis=0, ddof=1) + rest.var(axis=0, ddof=1)) / 2),
        np.vstack([own, rest]).std(axis=0),
    )
    return np.where(within > 1e-6 * whole, within, whole)


def compared_at_equal_length(own: np.ndarray, rest: np.ndarray, is_paired: bool) -> Estimate:
    """Does `compared` by a regression on the last column, the logarithm of the length, which gets no estimate."""
    if is_paired:
        values, side = own - rest, np.ones((len(own), 1))
    else:
        values, side = np.vstack([own, rest]), np.repeat([[1.0, 1], [0, 1]], [len(own), len(rest)], axis=0)
    gap, error, freedom = first_coefficient(np.column_stack([side, values[:, -1]]), values[:, :-1])
    scale = spread_of(own, rest)[:-1]
    return _estimate(_ratio(gap, scale), _ratio(error, scale), freedom)


def first_coefficient(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Regresses each column of `values` on `design` [units, terms] by least squares.

    Returns the first term's coefficients, their standard errors, and the degrees of freedom. An error is the larger of
    the classical one and HC3. They are NaN if the other terms leave nothing of the first.
    """
    inverse, rank = np.linalg.pinv(design, 1e-7), int(np.linalg.matrix_rank(design, rtol=1e-7))
    if rank == np.linalg.matrix_rank(design[:, 1:], rtol=1e-7) or rank >= len(design):
        return np.full(values.shape[1], np.nan), np.full(values.shape[1], np.nan), 1
    residuals, leverages = values - design @ (inverse @ values), np.einsum("ut,tu->u", design, inverse)
    classical = (residuals**2).sum(axis=0) / (len(design) - rank) * (inverse[0] ** 2).sum()
    robust = (inverse[0] / (1 - leverages).clip(1e-9)) ** 2 @ residuals**2
    return inverse[0] @ values, np.sqrt(np.maximum(classical, robust)), len(design) - rank


def correlated(values: np.ndarray, target: np.ndarray, units: np.ndarray, terms: int) -> Estimate:
    """Correlates each column of `values` [rows, features] with `target` [rows]. Both are residuals of so many `terms`.

    `units` [rows] number the independent units from 0. The test is the more cautious of Pearson's, if each unit is one
    row, and a t-test of the units' sums of products, which an outlier cannot carry.
    """
    count, products = units.max() + 1, np.zeros((units.max() + 1, values.shape[1]))
    np.add.at(products, units, values * target[:, None])
    scale, freedom = np.sqrt((values**2).sum(axis=0) * (target**2).sum()), max(count - terms - 1, 1)
    r = _ratio(products.sum(axis=0), scale).clip(-1, 1)
    found = _estimate(r, _ratio(products.std(axis=0, ddof=1) * np.sqrt(count), scale), freedom)
    if count < len(units):
        return found._replace(low=found.low.clip(-1), high=found.high.clip(max=1))
    fisher, margin = np.arctanh(r.clip(-1 + 1e-15, 1 - 1e-15)), stats.norm.ppf(0.975) / np.sqrt(max(freedom - 1, 1))
    p = np.maximum(found.p, _p_value(r, np.sqrt((1 - r**2) / freedom), freedom))
    return Estimate(r, np.tanh(fisher - margin), np.tanh(fisher + margin), p)


def holm(p: np.ndarray) -> np.ndarray:
    """Corrects p-values for their number, so that the chance of any false finding is at most the level. NaN stays."""
    order, corrected = np.argsort(p)[: np.isfinite(p).sum()], np.full(len(p), np.nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected


def _estimate(effect: np.ndarray, error: np.ndarray, freedom: np.ndarray | int) -> Estimate:
    margin = stats.t.ppf(0.975, freedom) * error
    return Estimate(effect, effect - margin, effect + margin, _p_value(effect, error, freedom))


def _p_value(effect: np.ndarray, error: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(effect) < 1e-12, 1.0, 2 * stats.t.sf(np.abs(effect) / error, freedom))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=top * 0.0, where=bottom > 0)

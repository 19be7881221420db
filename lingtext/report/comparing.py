"""Tests whether one model is better than another, by a paired bootstrap over the rows that both were scored on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.evaluation import resampling
from lingtext.evaluation.results import RunResults
from lingtext.evaluation.scored import FEWEST_GROUPS, ScoredSplit
from lingtext.inference.loading import run_of
from lingtext.workdir.folder import Workdir, read_record

_RESAMPLES = 2000


class Scored(ScoredSplit):
    """The outputs of one head of a finished run on one split, with the gold labels."""

    @classmethod
    def of(cls, path: str | Path, split: str, head: str | None = None) -> Scored:
        """Reads the outputs that a finished run saved.

        Args:
            path: The run's work folder.
            split: A held-out split, such as "dev" or "test", or "folds" for the pooled rows of a cross-validation.
            head: The head's name. The default is the best on dev.

        Returns:
            That head's outputs on that split.

        Raises:
            UserError: The folder holds no finished run, or the run has no such head or split.
        """
        folder, results = Workdir(path), finished(path)
        if (head := head or results["head"]) not in results["heads"]:
            raise UserError(f"{path} has no head {head!r}. It has {', '.join(results['heads'])}.")
        if split not in results["splits"]:
            raise UserError(f"{path} was not scored on {split!r}, but on {', '.join(results['splits']) or 'nothing'}.")
        scores, texts = results["heads"][head]["splits"][split], results["data"][split]["texts"]
        return cls(**vars(folder.scored(head, split, scores, texts)))


class Difference(NamedTuple):
    """One metric of two models, and how sure the difference between them is."""

    first: float
    second: float
    low: float  # the two ends of the 95% interval of second - first
    high: float
    p: float  # two-sided: how often chance alone would give a difference this large


def finished(path: str | Path) -> RunResults:
    """Returns the results in a work folder, or raises a UserError if it has none."""
    folder = Workdir(path)
    run_of(folder.path)
    if not folder.results_file.exists():
        raise UserError(f"{path} has no results: it is an export, or a run that has not ended.")
    return read_record(folder.results_file)


def compare(first: Sequence[ScoredSplit], second: Sequence[ScoredSplit]) -> dict[str, Difference]:
    """Compares two models by a paired bootstrap, which resamples groups where the rows have them.

    Args:
        first: One run, or several runs of one config with different seeds.
        second: The same for the other model.

    Returns:
        For each metric a named tuple: the mean scores `first` and `second`, the ends `low` and `high` of the 95%
        interval of their difference (second minus first), and the two-sided p-value `p`.

    Raises:
        UserError: The runs were not all scored on the same rows and labels, or those have too few groups.
    """
    tables, units = bootstrap([first, second])
    if units < FEWEST_GROUPS:
        raise UserError(f"A test needs at least {FEWEST_GROUPS} groups or distinct rows, and these runs have {units}.")
    return {metric: difference(scores[:, 0], scores[:, 1], units) for metric, scores in tables.items()}


def bootstrap(
    recipes: Sequence[Sequence[ScoredSplit]], resamples: int = _RESAMPLES
) -> tuple[dict[str, np.ndarray], int]:
    """Returns each recipe's mean score over its seeds, by metric, as [1 + resamples, recipes], and the number of units.

    A recipe is the runs of one config. Row 0 has the observed scores. Each resample draws the same units for all the
    recipes, and also draws each recipe's seeds, so that a lucky seed proves nothing.
    """
    first, *others = runs = [run for seeds in recipes for run in seeds]
    if any((run.task, run.texts, run.truth()) != (first.task, first.texts, first.truth()) for run in others):
        raise UserError("A paired test needs the same rows and labels, and these runs were scored on different ones.")
    # If only one of the runs was told of the groups, the rows have them all the same.
    choices = [np.arange(len(first.gold)), *(run.kinship.units for run in runs if run.kinship)]
    units, random = min(choices, key=lambda units: len(np.unique(units))), np.random.default_rng(0)
    samples, count = resampling.resampled([run.tally() for run in runs], units, resamples, random)
    observed, sizes = [run.scores(slice(None)) for run in runs], [len(seeds) for seeds in recipes]
    drawn_seeds = [np.vstack([np.arange(size), random.integers(size, size=(resamples, size))]) for size in sizes]
    tables = dict[str, np.ndarray]()
    for metric in (metric for metric in samples[0] if all(metric in each for each in samples)):
        by_run = np.vstack([np.array([x[metric] for x in observed], float), np.transpose([x[metric] for x in samples])])
        by_recipe = zip(np.split(by_run, np.cumsum(sizes)[:-1], axis=1), drawn_seeds, strict=True)
        table = np.column_stack([np.take_along_axis(own, seeds, axis=1).mean(axis=1) for own, seeds in by_recipe])
        if np.isfinite(table[0]).all():
            tables[metric] = table[np.isfinite(table).all(axis=1)]
    return tables, count


def difference(first: np.ndarray, second: np.ndarray, units: int) -> Difference:
    """Summarises the difference between two columns of a table from `bootstrap`."""
    seen, drawn = second[0] - first[0], second[1:] - first[1:]
    low, high = resampling.interval(drawn, seen, units)
    return Difference(float(first[0]), float(second[0]), low, high, resampling.p_value(drawn, seen, units))

"""Scores each group of rows by itself, such as each project or language, and takes the mean over the groups."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.evaluation.metrics import Scores, metrics_in
from lingtext.evaluation.scored import ScoredSplit, metrics_of
from lingtext.text.identity import group_keys


class GroupedScores(Scores, total=False):
    """The scores of a split, with those of its groups."""

    by_group: dict[str, Scores]  # each group's `examples` and metrics, in order of name
    group_mean: Scores  # each metric's unweighted mean, over the groups for which it is defined


def group_scores(scored: ScoredSplit, groups: Sequence[str]) -> GroupedScores:
    """Returns `by_group` and `group_mean`. Names that differ only in case or outer spaces are one group."""
    if len(groups) != len(scored.gold):
        raise UserError(f"There are {len(scored.gold):,} examples with a label, but {len(groups):,} with a group.")
    keys = group_keys(pa.array(groups, pa.string()))
    order = np.argsort(keys, kind="stable")
    order = order[keys[order] != 0]
    if not len(order):
        raise UserError("No row has a group, so there are no groups to score.")
    if blank := len(keys) - len(order):
        notice(f"{blank:,} rows have a blank group. They count only in the scores of all the rows.")
    by_group = {}
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        by_group[groups[rows[0]].strip()] = metrics_of(scored, rows)
    mean: dict[str, Any] = {"examples": len(order), "groups": len(by_group)}
    for metric in metrics_in(by_group.values()):
        mean[metric] = float(np.mean([value for own in by_group.values() if (value := own.get(metric)) is not None]))
    return {"by_group": dict(sorted(by_group.items())), "group_mean": cast(Scores, mean)}

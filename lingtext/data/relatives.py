"""Finds the rows that are related, as copies of one text or as members of one group.

A *unit* is a set of related rows. It stays on one side of every split and fold, and is resampled as one.
"""

import dataclasses

import numpy as np
from scipy import sparse

from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.files.decoding import is_pipe
from lingtext.text.identity import RowKeys

# Texts that many groups share, such as "thanks", must not join them into a unit that unbalances the folds. It may have
# this many rows, within these shares of them all.
_JOINED_ROWS, _JOINED_SHARES = 200, (0.05, 0.25)


def units_of(copies: np.ndarray, groups: np.ndarray | None, fewest: int = 2) -> np.ndarray:
    """Returns uint64 [rows], equal within a unit, from the keys of the rows' copies and of any groups.

    Groups that share a text form one unit, unless it would be very large or fewer than `fewest` units would be left.
    """
    if groups is None:
        return copies
    from scipy.sparse import csgraph

    keys, group = np.unique(np.where(groups == 0, copies, groups), return_inverse=True)
    _, first_copies, text = np.unique(copies, return_index=True, return_inverse=True)
    links = sparse.coo_array((np.ones(len(group), bool), (group, group[first_copies[text]])), (len(keys), len(keys)))
    count, component = csgraph.connected_components(links, directed=False)
    joined = keys[np.unique(component, return_index=True)[1]][component]
    is_small = np.bincount(component[group]) <= np.clip(_JOINED_ROWS, *np.multiply(_JOINED_SHARES, len(group)))
    return np.where(is_small[component] & (count >= fewest), joined, keys)[group]


def units_for_inner_folds(keys: RowKeys, classes: np.ndarray | None) -> np.ndarray:
    """Returns the units of the training rows, for the folds that heads and extractors draw within them.

    A fold's model can learn nothing about a class that lies wholly in one unit. Where most classes do, as with one book
    for each author, the groups are given up, and after them the copies.
    """
    copies, groups = keys.twins, keys.groups
    classes = np.zeros(len(copies), int) if classes is None else classes.astype(int)
    choices, sizes = [copies], np.bincount(classes)
    if groups is not None:  # the copies that `units_of` has left in several groups follow the first of them
        _, firsts, text = np.unique(copies, return_index=True, return_inverse=True)
        choices.insert(0, units_of(copies, groups)[firsts[text]])
    for units in choices:
        some_unit = np.zeros(len(sizes), np.uint64)
        some_unit[classes] = units
        has_several_units = np.bincount(classes[units == some_unit.take(classes)], minlength=len(sizes)) < sizes
        if 2 * sizes[has_several_units].sum() >= len(classes):
            return units
    return np.arange(len(copies), dtype=np.uint64)


def with_column_if_present(source: Source, column: str) -> Source:
    """Returns the source with one more column, if it has one of that name. A pipe cannot be asked."""
    if not column or is_pipe(source.name):
        return source
    wider = dataclasses.replace(source, columns=[*source.columns, column])
    try:
        next(wider.blocks())
    except UserError:  # any other fault shows again when the rows are read
        return source
    return wider

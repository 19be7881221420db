"""Decides which rows of data.train go to train, dev and test, or to a fold's test set."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lingtext.core.dealing import deal, rarest_labels
from lingtext.core.errors import UserError, notice
from lingtext.core.settings import DataSettings, Task
from lingtext.data.relatives import units_of
from lingtext.text.hashing import among

UNUSED, TRAIN, DEV, TEST = range(-1, 3)
# The most rows in a drawn dev set. A larger one would take longer to score, and choose no better a model.
_MOST_DEV_ROWS = 50_000
# With fewer rows that are new to the model in `start_from`, a tenth of them would be too few to choose anything.
_FEWEST_NEW_ROWS = 50


class Keys(NamedTuple):
    """What the draw needs to know of each row. Every array is [rows]."""

    copies: np.ndarray  # from `copy_keys`
    labels: sparse.csr_array  # bool [rows, labels]. In regression all the rows have the same one
    groups: np.ndarray | None = None  # from `group_keys`
    dates: np.ndarray | None = None
    given: np.ndarray | None = None  # TRAIN, DEV or TEST, from the split column
    seen: np.ndarray | None = None  # whether the model in `start_from` was trained or selected on the row or its group


def draw(name: str, keys: Keys, data: DataSettings, task: Task) -> np.ndarray:
    """Returns each row's part, int8 [rows] of TRAIN, DEV, TEST or UNUSED. Messages call the rows `name`."""
    drawing = _Drawing(name, keys, data, task)
    parts, units = drawing.parts, "dates" if data.date else "rows or groups"
    if not (parts == TRAIN).any():
        raise UserError(f"{name}: no row has train in the column {data.split!r}.")
    if data.test_share and not (parts == TEST).any():
        drawing.move(drawing.share(data.test_share), TEST)
        if not (parts == TEST).any():
            raise UserError(f"{name} has too few {units} to hold out a test set. Name one with --test.")
    if data.fold:
        parts[parts == TEST] = UNUSED  # the folds may choose a head or a threshold, so they leave the test rows alone
        drawing.move(drawing.fold(data.fold - 1, data.folds), TEST, keep_every_label=False)
        if not (parts == TEST).any():
            raise UserError(f"{name} has too few {units} for {data.folds} folds.")
    if data.dev_share and not data.dev and not (parts == DEV).any():
        drawing.move(drawing.share(min(data.dev_share, _MOST_DEV_ROWS / len(parts))), DEV)
        if not (parts == DEV).any():
            notice(f"{name} has too few {units} to hold out a dev set. Name one with --dev.")
    return parts


class _Drawing:
    """Moves whole units out of train. With dates, a unit is the rows of one date, and the latest go first."""

    def __init__(self, name: str, keys: Keys, data: DataSettings, task: Task) -> None:
        self._name, self._keys, self._task = name, keys, task
        self._random = np.random.default_rng(data.split_seed)
        self.parts = np.full(len(keys.copies), TRAIN, np.int8) if keys.given is None else keys.given.astype(np.int8)
        self._units = units_of(keys.copies, keys.groups, max(2, data.folds)) if keys.dates is None else keys.dates
        self._strata = rarest_labels(keys.labels)
        self._is_drawable = self._new_rows()

    def fold(self, number: int, count: int) -> np.ndarray:
        """Returns the rows of one fold, counted from 0. With dates, each fold is one period."""
        rows, turns = self._dealt()
        return rows[(turns % count if self._keys.dates is None else turns * count // (turns.max() + 1)) == number]

    def share(self, share: float) -> np.ndarray:
        """Returns about this share of the rows in train, as whole units, and never all of them."""
        rows, turns = self._dealt()
        sizes, strata = np.bincount(turns), np.empty(turns.max() + 1, self._strata.dtype)
        strata[turns[::-1]] = self._strata[rows[::-1]]  # the last write wins, so each unit gets its first row's
        is_taken = np.zeros(len(sizes), bool)

        def take_leading(units: np.ndarray) -> None:
            target = share * sizes[units].sum()
            if self._keys.dates is None:  # a unit that would dwarf the rest is taken last
                units = units[np.argsort(sizes[units] > 2 * max(target, sizes[units].min()), kind="stable")]
            is_taken[units[: min(np.abs(sizes[units].cumsum() - target).argmin() + 1, len(units) - 1)]] = True

        is_mixed = np.bincount(turns, self._strata[rows] != strata[turns]) > 0
        if self._keys.dates is not None:
            take_leading(np.arange(len(sizes)))
        elif self._task != Task.MULTILABEL and 2 * sizes[is_mixed].sum() <= len(rows):
            for units in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(strata)) + 1):
                take_leading(units)  # so that every class with two units is on both sides
        elif len(sizes) > 1:  # a unit for each stratum could be far too many, so they are taken at even steps
            units = np.flatnonzero(sizes <= 2 * max(share * len(rows), sizes.min()))
            count = int(np.clip(round(share * len(rows) / sizes[units].mean()), 1, min(len(units), len(sizes) - 1)))
            is_taken[units[(2 * np.arange(count) + 1) * len(units) // (2 * count)]] = True
        return rows[is_taken[turns]]

    def move(self, rows: np.ndarray, part: int, keep_every_label: bool = True) -> None:
        """Moves rows out of train, except the units that have a label which train would then lack.

        A fold may take a label away, whose rows then count as errors, unless fewer than two labels would be left.
        """
        is_moved = np.zeros(len(self.parts), bool)
        is_moved[rows] = True
        is_left = self._labels_among((self.parts == TRAIN) & ~is_moved)
        if not is_left.all() and (keep_every_label or is_left.sum() < 2):
            has_lost_label = is_moved & (self._keys.labels @ ~is_left)
            is_moved &= ~np.isin(self._units, self._units[has_lost_label])
        self.parts[is_moved] = part
        if self._keys.groups is not None or self._keys.dates is not None:
            self._separate_copies(part, is_fold=not keep_every_label)

    def _separate_copies(self, part: int, is_fold: bool) -> None:
        """Deals with the texts that stand on both sides, since their groups or dates could not be kept together.

        If they make up most of both sides, they are what new rows will be like too, and so they stay. A fold keeps
        its own rows if it can, so that every row gets a prediction.
        """
        copies, is_held_out, in_train = self._keys.copies, self.parts == part, self.parts == TRAIN
        repeats = is_held_out & among(copies, np.sort(copies[in_train]))
        originals = in_train & among(copies, np.sort(copies[is_held_out]))
        name = "dev" if part == DEV else "test"
        keeps_labels = np.array_equal(self._labels_among(in_train & ~originals), self._labels_among(in_train))
        can_spare = 0 < 2 * originals.sum() <= in_train.sum() and keeps_labels
        if 0 < 2 * repeats.sum() <= is_held_out.sum() and not (is_fold and can_spare):
            self.parts[repeats] = TRAIN if part == DEV else UNUSED
            notice(f"{self._name}: {repeats.sum():,} rows that repeat a text of train are left out of {name}.")
        elif can_spare:
            self.parts[originals] = UNUSED
            notice(f"{self._name}: {originals.sum():,} rows that repeat a text of {name} are left out of train.")

    def _dealt(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that may leave train, and the turn of each one's unit, from 0."""
        rows = np.flatnonzero((self.parts == TRAIN) & self._is_drawable)
        if not len(rows):
            raise UserError(f"{self._name} has too few rows or groups to hold any more out.")
        if self._keys.dates is not None:
            return rows, np.unique(-self._units[rows], return_inverse=True)[1]
        return rows, deal(self._units[rows], self._strata[rows], self._random)

    def _new_rows(self) -> np.ndarray:
        """Returns bool [rows], true for the units with no row that an old model has seen.

        If these are few, or lack most labels, a dev set of them could not show what the model forgets. Then any row may
        be held out, and the run warns about its scores.
        """
        in_train = self.parts == TRAIN
        if self._keys.seen is None:
            return in_train
        new = in_train & ~np.isin(self._units, self._units[self._keys.seen])
        has_most_labels = 2 * self._labels_among(new).sum() > self._labels_among(in_train).sum()
        return new if has_most_labels and new.sum() >= _FEWEST_NEW_ROWS else in_train

    def _labels_among(self, is_chosen: np.ndarray) -> np.ndarray:
        """Returns bool [labels], true for those that a chosen row has."""
        return is_chosen @ self._keys.labels

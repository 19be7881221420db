"""Reads the train, dev and test splits, and draws dev and test from train where the settings ask for that."""

import dataclasses
import datetime
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import SizedTables, rows_progress
from lingtext.core.settings import DataSettings, Settings, Task
from lingtext.data.label_check import checked
from lingtext.data.overlap import Sieve
from lingtext.data.seen import seen_before
from lingtext.data.sources import Source
from lingtext.evaluation.labels import loosely
from lingtext.files.rows import Spool, chosen, first_rows, resized
from lingtext.text.hashing import hash_strings

# The keys of the `data` group that decide which rows of data.train go to which split.
DRAWING = (
    *("train_rows", "dev_share", "test_share", "split_seed", "deduplicate"),
    *("split", "group", "date", "date_format", "folds", "fold"),
)
_TRAIN, _DEV, _TEST = range(3)
_SPLIT_NAMES = {"train": _TRAIN, "training": _TRAIN, "test": _TEST, "testing": _TEST}
_SPLIT_NAMES |= dict.fromkeys(("dev", "development", "val", "valid", "validation"), _DEV)
# The most rows in a drawn dev set. A larger one would take longer to score, and choose no better a model.
_MOST_DEV_ROWS = 50_000
# With fewer rows that are new to the model in `start_from`, a tenth of them would be too few to choose anything.
_FEWEST_NEW_ROWS = 50


def sources(settings: Settings, columns: Sequence[str] = ()) -> dict[str, Source]:
    """Returns the source of each split that the settings name, train first. `columns` are extra columns to read."""
    data = settings.data
    names = {"train": data.train, "dev": data.dev, "test": data.test, **data.more_tests, "predict": data.predict}
    return {split: Source.under(settings, name, columns, split != "predict") for split, name in names.items() if name}


def read_splits(
    settings: Settings,
    columns: Sequence[str] = (),
    scratch: Path | None = None,
    check_labels: bool = True,
    workdir: Path | None = None,
) -> dict[str, Iterator[pa.Table]]:
    """Returns each split's rows in tables of data.shard_rows rows, train first.

    With data.weight, the tables of train, and of a dev set drawn from it, have the weights as their last column.
    Temporary files go in `scratch`. `check_labels` refuses labels that are probably mistakes. `workdir` is the
    folder of a run whose splits are being read again.
    """

    def labelled(source: Source) -> Iterator[pa.Table]:
        return checked(source, settings, source.labelled()) if check_labels else source.labelled()

    data, named = settings.data, sources(settings, columns)
    whole = dataclasses.replace(named.pop("train"), columns=[*columns, *filter(None, [data.weight])])
    splits: dict[str, Iterable[pa.Table]] = {"train": labelled(whole)}
    rows = {name: source.estimated_rows() for name, source in {"train": whole, **named}.items()}
    if data.split or data.fold or data.test_share or (data.dev_share and not data.dev):
        spool, by_class = Spool(scratch), settings.task == Task.CLASSIFICATION
        keys = _read_keys(whole, data, spool, labelled)
        seen = seen_before(settings, (table["text"].combine_chunks() for table in spool), workdir)
        parts = _assign(whole, keys, data, by_class, seen)
        splits["train"] = chosen(spool, parts == _TRAIN, 2 + len(whole.columns))
        rows["train"] = int((parts == _TRAIN).sum())
        for name, part in (("dev", _DEV), ("test", _TEST)):
            if (parts == part).any():
                if name in named:
                    raise UserError(f"data.{name} names a {name} set, and {whole.name} is to give one too. Keep one.")
                splits[name] = chosen(spool, parts == part, 2 + len(whole.columns if part == _DEV else columns))
                rows[name] = int((parts == part).sum())
    splits |= {name: labelled(source) if source.label else source.tables() for name, source in named.items()}
    if data.deduplicate:
        held_out = {name: Spool(scratch, splits[name]) for name in splits if name not in ("train", "predict")}
        splits |= held_out | {
            "train": _deduplicated(resized(splits["train"], data.shard_rows), list(held_out.values()))
        }
    if data.train_rows:
        splits["train"] = first_rows(splits["train"], data.train_rows)
        rows["train"] = min(rows["train"] or data.train_rows, data.train_rows)
    return {name: SizedTables(resized(tables, data.shard_rows), rows[name]) for name, tables in splits.items()}


def _deduplicated(train: Iterable[pa.Table], held_out: Sequence[Iterable[pa.Table]]) -> Iterator[pa.Table]:
    sieve = Sieve(itertools.chain(*held_out))
    yield from sieve.sift(train)
    notice("Left out of train: {copies:,} copies, and {held_out:,} texts that are held out.".format(**sieve.left_out))


def training_texts(settings: Settings) -> Iterator[str]:
    """Yields the training texts for a tokenizer to learn from. Nothing is read until the first is asked for."""
    if not settings.data.train:
        raise UserError("This tokenizer learns from the training texts, so data.train must name them.")
    for table in read_splits(settings)["train"]:
        yield from table["text"].to_pylist()


def _assign(
    source: Source, keys: dict[str, np.ndarray], data: DataSettings, by_class: bool, seen: np.ndarray | None
) -> np.ndarray:
    """Returns each row's split, [rows] of _TRAIN, _DEV or _TEST, or -1 if unused.

    `keys` come from `_read_keys`, and `seen` from `seen_before`.
    """
    parts = keys.get("split", np.zeros(len(keys["label"]), np.int8))
    # A unit is a set of rows that must stay in one split: those with the same date, or else the same group or text.
    _, units = np.unique(keys.get("date", keys["unit"]), return_inverse=True)
    strata = keys["label"] if by_class and not data.date else np.zeros(len(units), np.uint64)
    random = np.random.default_rng(data.split_seed)
    drawable = _drawable(units, strata, parts == _TRAIN, seen)

    def by_stratum() -> Iterator[np.ndarray]:
        """Yields each stratum's units that are still in train, shuffled or, with dates, latest first.

        A unit whose rows have several classes belongs to the class of its first row.
        """
        backwards, firsts = np.flatnonzero((parts == _TRAIN) & drawable)[::-1], np.full(len(unit_sizes), -1)
        # The last write to an index wins, so writing backwards keeps each unit's first row.
        firsts[units[backwards]] = backwards
        remaining = np.flatnonzero(firsts >= 0)
        unit_strata = strata[firsts[remaining]]
        for stratum in np.unique(unit_strata):
            yield remaining[::-1] if data.date else random.permutation(remaining[unit_strata == stratum])

    def move(selected: Sequence[np.ndarray], part: int) -> None:
        moved = np.isin(units, np.concatenate([units[:0], *selected])) & (parts == _TRAIN)
        # A class that would vanish from train stays there, with every unit that has a row of it.
        lost = np.setdiff1d(strata[moved], strata[~moved & (parts == _TRAIN)])
        parts[moved & ~np.isin(units, units[np.isin(strata, lost)])] = part

    def share_of(members: np.ndarray, share: float) -> np.ndarray:
        """Returns the leading units whose rows come nearest to `share` of the total, leaving at least one unit."""
        sizes = unit_sizes[members]
        nearest = np.abs(np.cumsum(sizes) - share * sizes.sum()).argmin() + 1
        return members[: min(nearest, len(members) - 1)]

    unit_sizes = np.bincount(units[parts == _TRAIN], minlength=units.max() + 1)
    if not unit_sizes.any():
        raise UserError(f"{source.name}: no row has train in the column {data.split!r}.")
    if data.fold:
        parts[parts == _TEST] = -1  # a fold takes the place of the file's own test rows
        # Units are dealt to the folds in turn, which spreads each class evenly. With dates, each fold is one period.
        dealt = np.concatenate(list(by_stratum()))
        fold = np.array_split(dealt, data.folds)[data.fold - 1] if data.date else dealt[data.fold - 1 :: data.folds]
        move([fold], _TEST)
        if not (parts == _TEST).any():
            raise UserError(f"{source.name} has too few rows or groups for {data.folds} folds.")
    elif data.test_share and not (parts == _TEST).any():
        move([share_of(members, data.test_share) for members in by_stratum()], _TEST)
    if data.dev_share and not data.dev and not (parts == _DEV).any():
        share = min(data.dev_share, _MOST_DEV_ROWS / len(units))
        move([share_of(members, share) for members in by_stratum()], _DEV)
        if not (parts == _DEV).any():
            notice(f"{source.name} has too few rows or groups to hold out a dev set. Name one with --dev.")
    return parts


def _drawable(units: np.ndarray, strata: np.ndarray, in_train: np.ndarray, seen: np.ndarray | None) -> np.ndarray:
    """Returns bool [rows], true for those that may be held out: the units with no row that an old model has seen.

    If these are few, or lack most classes, a dev set of them could not show what the model forgets. Then any row may be
    held out, and the run warns about its scores.
    """
    if seen is None:
        return in_train
    new = in_train & ~np.isin(units, units[seen])
    has_most_classes = 2 * len(np.unique(strata[new])) > len(np.unique(strata[in_train]))
    return new if has_most_classes and new.sum() >= _FEWEST_NEW_ROWS else in_train


def _read_keys(
    source: Source, data: DataSettings, spool: Spool, labelled: Callable[[Source], Iterator[pa.Table]]
) -> dict[str, np.ndarray]:
    """Reads the rows that `labelled` gives into `spool`, and returns what is needed to assign them to splits.

    Each value is an array [rows]: "label" and "unit" are hashes, and "split" and "date" are present if `data` names
    such a column.
    """
    named = {key: column for key in ("split", "group", "date") if (column := getattr(data, key))}
    parsers: dict[str, Callable[[str], str | float]] = {
        "label": loosely,
        "split": lambda cell: _split_of(source, cell),
        "date": lambda cell: _date_of(source, cell, data),
    }

    def spooled() -> Iterator[pa.Table]:
        tables = labelled(dataclasses.replace(source, columns=[*source.columns, *named.values()]))
        for table in rows_progress(f"Reading {source.name}", resized(tables, data.shard_rows), source.estimated_rows()):
            spool.append(table)
            yield table

    def keys_of(table: pa.Table) -> dict[str, np.ndarray]:
        columns = [*table.columns[:2], *table.columns[2 + len(source.columns) :]]
        cells = {key: column.combine_chunks() for key, column in zip(("text", "label", *named), columns, strict=True)}
        units = pc.utf8_trim_whitespace(pc.utf8_lower(cells.pop("text")))
        if "group" in cells:
            groups = pc.utf8_trim_whitespace(pc.utf8_lower(cells.pop("group")))
            units = pc.if_else(pc.equal(groups, ""), units, groups)
        keys = {"unit": hash_strings(units)}
        for key, column in cells.items():  # each distinct cell is read once
            encoded = column.dictionary_encode()
            values = [parsers[key](cell) for cell in encoded.dictionary.to_pylist()]
            keys[key] = (hash_strings(pa.array(values)) if key == "label" else np.array(values))[encoded.indices]
        return keys

    shards = list(in_parallel(keys_of, spooled()))
    return {key: np.concatenate([keys[key] for keys in shards]) for key in shards[0]}


def _split_of(source: Source, cell: str) -> int:
    if loosely(cell) not in _SPLIT_NAMES:
        raise UserError(f"{source.name}: the split column holds {cell[:40]!r}, but must be train, dev or test.")
    return _SPLIT_NAMES[loosely(cell)]


def _date_of(source: Source, cell: str, data: DataSettings) -> float:
    """Parses a date as a number that sorts by time. 01/02/2024 is ambiguous, so a non-ISO format must be named."""
    try:
        if data.date_format:
            moment = datetime.datetime.strptime(cell.strip(), data.date_format)
        elif cell.strip().replace(".", "", 1).isdecimal():  # a year, or a count of seconds or days
            return float(cell)
        else:
            moment = datetime.datetime.fromisoformat(cell.strip())
    except ValueError:
        raise UserError(
            f"{source.name}: cannot read the date {cell[:40]!r}. Write it as 2024-02-01, or give its form, as in "
            "--config.data.date_format=%d/%m/%Y."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()

"""Reads the train, dev and test splits, and draws dev and test from train where the settings ask for that."""

import dataclasses
import datetime
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from lingtext.core.errors import UserError, notice
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import SizedTables, rows_progress
from lingtext.core.settings import DataSettings, Settings, Task
from lingtext.data.drawing import DEV, TEST, TRAIN, Keys, draw
from lingtext.data.label_check import checked
from lingtext.data.overlap import Sieve
from lingtext.data.relatives import with_column_if_present
from lingtext.data.sources import Source
from lingtext.evaluation.labels import Labels, loosely
from lingtext.files.path_names import SPLIT_WORDS
from lingtext.files.rows import Spool, as_one_array, chosen, first_rows, resized
from lingtext.text.identity import group_keys, twin_keys
from lingtext.text.parts import split_columns

# The keys of the `data` group that decide which rows of data.train go to which split.
DRAWING = (
    *("train_rows", "dev_share", "test_share", "split_seed", "deduplicate"),
    *("split", "group", "date", "date_format", "folds", "fold"),
)
PARTS = {"train": TRAIN, "dev": DEV, "test": TEST}
_SPLIT_NAMES = {word: PARTS[split] for word, split in SPLIT_WORDS.items()}
_IDS = pa.list_(pa.int32())


def sources(settings: Settings, columns: Sequence[str] = ()) -> dict[str, Source]:
    """Returns the source of each split that the settings name, train first. `columns` are extra columns to read."""
    data = settings.data
    names = {"train": data.train, "dev": data.dev, "test": data.test, **data.more_tests, "predict": data.predict}
    found = {split: Source.under(settings, name, columns, split != "predict") for split, name in names.items() if name}
    return {split: dataclasses.replace(source, may_have_one_label=split != "train") for split, source in found.items()}


def is_drawn(data: DataSettings) -> bool:
    """Returns whether the settings hold out some rows of data.train."""
    return bool(data.split or data.fold or data.test_share or (data.dev_share and not data.dev))


class KeyedTables(SizedTables):
    """The tables of a split, with the `copy_keys` of their texts if drawing the split has found those already."""

    def __init__(self, tables: Iterable[pa.Table], rows: int | None, copies: np.ndarray | None) -> None:
        super().__init__(tables, rows)
        self.copies = copies


class Splits(dict[str, Iterator[pa.Table]]):
    """Each split's tables, train first."""

    parts: np.ndarray | None = None  # what `draw` gave the rows of data.train, if any were held out
    is_dev_drawn = False  # whether lingtext picked the rows of dev, and not the user


def read_splits(
    settings: Settings,
    columns: Sequence[str] = (),
    scratch: Path | None = None,
    check_labels: bool = True,
    parts: np.ndarray | None = None,
    is_seen: Callable[[pa.Table], np.ndarray] | None = None,
) -> Splits:
    """Returns each split's rows in tables of data.shard_rows rows.

    After the text, the label and `columns`, a table may have the columns "weight" and "group". Only train, and a dev
    set drawn from it, have weights. Temporary files go in `scratch`. `check_labels` refuses labels that are probably
    mistakes. `parts` are those of an earlier draw, to use again. `is_seen` marks the rows whose text or group
    the model in `start_from` has seen, which are not held out if enough others are new.
    """

    def labelled(source: Source, *roles: str) -> Iterator[pa.Table]:
        """Yields the labelled tables of a source, whose columns after `columns` have these roles."""
        tables = checked(source, settings, source.labelled()) if check_labels else source.labelled()
        return _with_roles(tables, len(columns), roles)

    data, named = settings.data, sources(settings, columns)
    whole, roles = _training_source(settings, columns)
    rows = {name: source.estimated_rows() for name, source in named.items()}
    splits: dict[str, Iterable[pa.Table]] = {"train": labelled(whole, *roles)}
    is_dev_given, copies = bool(data.dev), dict[str, np.ndarray]()
    if is_drawn(data):
        spool = Spool(scratch, () if parts is None else splits["train"])
        if parts is None:
            keys = _read_keys(settings, whole, splits["train"], spool)
            seen = np.concatenate(list(map(is_seen, spool))) if is_seen else None
            parts = draw(whole.name, keys._replace(seen=seen), data, settings.task)
            if not (columns or data.deduplicate):
                copies = {name: keys.copies[parts == part] for name, part in PARTS.items() if (parts == part).any()}
        split_names = {name for table in spool for name in table["split"].unique().to_pylist()} if data.split else ()
        is_dev_given |= any(_split_of(whole, name) == DEV for name in split_names)
        for name, part in PARTS.items():
            if size := int((parts == part).sum()):
                if name != "train" and name in named:
                    raise UserError(f"data.{name} names a {name} set, and {whole.name} is to give one too. Keep one.")
                dropped = [role for role in roles if role in ("split", "date") or (role, part) == ("weight", TEST)]
                # The held-out rows are copied now, so that reading train can empty the spool.
                own = _without(chosen(spool.drained() if part == TRAIN else spool, parts == part), dropped)
                splits[name], rows[name] = own if part == TRAIN else Spool(scratch, own), size
    for name, source in list(named.items())[1:]:
        splits[name] = (
            labelled(with_column_if_present(source, data.group), "group") if source.label else source.tables()
        )
    if data.deduplicate:
        held_out = {
            name: tables if isinstance(tables, Spool) else Spool(scratch, tables)
            for name, tables in splits.items()
            if name not in ("train", "predict")
        }
        sieve = Sieve(itertools.chain(*held_out.values()), len(split_columns(columns)[0]))
        splits |= held_out | {"train": _deduplicated(resized(splits["train"], data.shard_rows), sieve)}
    if data.train_rows:
        splits["train"] = first_rows(splits["train"], data.train_rows)
        rows["train"] = min(rows["train"] or data.train_rows, data.train_rows)
    found = Splits()
    for name, tables in splits.items():
        found[name] = KeyedTables(resized(tables, data.shard_rows), rows[name], copies.get(name))
    found.parts, found.is_dev_drawn = parts, "dev" in splits and not is_dev_given
    return found


def rows_and_keys(settings: Settings) -> tuple[pa.Table, Keys]:
    """Returns all the labelled rows of data.train, and what a draw needs to know of them."""
    whole, roles = _training_source(settings, ())
    keys = _read_keys(settings, whole, _with_roles(whole.labelled(), 0, roles), spool := Spool(None))
    return pa.concat_tables(spool), keys


def _training_source(settings: Settings, columns: Sequence[str]) -> tuple[Source, list[str]]:
    """Returns data.train with `columns`, and then a column for each of the roles that are returned with it."""
    data = settings.data
    roles = [role for role in ("weight", "group", "split", "date") if getattr(data, role)]
    roles = [role for role in roles if role != "date" or is_drawn(data)]
    return Source.under(settings, data.train, [*columns, *(getattr(data, role) for role in roles)]), roles


def _with_roles(tables: Iterable[pa.Table], columns: int, roles: Sequence[str]) -> Iterator[pa.Table]:
    """Names the columns that follow the text, the label and so many others."""
    for table in tables:
        yield table.rename_columns([*table.column_names[: 2 + columns], *roles][: table.num_columns])


def _without(tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
    return (table.drop_columns(names) for table in tables)


def _deduplicated(train: Iterable[pa.Table], sieve: Sieve) -> Iterator[pa.Table]:
    yield from sieve.sift(train)
    notice("Left out of train: {copies:,} copies, and {held_out:,} texts that are held out.".format(**sieve.left_out))


def training_texts(settings: Settings, columns: Sequence[str] = (), parts: np.ndarray | None = None) -> Iterator[str]:
    """Yields the training texts for a tokenizer to learn from. Nothing is read until the first is asked for.

    The other arguments are those of `read_splits`, since the draw depends on them.
    """
    if not settings.data.train:
        raise UserError("This tokenizer learns from the training texts, so data.train must name them.")
    for table in read_splits(settings, columns, parts=parts)["train"]:
        yield from table["text"].to_pylist()


def _read_keys(settings: Settings, source: Source, tables: Iterable[pa.Table], spool: Spool) -> Keys:
    """Reads the tables of `_training_source` into `spool`, and returns what is needed to draw from their rows."""
    data, encoder = settings.data, Labels(settings, source.name)
    ids: dict[str, int] = {}  # of the labels, in order of appearance, so that their spelling cannot change the draw

    def label_lists(cells: pa.Array) -> pa.ListArray:
        if settings.task == Task.REGRESSION:
            return pa.repeat(pa.scalar([ids.setdefault("", 0)], _IDS), len(cells))
        encoded, key = cells.dictionary_encode(), loosely if data.merge_labels else str
        parsed = encoder.parse(encoded.dictionary.to_pylist())
        lists = [sorted({ids.setdefault(key(label), len(ids)) for label in labels}) for labels in parsed]
        return pa.array(lists, _IDS).take(encoded.indices)

    def spooled() -> Iterator[tuple[pa.Table, pa.ListArray]]:
        """This runs in one thread, since it numbers the labels."""
        for table in rows_progress(f"Reading {source.name}", resized(tables, data.shard_rows), source.estimated_rows()):
            spool.append(table := table.combine_chunks())
            yield table, label_lists(as_one_array(table["label"]))

    def parsed(cells: pa.Array, parse: Callable[[str], float]) -> np.ndarray:
        encoded = cells.dictionary_encode()  # each distinct cell is read once
        return np.array(list(map(parse, encoded.dictionary.to_pylist())))[encoded.indices]

    def keys_of(shard: tuple[pa.Table, pa.ListArray]) -> tuple[pa.ListArray, dict[str, np.ndarray]]:
        cells = {name: as_one_array(shard[0][name]) for name in shard[0].column_names}
        read = {name: cells[str(place)] for place, name in enumerate(source.columns) if str(place) in cells}
        keys = {"copies": twin_keys(cells["text"], read)}
        if data.group:
            keys["groups"] = group_keys(cells["group"])
        if data.date:
            keys["dates"] = parsed(cells["date"], lambda cell: _date_of(source, cell, data))
        if data.split:
            keys["given"] = parsed(cells["split"], lambda cell: _split_of(source, cell))
        return shard[1], keys

    lists, shards = zip(*in_parallel(keys_of, spooled()), strict=True)
    joined = pa.concat_arrays(lists)
    arrays = np.ones(len(joined.values), bool), joined.values.to_numpy(), joined.offsets.to_numpy()
    labels = sparse.csr_array(arrays, (len(joined), len(ids)))
    return Keys(labels=labels, **{key: np.concatenate([keys[key] for keys in shards]) for key in shards[0]})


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

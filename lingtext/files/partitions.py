"""Adds the columns that a file's path gives, such as those that Hive and Spark write as in `label=spam/0.parquet`."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from lingtext.core.stores import path_of
from lingtext.files.columns import extended
from lingtext.files.table import Block, MissingColumn, Parse, RowStream, has_columns


def with_partitions(
    read: Callable[[Sequence[str]], RowStream],
    name: str,
    relative: str,
    columns: Sequence[str],
    given: Mapping[str, str],
) -> RowStream:
    """Opens the file `name` by calling `read` with the columns that it must have.

    Any folder above the file can supply one of `columns`. The rows also gain a column for each folder in `relative`,
    which is the file's path inside the data set, and one for each of the cells that are `given`.
    """
    partitions = _values(path_of(name).parent.parts)
    supplied = {i: column for i, column in enumerate(columns) if i and column in given}
    values = {**partitions, **given}
    try:
        stream = read([column for i, column in enumerate(columns) if i not in supplied])
    except MissingColumn:
        found = {i: key for i, column in enumerate(columns) for key in partitions if i and has_columns([key], [column])}
        if not found:
            raise
        supplied = found | supplied
        stream = read([column for i, column in enumerate(columns) if i not in supplied])
    keys = dict.fromkeys([*_values(relative.split("/")[:-1]), *supplied.values(), *given])
    if not (added := [key for key in keys if not has_columns(stream.header, [key])]) and not supplied:
        return stream

    def parse_whole(parse: Parse) -> Block:
        block = parse()
        count, wanted = len(block.rows), list(block.wanted)
        for i, key in sorted(supplied.items()):
            wanted.insert(i, pa.repeat(pa.scalar(values[key], pa.string()), count))
        constants = pa.table({key: pa.repeat(given.get(key, _typed(values[key])), count) for key in added})
        return block._replace(rows=extended(block.rows, constants) if added else block.rows, wanted=wanted)

    blocks = (functools.partial(parse_whole, parse) for parse in stream.blocks)
    return stream._replace(header=[*stream.header, *added], blocks=blocks)


def _values(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _typed(value: str | None) -> pa.Scalar:
    """Returns a whole number as one, as Spark and pyarrow do. A code such as 007 stays text."""
    if value and re.fullmatch("0|-?[1-9][0-9]{0,17}", value):
        return pa.scalar(int(value), pa.int32() if abs(int(value)) < 2**31 else pa.int64())
    return pa.scalar(value)

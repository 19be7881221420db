"""Selects, adds and converts the columns of a block's rows, which are an Arrow table or an array of JSON objects."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import notice
from lingtext.files.json_records import value_of
from lingtext.files.parquet import as_strings, cells_of
from lingtext.files.table import as_cell, as_cell_or_none, positions

Rows: TypeAlias = pa.Table | pa.Array


def with_columns(rows: Rows, names: Sequence[str] | None) -> Rows:
    """Returns the columns that `names` lists, under those names, or all if it is None."""
    if names is None:
        return rows
    if isinstance(rows, pa.Table):
        chosen = rows.select(positions("The input", rows.column_names, names))
        return chosen if chosen.column_names == list(names) else chosen.rename_columns(list(names))
    if not names:
        return pa.repeat("{}", len(rows))
    return pa.array([json.dumps({name: value_of(row, name) for name in names}) for row in records(rows)], pa.string())


def filtered(rows: Rows, keep: np.ndarray) -> Rows:
    """Returns the rows where the mask `keep` is true."""
    try:
        return rows if keep.all() else rows.filter(keep)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter some types, such as string_view, but can slice any
        edges = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2)
        return pa.concat_tables([rows[:0], *(rows[start:stop] for start, stop in edges)]).combine_chunks()


def records(rows: Rows) -> Iterator[dict[str, object]]:
    """Yields each row as a dict for JSON, which has no times, and no NaN or infinity."""
    if not isinstance(rows, pa.Table):
        return map(json.loads, rows.to_pylist())

    def values(column: pa.ChunkedArray) -> list[object]:
        if pa.types.is_floating(column.type):
            return [value if value is not None and math.isfinite(value) else None for value in column.to_pylist()]
        return (as_strings(column, "The input") if pa.types.is_temporal(column.type) else column).to_pylist()

    names = with_distinct_names(rows).column_names
    return (dict(zip(names, row, strict=True)) for row in zip(*map(values, rows.columns), strict=True))


def as_table(rows: Rows, as_text: bool = False, name: str = "The input") -> pa.Table:
    """Returns rows as a table, in which JSON has a column for each key. With `as_text`, every cell is a string."""
    if isinstance(rows, pa.Table):
        return pa.table(cells_of(rows, name), rows.column_names) if as_text and rows.num_columns else rows
    objects = list(records(rows))
    table = pa.table({"": pa.nulls(len(objects))}).select([])  # keeps the number of rows even if no object has a key
    for key in dict.fromkeys(key for record in objects for key in record):
        values = [record.get(key) for record in objects]
        try:
            column = None if as_text else pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            column = None
            _note_written_as_text(key)
        if column is None:
            column = pa.array([as_cell_or_none(value, name) for value in values], pa.string())
        table = table.append_column(as_cell(key, name), column)
    return table


def renamed_on_clash(names: Sequence[str], ours: Collection[str]) -> list[str]:
    """Prefixes `input_` to the input columns whose names are among `ours`, until no name is used twice."""

    def renamed(name: str) -> str:
        return renamed(f"input_{name}") if name in ours or name in names else name

    return [renamed(name) if name in ours else name for name in names]


def extended(rows: Rows, added: pa.Table) -> Rows:
    """Returns the rows with the `added` columns last. The text of a JSON object is kept up to its closing brace."""
    ours = added.column_names
    if isinstance(rows, pa.Table):
        names = renamed_on_clash(rows.column_names, ours)
        fields = [field.with_name(name) for field, name in zip(rows.schema, names, strict=True)]
        # The metadata, in which pandas and others describe each column by name, holds only while the names do.
        schema = pa.schema([*fields, *added.schema], rows.schema.metadata if names == rows.column_names else None)
        return pa.Table.from_arrays([*rows.columns, *added.columns], schema=schema)
    return pc.binary_join_element_wise(*extended_objects(rows, added), "")


def extended_objects(rows: pa.Array, added: pa.Table) -> list[pa.Array | str]:
    """Returns the pieces which, joined row by row, make the JSON objects that `extended` gives."""
    ours = added.column_names
    if pc.match_substring_regex(rows, '"(' + "|".join(rf"\Q{name}\E" for name in ours) + ')"').true_count:
        rows = pa.array([_without_clashes(row, ours) for row in rows.to_pylist()], pa.string())
    opened = pc.binary_slice(rows.view(pa.binary()), 0, -1).view(pa.string())
    pieces: list[pa.Array | str] = [opened, pc.if_else(pc.equal(opened, "{"), "", ", ")]
    for name, column in zip(ours, added.columns, strict=True):
        pieces += [f"{json.dumps(name)}: ", _as_json(column.combine_chunks()).fill_null("null"), ", "]
    return [*pieces[:-1], "}"]


def _without_clashes(row: str, ours: Collection[str]) -> str:
    record = json.loads(row)
    names = renamed_on_clash(list(record), ours)
    return row if names == list(record) else json.dumps(dict(zip(names, record.values(), strict=True)))


def _as_json(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return spelt(column)
    if pa.types.is_string(column.type):  # each distinct label is spelt once
        encoded = column.dictionary_encode()
        return pa.array(list(map(json.dumps, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices)
    return pa.array(list(map(json.dumps, column.to_pylist())), pa.string())


def spelt(column: pa.Array) -> pa.Array:
    """Returns a column of strings or numbers as strings. A float is spelt so that it is read back as one, as in 1.0."""
    if not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    return pc.replace_substring_regex(column.cast(pa.string()), r"^(-?\d+)$", r"\1.0")


def with_distinct_names(table: pa.Table) -> pa.Table:
    """Numbers the repeats of a column's name as pandas does, for formats in which columns are found by name."""
    if len(set(table.column_names)) == table.num_columns:
        return table
    names: list[str] = []
    for name in table.column_names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        taken = {*names, *table.column_names}
        names.append(next(new for new in numbered if new not in taken) if name in names else name)
    return table.rename_columns(names)


def unified(tables: Callable[[], Iterable[pa.Table]], last: Sequence[str] = ()) -> Iterator[pa.Table]:
    """Yields tables in one schema, which has every column of any of them and ends in `last`. It reads them twice."""
    schemas = list(dict.fromkeys(table.schema for table in tables()))
    if len(schemas) == 1 and not any("struct<>" in str(field.type) for field in schemas[0]):
        return iter(tables())
    schemas = [with_distinct_names(schema.empty_table()).schema for schema in schemas]

    def field(name: str) -> pa.Field:
        alone = [pa.schema([schema.field(name)]) for schema in schemas if name in schema.names]
        try:
            found = pa.unify_schemas(alone, promote_options="permissive").field(0).with_nullable(True)
            if "struct<>" not in str(found.type):  # Parquet cannot hold an object that never has a key
                return found
        except pa.ArrowException:
            pass
        _note_written_as_text(name)
        return pa.field(name, pa.string())

    def column(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        found = table[field.name]
        return as_strings(found, "The input") if field.type == pa.string() else found.cast(field.type)

    names = dict.fromkeys(name for schema in schemas for name in schema.names if name not in last)
    common = pa.schema(map(field, [*names, *last]))
    renamed = map(with_distinct_names, tables())
    return (pa.Table.from_arrays([column(table, field) for field in common], schema=common) for table in renamed)


def _note_written_as_text(name: str) -> None:
    notice(f"No Parquet type holds all the values of the column {name!r}, so it is written as text.")

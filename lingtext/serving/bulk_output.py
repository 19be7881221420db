"""Puts the input's rows and their predictions together, in each of the forms that `predict` writes."""

import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import notice
from lingtext.files.parquet import as_strings
from lingtext.files.table import as_cell, as_cell_or_none
from lingtext.files.writers import as_text, joined_lines
from lingtext.inference.readout import Readout
from lingtext.serving.bulk_scorer import ScoredRows


def renamed_on_clash(names: Sequence[str], ours: Collection[str]) -> list[str]:
    """Prefixes `input_` to the input columns whose names the prediction also uses, until no name is used twice."""

    def renamed(name: str) -> str:
        return renamed(f"input_{name}") if name in ours or name in names else name

    return [renamed(name) if name in ours else name for name in names]


def prediction_lines(scored: ScoredRows, readout: Readout) -> str:
    """Returns the JSON lines that `predict` prints: any kept cells, and then a `Prediction`."""
    rows = scored.rows
    if not (rows.num_columns if isinstance(rows, pa.Table) else pc.not_equal(rows, "{}").true_count):
        lines: Iterable[str] = readout.json_lines(scored.values)
    else:
        lines = (
            json.dumps(
                dict(zip(renamed_on_clash(list(kept), ours), kept.values(), strict=True), **ours), default=as_cell
            )
            for kept, ours in zip(_records(rows), readout.lines(scored.values), strict=True)
        )
    return "\n".join([*lines, ""])


def _records(rows: pa.Table | pa.Array) -> Iterator[dict[str, object]]:
    if not isinstance(rows, pa.Table):
        return map(json.loads, rows.to_pylist())

    def values(column: pa.Array) -> list[object]:
        """JSON has no times, and no NaN or infinity."""
        if pa.types.is_floating(column.type):
            return [value if value is not None and math.isfinite(value) else None for value in column.to_pylist()]
        return (as_strings(column, "The input") if pa.types.is_temporal(column.type) else column).to_pylist()

    names, columns = rows.column_names, [values(column.combine_chunks()) for column in rows.columns]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def extended_lines(rows: pa.Array, added: pa.Table) -> pa.Buffer:
    """Returns JSON Lines in which each of the objects `rows` is as it was written, with the `added` keys at its end."""
    names = added.column_names
    if pc.match_substring_regex(rows, f'"({"|".join(names)})"').true_count:
        rows = pa.array([_without_clashes(row, names) for row in rows.to_pylist()], pa.string())
    opened = pc.binary_slice(rows.view(pa.binary()), 0, -1).view(pa.string())
    parts: list[pa.Array | str] = [opened, pc.if_else(pc.equal(opened, "{"), "", ", ")]
    for name, column in zip(names, added.columns, strict=True):
        parts += [f'"{name}": ', _as_json(column.combine_chunks()).fill_null("null"), ", "]
    return joined_lines(parts[:-1], "", "}\n")


def _without_clashes(row: str, ours: Collection[str]) -> str:
    record = json.loads(row)
    names = renamed_on_clash(list(record), ours)
    return row if names == list(record) else json.dumps(dict(zip(names, record.values(), strict=True)))


def _as_json(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return as_text(column)
    if pa.types.is_string(column.type):  # each distinct label is spelt once
        encoded = column.dictionary_encode()
        return pa.array(list(map(json.dumps, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices)
    return pa.array(list(map(json.dumps, column.to_pylist())), pa.string())


def extended_table(rows: pa.Table | pa.Array, added: pa.Table) -> pa.Table:
    """Returns the rows as a table, with the `added` columns last. JSON objects get a column for each key."""
    table = rows if isinstance(rows, pa.Table) else _table_of(list(_records(rows)))
    names = renamed_on_clash(table.column_names, added.column_names)
    fields = [field.with_name(name) for field, name in zip(table.schema, names, strict=True)]
    # The metadata, in which pandas and others describe each column by name, holds only while the names do.
    schema = pa.schema([*fields, *added.schema], table.schema.metadata if names == table.column_names else None)
    return pa.Table.from_arrays([*table.columns, *added.columns], schema=schema)


def _table_of(records: Sequence[dict[str, object]]) -> pa.Table:
    def column(name: str) -> pa.Array:
        values = [record.get(name) for record in records]
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            _say_text(name)
            return pa.array(list(map(as_cell_or_none, values)), pa.string())

    return pa.table({name: column(name) for name in dict.fromkeys(key for record in records for key in record)})


def with_distinct_names(table: pa.Table) -> pa.Table:
    """Numbers the repeats of a column's name as pandas does, since Parquet's readers find columns by name."""
    if len(set(table.column_names)) == table.num_columns:
        return table
    names: list[str] = []
    for name in table.column_names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        taken = {*names, *table.column_names}
        names.append(next(new for new in numbered if new not in taken) if name in names else name)
    return table.rename_columns(names)


def common_schema(schemas: Iterable[pa.Schema], last: Sequence[str]) -> pa.Schema:
    """Returns a schema that holds tables of all these schemas, with the columns `last` at its end."""
    distinct = list(dict.fromkeys(schemas))
    if len(distinct) == 1 and not any("struct<>" in str(field.type) for field in distinct[0]):
        return distinct[0]

    def field(name: str) -> pa.Field:
        alone = [pa.schema([schema.field(name)]) for schema in distinct if name in schema.names]
        try:
            found = pa.unify_schemas(alone, promote_options="permissive").field(0).with_nullable(True)
            if "struct<>" not in str(found.type):  # Parquet cannot hold an object that never has a key
                return found
        except pa.ArrowException:
            pass
        _say_text(name)
        return pa.field(name, pa.string())

    names = dict.fromkeys(name for schema in distinct for name in schema.names if name not in last)
    return pa.schema(map(field, [*names, *last]))


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Converts a table to a schema from `common_schema`. A column that it lacks is null."""

    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        found = table[field.name]
        return as_strings(found.combine_chunks(), "The input") if field.type == pa.string() else found.cast(field.type)

    return table if table.schema == schema else pa.Table.from_arrays(list(map(column, schema)), schema=schema)


def _say_text(name: str) -> None:
    notice(f"No Parquet type holds all the values of the column {name!r}, so it is written as text.")

"""Reads the tables under the keys of one JSON object, as in {"train": [...], "test": [...]}.

A source names them as in `data.json:train+extra`.
"""

import dataclasses
import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.storage import format_suffix
from lingtext.core.stores import exists, path_of
from lingtext.files import json_records
from lingtext.files.decoding import utf8_chunks
from lingtext.files.locations import JSON
from lingtext.files.path_names import splits_in
from lingtext.files.table import Dialect, RowStream, as_cell, has_columns


def path_and_keys(source: str) -> tuple[str, str]:
    """Splits a source's name into its file and its keys, which are "" if it names none."""
    found = re.fullmatch(r"(.+?\.(?:json|jsonl|ndjson)(?:\.gz|\.zst)?):(.+)", source, re.I)
    return (found[1], found[2]) if found and not exists(source) else (source, "")


def tables_of_splits(name: str, dialect: Dialect) -> dict[str, Any]:
    """Returns a file's tables by key, if it has several and one is named after a split. Others are barely read."""
    if format_suffix(name) not in JSON or not path_of(name).is_file():
        return {}
    start = next(utf8_chunks(name, dialect), b"")
    if not start.lstrip().startswith(b"{"):
        return {}
    keys = re.findall(rb'"([\w .-]{1,60})"\s*:\s*[\[{]', start[: 1 << 18])
    tables = _tables(name, dialect) if any(splits_in(key.decode()) for key in set(keys)) else {}
    return tables if len(tables) > 1 and any(map(splits_in, tables)) else {}


def read(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect, keys: str) -> RowStream:
    """Reads the tables under `keys`, one after another. The other arguments are those of `read_table`."""
    tables, streams = _tables(name, dialect), []
    for key in [keys] if keys in tables else dict.fromkeys(keys.split("+")):
        if key not in tables:
            known = f"It has {some_of(list(tables), 20)}." if tables else "It has none, so name the file alone."
            known += f" Join several as in {name}:KEY+KEY." * (":" in key)
            raise UserError(f"{name} has no table under the key {key!r}. {known}")
        own = dialect
        if not dialect.columns and text_columns == 1 and (names := _names_of_pairs(name, tables, key, columns)):
            own = dataclasses.replace(dialect, columns=names)
        streams.append(json_records.read_value(f"{name}:{key}", tables[key], columns, own))
    header = dict.fromkeys(column for stream in streams for column in stream.header)
    blocks = itertools.chain.from_iterable(stream.blocks for stream in streams)
    return RowStream(f"{name}:{keys}", list(header), blocks, is_document=True)


def _tables(name: str, dialect: Dialect) -> dict[str, Any]:
    """Returns the values that may be tables, if the file is one object. It is all in memory, whatever its size."""
    values = json_records.values_in(name, utf8_chunks(name, dialect), Dialect(longest_line=sys.maxsize))
    top = [value for _, value, _ in itertools.islice(values, 2)]
    if len(top) != 1 or not isinstance(top[0], dict):
        return {}

    def is_table(key: str, value: object) -> bool:
        if isinstance(value, dict):  # its columns, or its rows by id
            return bool(value) and all(isinstance(part, list | dict) for part in value.values())
        return isinstance(value, list) and bool(value) and (isinstance(value[0], list | dict) or bool(splits_in(key)))

    return {key: value for key, value in top[0].items() if is_table(key, value)}


def _names_of_pairs(name: str, tables: dict[str, Any], key: str, columns: Sequence[str]) -> list[str]:
    """Names the columns of a table whose rows are a text and a label, in either order and without a header.

    The text is the cell that differs most often in all such tables, since one alone may be small.
    """

    def is_pairs(table: Any) -> bool:
        return isinstance(table, list) and isinstance(table[0], list) and len(table[0]) == 2

    if len(columns) > 2 or not is_pairs(tables[key]) or has_columns(map(as_cell, tables[key][0]), columns[:1]):
        return []
    rows = [row for table in tables.values() if is_pairs(table) for row in table if is_pairs([row])]
    strings = [{cell for cell in cells if isinstance(cell, str)} for cells in zip(*rows, strict=True)]
    first, second = ((len(cells), sum(map(len, cells))) for cells in strings)
    names = [*columns, "label"][:2][:: 1 if first >= second else -1]
    order = "a text and then its label" if first >= second else "a label and then its text"
    notice(f"{name}: each row is read as {order}. If it is not, name its cells with --columns.")
    return names

"""What `audit` and `suggest` write: JSON lines, or a sheet that has the user's own columns beside the findings."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from lingtext.core.stores import AnyPath
from lingtext.data.sources import Source
from lingtext.files.columns import extended, unified
from lingtext.files.outputs import writing_output
from lingtext.files.writers import Cell, write_table

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")


def is_sheet(target: AnyPath | None) -> bool:
    return target is not None and target.suffix.lower() != ".jsonl"


def read_whole(source: Source) -> tuple[pa.Table, pa.Table]:
    """Reads a source once. Returns all the columns of its files, and its own table of texts, labels and extras."""
    blocks = list(source.blocks())
    # JSON objects without any key have no columns, and are rows all the same.
    parts = [pa.table(list(cells), list(header)) if header else table.select([]) for header, cells, table in blocks]
    return pa.concat_tables(unified(lambda: parts)), pa.concat_tables(table for *_, table in blocks)


def write_lines(target: AnyPath | None, verb: str, lines: Iterable[Mapping[str, object]]) -> None:
    """Writes JSON lines to a file, or for None to standard output."""
    encoded = (json.dumps(line) + "\n" for line in lines)
    if target is None:
        sys.stdout.writelines(encoded)
        return
    with writing_output(target, verb) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(encoded)


def write_sheet(target: AnyPath, verb: str, own: pa.Table, added: Mapping[str, Sequence[Cell]]) -> None:
    """Writes the user's `own` columns and then the `added` ones. A column of theirs with such a name is renamed."""
    write_table(target, verb, iter([extended(own, pa.table({name: list(cells) for name, cells in added.items()}))]))

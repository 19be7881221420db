"""What `audit` and `suggest` write: JSON lines, or a sheet that has the user's own columns beside the findings."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import replacing
from lingtext.data.sources import Source
from lingtext.files.writers import Cell, write_delimited, write_xlsx
from lingtext.text.cells import not_a_formula

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")


def is_sheet(target: Path | None) -> bool:
    return target is not None and target.suffix.lower() != ".jsonl"


def read_whole(source: Source) -> tuple[pa.Table, pa.Table]:
    """Reads a source once. Returns all the columns of its files, and its own table of texts, labels and extras."""
    blocks = list(source.blocks())
    parts = [pa.table(list(cells), list(header)) for header, cells, _ in blocks]
    # Files with different columns are joined by name, which Arrow refuses where a name occurs twice.
    differ = len({tuple(part.column_names) for part in parts}) > 1
    try:
        whole = pa.concat_tables(parts, promote_options="default" if differ else "none")
    except pa.ArrowInvalid:
        raise UserError(f"The files of {source.name} have different columns, and some share a name.") from None
    return whole, pa.concat_tables(table for *_, table in blocks)


def write_lines(target: Path | None, lines: Iterable[Mapping[str, object]]) -> None:
    """Writes JSON lines to a file, or for None to standard output."""
    encoded = (json.dumps(line) + "\n" for line in lines)
    if target is None:
        sys.stdout.writelines(encoded)
        return
    with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(encoded)


def write_sheet(target: Path, own: pa.Table, added: Mapping[str, Sequence[Cell]]) -> None:
    """Writes the user's `own` columns and then the `added` ones. A column of theirs with such a name is renamed."""
    header = [f"input_{name}" if name in added else name for name in own.column_names]
    columns = [column.to_pylist() for column in own.columns]
    rows = [[*header, *added], *zip(*columns, *added.values(), strict=True)]
    with replacing(target) as draft:
        if target.suffix.lower() == ".xlsx":
            write_xlsx(draft, rows)
            return
        write_delimited(draft, rows, "," if target.suffix.lower() == ".csv" else "\t")
    if escaped := sum(not_a_formula(cell) != cell for column in columns for cell in column if cell):
        notice(
            f"{escaped:,} cells of {target} got a ' in front, so that a spreadsheet does not run them as formulas. "
            "Training reads it as part of the cell. An .xlsx sheet keeps them as they are."
        )

"""Users' files: CSV, TSV, JSON Lines and plain text, gzipped or not."""

import contextlib
import csv
import io
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from lingtext.errors import UserError
from lingtext.storage import open_text

csv.field_size_limit(2**31 - 1)


def read_rows(name: str, columns: Sequence[str], texts: int = 1) -> Iterator[list[str]]:
    """The named cells of each row, of which the first `texts` make its text.

    A `.txt` file, or `-` for standard input, is one text a line.
    """
    suffix = ".txt" if name == "-" else Path(name.lower().removesuffix(".gz")).suffix
    if suffix not in (".csv", ".tsv", ".jsonl", ".txt"):
        raise UserError(f"{name}: expected a file that ends in .csv, .tsv, .jsonl or .txt, gzipped or not.")
    if suffix == ".txt" and len(columns) > texts:
        raise UserError(
            f"{name} is plain text, without a column {columns[texts]!r}. "
            f"Give a .csv, .tsv or .jsonl file, or add ,{columns[texts]}=FILE to its name."
        )
    with _open(name, newline="" if suffix == ".csv" else None) as file:
        if suffix == ".txt":
            yield from ([line.removesuffix("\n")] for line in file)
        elif suffix == ".jsonl":
            yield from _json_rows(name, file, columns)
        else:
            yield from _table_rows(name, file, columns, suffix)


@contextlib.contextmanager
def _open(name: str, newline: str | None) -> Iterator[IO[str]]:
    if name != "-":
        with open_text(Path(name), newline=newline) as file:
            yield file
        return
    try:
        yield io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("Standard input is not UTF-8 text.") from None


def _positions(where: str, header: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Finds columns by their exact name, or else regardless of case and surrounding spaces."""
    positions = []
    for column in columns:
        found = [i for i, cell in enumerate(header) if cell == column]
        found = found or [i for i, cell in enumerate(header) if cell.strip().casefold() == column.casefold()]
        if len(found) != 1:
            problem = "several columns" if found else "no column"
            raise UserError(f"{where} has {problem} named {column!r}. Its columns are {', '.join(map(repr, header))}.")
        positions.append(found[0])
    return positions


def _table_rows(name: str, file: IO[str], columns: Sequence[str], suffix: str) -> Iterator[list[str]]:
    # A quote in a TSV is text: taking it as a CSV quote would merge rows.
    reader = (
        csv.reader(file, strict=True) if suffix == ".csv" else csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    )
    start = 1
    try:
        header = next((row for row in reader if any(row)), None)
        if header is None:
            raise UserError(f"{name} is empty.")
        positions = _positions(name, header, columns)
        start = reader.line_num + 1
        for row in reader:
            if len(row) == len(header) or (len(row) > len(header) and not any(row[len(header) :])):
                yield [row[position] for position in positions]
            elif not row and len(header) == 1:  # the one cell is empty
                yield [""] * len(positions)
            elif row:
                raise UserError(f"{name}, line {start}: {len(row)} cells, but the header has {len(header)}.")
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {start}: a quote does not close its cell ({error}).") from None


def _json_rows(name: str, file: IO[str], columns: Sequence[str]) -> Iterator[list[str]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        where = f"{name}, line {number}"
        try:
            row = json.loads(line)
        except ValueError as error:
            raise UserError(f"{where} is not JSON: {error}.") from None
        if not isinstance(row, dict):
            raise UserError(f"{where} is not a JSON object.")
        values = list(row.values())
        yield [_cell(values[position]) for position in _positions(where, list(row), columns)]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half of an emoji that was cut off
    return "" if value is None else json.dumps(value)

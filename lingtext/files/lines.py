"""Reads the formats that have one record on each line: plain text, fastText's format, and JSON Lines."""

import itertools
import json
from collections.abc import Iterator, Sequence

from lingtext.core.errors import UserError
from lingtext.files.table import Dialect, RowStream, as_cell, has_columns, positions, text_lines

_PREFIX = "__label__"
_RECORDS_FOR_HEADER = 1000


def is_fasttext(name: str, dialect: Dialect) -> bool:
    """Returns whether one of the file's first 30 lines has a `__label__` word."""
    return any(_PREFIX in line for line in itertools.islice(text_lines(name, dialect), 30))


def read_text(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Reads one text from each line. Its `__label__` words become its label, as a JSON list if there are several."""
    if len(columns) > text_columns + 1 or (name == "-" and len(columns) > text_columns):
        raise UserError(f"{name} is read as one text a line, so it has no column {columns[-1]!r}. Give a table.")

    def row(line: str) -> list[str]:
        text, labels = line.removesuffix("\n"), []
        if _PREFIX in text:
            words = text.split()
            labels = [word.removeprefix(_PREFIX) for word in words if word.startswith(_PREFIX)]
            text = " ".join(word for word in words if not word.startswith(_PREFIX))
        label = as_cell(labels) if len(labels) > 1 else "".join(labels)
        return [text, *[""] * (text_columns - 1), label][: len(columns)]

    return RowStream(columns, map(row, text_lines(name, dialect)))


def read_json(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads JSON Lines. The header is every key of the first records, and a key that a record lacks is blank."""
    records = _records(name, dialect)
    first = list(itertools.islice(records, _RECORDS_FOR_HEADER))
    header = list(dict.fromkeys(key for record in first for key in record)) or list(columns)
    wanted = [header[position] for position in positions(name, header, columns)]

    def row(record: dict) -> list[str]:
        for column in wanted:
            if column not in record:  # this record may spell the key with other case or spacing
                record[column] = next((record[key] for key in record if has_columns([key], [column])), None)
        return [as_cell(record.get(key)) for key in header]

    return RowStream(header, map(row, itertools.chain(first, records)))


def _records(name: str, dialect: Dialect) -> Iterator[dict]:
    for number, line in enumerate(text_lines(name, dialect), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name}, line {number} is not JSON: {error}.") from None
        if not isinstance(record, dict):
            raise UserError(f"{name}, line {number} is not a JSON object.")
        yield record

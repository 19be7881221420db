"""Reads JSON under either name: JSON Lines, an array of records, or one object that holds a table."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lingtext.core.errors import UserError, notice
from lingtext.files.decoding import decoded
from lingtext.files.table import (
    Cells,
    Dialect,
    RowStream,
    as_cell,
    as_cell_or_none,
    find_header,
    has_columns,
    positions,
)

_RECORDS_FOR_HEADER = 1000
_CHUNK = 1 << 20
# A parse that ends or fails this near the end of what has been read may only be cut off.
_MARGIN = 1000
_GAP = re.compile(r"[\s,\ufeff]*")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")

# A parsed JSON value, after the number of the line on which it starts.
_Value = tuple[int, Any]


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads the records. The header is every key of the first ones, and a key that a record lacks is missing."""
    records = _records(name, columns, dialect)
    first = list(itertools.islice(records, _RECORDS_FOR_HEADER))
    header = list(dict.fromkeys(key for _, record in first for key in record)) or list(columns)
    wanted = [header[position] for position in positions(name, header, columns)]
    if any(isinstance(record.get(wanted[0]), list | dict) for _, record in first):
        notice(f"{name}: {wanted[0]!r} holds lists or objects. Their JSON, brackets and all, is read as the text.")
    if any(record.get("answer") in ("reject", "ignore") and "_task_hash" in record for _, record in first):
        notice(f"{name} has labels that were rejected in Prodigy, and they are read too. Keep only accepted records.")

    def row(record: dict) -> Cells:
        for column in wanted:
            if column not in record:  # this record may spell the key with other case or spacing
                record[column] = next((record[key] for key in record if has_columns([key], [column])), None)
        return [as_cell_or_none(record.get(key), name) for key in header]

    records = itertools.chain(first, records)
    places = (f"line {line}" + f" (record {n})" * (n != line) for n, (line, _) in enumerate(records, 1))
    return RowStream([as_cell(key, name) for key in header], (row(record) for _, record in records), places=places)


def _records(name: str, columns: Sequence[str], dialect: Dialect) -> Iterator[tuple[int, dict]]:
    """Yields each record as a dict, with its line. A record may also be a bare text, or an array of cells."""
    values = _values(name, dialect)
    top = list(itertools.islice(values, 30))
    if len(top) == 1:
        top = [(top[0][0], record) for record in _unpacked(name, top[0][1], columns, dialect)]
    names: Sequence[str] = ()
    if top and all(isinstance(value, list) for _, value in top):
        rows = [[as_cell(cell, name) for cell in value] for _, value in top[:30]]
        header_at = find_header(name, rows, columns, dialect)
        names, top = rows[header_at] if header_at >= 0 else dialect.columns, top[header_at + 1 :]
    for line, value in itertools.chain(top, values):
        if isinstance(value, dict):
            yield line, _label_studio_record(name, value) if "annotations" in value else value
        elif isinstance(value, list) and names and len(value) == len(names):
            yield line, dict(zip(names, value, strict=True))
        elif isinstance(value, str | None) and len(columns) == 1:
            yield line, {columns[0]: value}
        else:
            raise UserError(f"{name}, line {line} is not {f'{len(names)} cells' if names else 'a JSON object'}.")


def _values(name: str, dialect: Dialect) -> Iterator[_Value]:
    """Yields the file's values, or the items of its array, and holds only one of them in memory at a time."""
    parse = json.JSONDecoder().raw_decode
    text, at, line, in_array, has_ended, is_cut_off = "", 0, 1, False, False, False
    with decoded(name, dialect) as file:
        while True:
            if not has_ended and (is_cut_off or len(text) - at < _MARGIN):
                if len(text) - at > dialect.longest_line:
                    raise UserError(
                        f"{name}, line {line}: one JSON value has over {dialect.longest_line:,} characters. Save the "
                        "file with one record on each line, or raise limits.text_characters."
                    )
                more = file.read(max(_CHUNK, (len(text) - at) // 2))
                text, at, has_ended, is_cut_off = text[at:] + more, 0, not more, False
            start = _GAP.match(text, at).end()  # type: ignore[union-attr]
            line, at = line + text.count("\n", at, start), start
            if len(text) - at < _MARGIN and not has_ended:
                continue
            if at == len(text):
                break
            if text[at] == "]" if in_array else _ARRAY_OF_RECORDS.match(text, at):
                in_array, at = not in_array, at + 1
                continue
            try:
                value, end = parse(text, at)
            except json.JSONDecodeError as error:
                is_cut_off = error.pos > len(text) - _MARGIN or error.msg.startswith("Unterminated")
                if is_cut_off and not has_ended:
                    continue
                line += text[at : error.pos].rstrip().count("\n")
                problem = error.msg.removesuffix(" at").removesuffix(" starting")
                raise UserError(f"{name}, line {line} is not JSON: {problem}.") from None
            except (ValueError, RecursionError) as error:
                raise UserError(f"{name}, line {line} is not JSON: {error}.") from None
            yield line, value
            line, at = line + text.count("\n", at, end), end
    if in_array:
        raise UserError(f"{name} is cut off: its array has no closing bracket.")


def _unpacked(name: str, value: Any, columns: Sequence[str], dialect: Dialect) -> list:
    """Returns the records in a file's only value, which may be a whole table in any of pandas' orientations."""
    if not isinstance(value, dict):
        is_texts = isinstance(value, list) and len(value) != len(dialect.columns) and len(columns) == 1
        return value if is_texts else [value]
    parts = list(value.values())
    if has_columns(value, columns):
        if all(isinstance(part, dict) for part in parts):  # {"text": {"0": ..., "1": ...}, "label": {...}}
            return [{column: value[column].get(row) for column in value} for row in parts[0]]
        if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):  # {"text": [...], ...}
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
        return [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    if parts and all(isinstance(part, dict) and has_columns(part, columns[:1]) for part in parts):
        return parts  # {"0": {"text": ..., "label": ...}, "1": {...}}
    arrays = [key for key, part in value.items() if isinstance(part, list) and part and isinstance(part[0], dict)]
    tables = [key for key in arrays if has_columns(value[key][0], columns[:1])]
    if len(tables) > 1:
        raise UserError(f"{name} holds several tables: {', '.join(tables[:10])}. Save each in a file of its own.")
    return value[tables[0]] if tables else [value]


def _label_studio_record(name: str, task: dict) -> dict:
    """Flattens a task of Label Studio's full export into its data, with a column for each question's choices.

    A record of any other shape is returned as it is.
    """
    answers: dict[str, set[tuple[str, ...]]] = {}
    try:
        record = {"id": task["id"], **task["data"]}
        for annotation in task["annotations"]:
            for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                if "choices" in result["value"]:
                    answers.setdefault(result["from_name"], set()).add(tuple(sorted(result["value"]["choices"])))
    except (KeyError, TypeError, AttributeError):
        return task
    for question, given in answers.items():
        choices = given.pop()
        if given:
            notice(f"{name}: where a task's annotations disagree, its {question!r} is left blank.")
        record[question] = None if given else choices[0] if len(choices) == 1 else choices
    return task | record

"""Reads .json and .jsonl files alike. Each may be JSON Lines, an array of records, or one object that holds a table."""

import codecs
import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import long_line
from lingtext.files.decoding import decoding, utf8_chunks, whole_lines
from lingtext.files.path_names import splits_in
from lingtext.files.table import (
    BLOCK_ROWS,
    HEADER_ROWS,
    Block,
    Dialect,
    Parse,
    RowStream,
    as_cell,
    as_cell_or_none,
    find_header,
    has_columns,
    positions,
)
from lingtext.text.cells import folded

_RECORDS_FOR_HEADER, _BLOCK_CHARACTERS = 1000, 1 << 21
# If parsing ends or fails within this many characters of the buffer's end, the value may just be incomplete.
_MARGIN = 1000
_GAP = re.compile(r"[\s,\ufeff]*")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")

# A record's place, the record or else a message that says why it cannot be read, and its JSON on one line.
_Record = tuple[int | str, dict | str, str | bytes]
# The line on which a value starts, or 0 if that is not known, the value, and its JSON on one line or "".
_Value = tuple[int, Any, str]


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads the records. The header is every key of the first ones, and a key that a record lacks is missing."""
    chunks = utf8_chunks(name, dialect)
    start = next(chunks, b"")
    chunks = itertools.chain([start], chunks)
    first = _first(_on_lines(name, 1, start, dialect), columns)
    if not _is_lines(name, start, first, columns, dialect):
        return _stream(name, _in_document(name, values_in(name, chunks, dialect), columns, dialect), columns)
    header, keys = _header_and_keys(name, first, columns)

    def blocks() -> Iterator[Parse]:
        for number, lines in whole_lines(chunks, dialect.longest_line):
            yield functools.partial(_parse_lines, name, keys, number, lines, dialect)
        if not first:
            yield functools.partial(_block, name, keys, [])

    return RowStream(name, header, blocks())


def read_value(name: str, value: list | dict, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads a table that is already parsed. Its records have no lines, so they are counted."""
    rows = value if isinstance(value, list) else _unpacked(name, value, columns, dialect)
    return _stream(name, _records(name, iter([(0, row, "") for row in rows]), columns, dialect), columns)


def _stream(name: str, records: Iterator[_Record], columns: Sequence[str]) -> RowStream:
    header, keys = _header_and_keys(name, first := _first(records, columns), columns)
    blocks = (functools.partial(_block, name, keys, some) for some in _runs(itertools.chain(first, records)))
    return RowStream(name, header, blocks, is_document=True)


def _header_and_keys(name: str, first: Sequence[_Record], columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns every key of the first records, and the key of each of `columns`."""
    sound = [record for _, record, _ in first if isinstance(record, dict)]
    if first and not sound:
        raise UserError(first[0][1])
    header = list(dict.fromkeys(key for record in sound for key in record)) or list(columns)
    keys = [header[position] for position in positions(name, header, columns)]
    if any(isinstance(record.get(keys[0]), list | dict) for record in sound):
        notice(f"{name}: {keys[0]!r} holds lists or objects. Their JSON, brackets and all, is read as the text.")
    return [as_cell(key, name) for key in header], keys


def _first(records: Iterator[_Record], columns: Sequence[str]) -> list[_Record]:
    """Returns the records that the header is taken from: a few, or many if those lack one of `columns`."""
    first = list(itertools.islice(records, HEADER_ROWS))
    if not has_columns({key for _, record, _ in first if isinstance(record, dict) for key in record}, columns):
        first += itertools.islice(records, _RECORDS_FOR_HEADER - HEADER_ROWS)
    return first


def value_of(record: dict, key: str) -> object:
    """Looks up a key, which the record may spell with other case or spacing."""
    return record[key] if key in record else next((record[k] for k in record if folded(k) == folded(key)), None)


def _block(name: str, keys: Sequence[str], records: Sequence[_Record]) -> Block:
    faults = {row: record for row, (_, record, _) in enumerate(records) if isinstance(record, str)}
    sound = [record if isinstance(record, dict) else {} for _, record, _ in records]
    wanted = [pa.array([as_cell_or_none(value_of(one, key), name) for one in sound], pa.string()) for key in keys]
    rows, places = pa.array([text for *_, text in records], pa.string()), [place for place, *_ in records]
    return Block(rows, wanted, lambda row: _where(name, places[row]), faults)


def _where(name: str, place: int | str) -> str:
    return f"{name}, line {place}" if isinstance(place, int) else f"{name}, {place}"


def _is_lines(name: str, start: bytes, first: Sequence[_Record], columns: Sequence[str], dialect: Dialect) -> bool:
    """Returns whether a file is JSON Lines. `first` has the records of its `start`, parsed as JSON Lines."""
    if not first:
        return True
    record = first[0][1]
    if start.lstrip().startswith(b"["):
        return False
    if isinstance(record, str):  # either a damaged line, or the start of a value that spans several lines
        is_indented = re.match(rb"\s*\{[^\n]*[\[{,]\s*\n|\s*\{\s*\n", start)
        return not is_indented and any(isinstance(other, dict) for _, other, _ in first)
    is_one_table = len(first) == 1 and _unpacked(name, record, columns, dialect) != [record]
    return not is_one_table and _label_studio_record(name, record) is record


def _parse_lines(name: str, keys: Sequence[str], number: int, lines: bytes | None, dialect: Dialect) -> Block:
    if lines is None:
        return _block(name, keys, [(number, str(long_line(f"{name}, line {number}", dialect.longest_line)), "{}")])
    return _with_arrow(name, keys, number, lines) or _block(name, keys, list(_on_lines(name, number, lines, dialect)))


def _with_arrow(name: str, keys: Sequence[str], number: int, lines: bytes) -> Block | None:
    """Parses with Arrow, without the GIL. Returns None unless each line is an object with a string for every key."""
    from pyarrow import json as arrow_json

    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1
    buffers = [None, pa.py_buffer(np.append(0, ends).astype(np.int32)), pa.py_buffer(lines)]
    schema = pa.schema(dict.fromkeys(keys, pa.string()))
    try:
        rows = pc.ascii_trim_whitespace(pa.Array.from_buffers(pa.binary(), len(ends), buffers).cast(pa.string()))
        if not pc.all(pc.and_(pc.starts_with(rows, "{"), pc.ends_with(rows, "}"))).as_py():
            return None
        table = arrow_json.read_json(
            pa.BufferReader(lines),
            arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)  # an escape can spell half of an emoji
    except pa.ArrowException:
        return None
    if len(table) != len(rows) or any(column.null_count for column in table.columns):
        return None
    return Block(rows, [table[key].combine_chunks() for key in keys], lambda row: f"{name}, line {number + row}", {})


def _on_lines(name: str, first: int, lines: bytes, dialect: Dialect) -> Iterator[_Record]:
    """Yields the records of JSON Lines, from line `first`. A bad line spoils no other, and a blank one is no row."""
    for number, line in enumerate(map(bytes.strip, io.BytesIO(lines)), first):
        try:
            if line and isinstance(record := json.loads(line.decode()), dict):
                yield number, record, line if record else "{}"
                continue
        except (ValueError, RecursionError):
            pass
        try:  # files that were joined end to end may have a byte-order mark, or two records, on a line
            values = list(values_in(name, iter([line]), dialect, number))
            if not all(isinstance(value, dict) for _, value, _ in values):
                raise UserError(f"{name}, line {number} is not a JSON object.")
            yield from values
        except UserError as fault:
            yield number, str(fault), "{}"


def _runs(records: Iterable[_Record]) -> Iterator[list[_Record]]:
    """Groups records into lists that are each as large as a block should be."""
    run, size = [], 0
    for record in records:
        run.append(record)
        if (size := size + len(record[2])) >= _BLOCK_CHARACTERS or len(run) == BLOCK_ROWS:
            yield run
            run, size = [], 0
    yield run


def _in_document(name: str, values: Iterator[_Value], columns: Sequence[str], dialect: Dialect) -> Iterator[_Record]:
    """Returns the records of any layout of JSON, from a file's `values_in`."""
    top = list(itertools.islice(values, 2))
    if len(top) == 1:
        top = [(top[0][0], record, "") for record in _unpacked(name, top[0][1], columns, dialect)]
    return _records(name, itertools.chain(top, values), columns, dialect)


def _records(name: str, values: Iterator[_Value], columns: Sequence[str], dialect: Dialect) -> Iterator[_Record]:
    """Yields a record for each value, which may also be a bare text, or an array of cells."""
    top = list(itertools.islice(values, HEADER_ROWS))
    names: Sequence[str] = ()
    if top and all(isinstance(value, list) for _, value, _ in top):
        rows = [[as_cell(cell, name) for cell in value] for _, value, _ in top[:HEADER_ROWS]]
        header_at = find_header(name, rows, columns, dialect)
        names, top = rows[header_at] if header_at >= 0 else dialect.columns, top[header_at + 1 :]
    for number, (line, value, spelling) in enumerate(itertools.chain(top, values), 1):
        place = line if number == line else f"line {line} (record {number})" if line else f"record {number}"
        if isinstance(value, dict):
            record = _label_studio_record(name, value) if "annotations" in value else value
        elif isinstance(value, list) and names and len(value) == len(names):
            record = dict(zip(names, value, strict=True))
        elif isinstance(value, str | None) and len(columns) == 1:
            record = {columns[0]: value}
        else:
            expected = f"{len(names)} cells" if names else "a JSON object"
            yield place, f"{_where(name, line or place)} is not {expected}.", "{}"
            continue
        yield place, record, spelling if spelling and record is value else json.dumps(record)


def values_in(name: str, chunks: Iterator[bytes], dialect: Dialect, line: int = 1) -> Iterator[_Value]:
    """Yields (line number, value, its JSON on one line) for each top-level value, or each item of a top array.

    Only one is in memory at a time. ijson would refuse the NaN that Python writes and integers of over 64 bits, and it
    does not count lines.
    """
    parse, texts = json.JSONDecoder().raw_decode, codecs.iterdecode(chunks, "utf-8")
    text, at, in_array, has_ended, is_cut_off = "", 0, False, False, False
    with decoding(name if line == 1 else f"{name}, line {line}", "utf-8"):
        while True:
            if not has_ended and (is_cut_off or len(text) - at < _MARGIN):
                if len(text) - at > dialect.longest_line:
                    raise UserError(
                        f"{name}, line {line}: one JSON value has over {dialect.longest_line:,} characters. Save the "
                        "file with one record on each line, or raise limits.text_characters."
                    )
                # A long value is parsed again after each read, so the reads grow with it.
                more = "".join(itertools.islice(texts, 1 + (len(text) - at) // (2 * _BLOCK_CHARACTERS)))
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
            yield line, value, text[at:end].replace("\n", "").replace("\r", "") if value else json.dumps(value)
            line, at = line + text.count("\n", at, end), end
    if in_array:
        raise UserError(f"{name}, line {line} is cut off: its array has no closing bracket.")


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
    texts = {key: value_of(part, columns[0]) for key, part in value.items() if isinstance(part, dict)}
    if len(by_column := [key for key, cells in texts.items() if isinstance(cells, list) and splits_in(key)]) > 1:
        raise _several_tables(name, by_column)
    if parts and all(isinstance(part, dict) and has_columns(part, columns[:1]) for part in parts):
        return parts  # {"0": {"text": ..., "label": ...}, "1": {...}}
    firsts = {key: part[0] for key, part in value.items() if isinstance(part, list) and part}
    tables = [key for key, first in firsts.items() if isinstance(first, dict) and has_columns(first, columns[:1])]
    if len(several := tables or [key for key, first in firsts.items() if isinstance(first, list)]) > 1:
        raise _several_tables(name, several)
    return value[tables[0]] if tables else [value]


def _several_tables(name: str, keys: Sequence[str]) -> UserError:
    return UserError(
        f"{name} holds several tables: {', '.join(keys[:10])}. Name one as in {name}:{keys[-1]}, or several with + "
        "between them."
    )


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

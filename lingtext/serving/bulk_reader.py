"""Reads tables for prediction, in blocks whose rows can be written out again as they came.

The readers in `files` turn every cell into a string. These do so only for the columns that a model reads: a Parquet
file's rows keep their types, and JSON Lines keep their very bytes.
"""

import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.core.limits import check_expansion
from lingtext.core.storage import format_suffix, open_bytes
from lingtext.files import read_table
from lingtext.files.decoding import decoded
from lingtext.files.packed import opened
from lingtext.files.parquet import as_strings
from lingtext.files.table import Dialect, as_cell_or_none, positions
from lingtext.files.writers import BYTE_ORDER_MARK
from lingtext.text.cells import folded

JSON_LINES = (".jsonl", ".ndjson", ".json")  # web corpora such as C4 name their JSON Lines .json.gz
FORMATS = (".parquet", *JSON_LINES, ".csv", ".tsv", ".tab")

_BLOCK_BYTES, _BLOCK_ROWS = 1 << 21, 10_000
_LINES_FOR_KEYS = 1000


class RowBlock(NamedTuple):
    """Some consecutive rows of a file."""

    wanted: Sequence[pa.Array]  # the cells of each column that was asked for, as strings or nulls
    rows: pa.Table | pa.Array  # the columns to keep, or else each row's JSON object as a string
    numbers: Sequence[int]  # each row's place in its file, from 1: its line in JSON Lines
    faults: Sequence[str] = ()  # a message for each row that could not be read, and so is not among these
    delimiter: str = ","  # of a CSV or TSV file

    def place(self, row: int) -> str:
        return f"{'row' if isinstance(self.rows, pa.Table) else 'line'} {self.numbers[row]:,}"


# Makes a block. Reading is left to do as little as it can, so that several threads can do the parsing.
Parse = Callable[[], RowBlock]


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads files of the FORMATS. Every file gives at least one block, which may be empty."""

    columns: Sequence[str]  # those that the model reads, with the text columns first
    text_columns: int
    dialect: Dialect
    keep: Sequence[str] | None = None  # the columns to keep; None means all

    def read(self, path: Path, detect_encoding: bool = False) -> Iterator[Parse]:
        """JSON Lines are taken for UTF-8 unless told otherwise, so that one bad byte spoils only its own line."""
        if (suffix := format_suffix(path)) == ".parquet":
            return self._parquet(path)
        if suffix in JSON_LINES:
            return self._json_lines(path, detect_encoding or bool(self.dialect.encoding))
        return self._delimited(path)

    def suits(self, path: Path) -> bool:
        """Returns whether a file is of the FORMATS. One of JSON must start with good lines, and so not be an array."""
        if format_suffix(path) not in JSON_LINES:
            return format_suffix(path) in FORMATS
        try:
            return not next(self.read(path, detect_encoding=True))().faults
        except UserError:
            return False

    def _parquet(self, path: Path) -> Iterator[Parse]:
        from pyarrow import parquet

        if path.suffix.lower() != ".parquet":
            raise UserError(f"{path}: Parquet has its own compression. Unpack the file, or end its name in .parquet.")

        def parse(table: pa.Table, rows_before: int) -> RowBlock:
            numbers = range(rows_before + 1, rows_before + len(table) + 1)
            wanted = [as_strings(table.column(i).combine_chunks(), str(path)) for i in found]
            return RowBlock(wanted, kept_columns(str(path), table, self.keep), numbers)

        with opened(str(path), "Parquet") as file:
            # With a buffer, and without reading ahead, memory does not depend on the size of the row groups.
            content = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            found = positions(str(path), content.schema_arrow.names, self.columns)
            size = sum(content.metadata.row_group(i).total_byte_size for i in range(content.num_row_groups))
            check_expansion(path, packed := path.stat().st_size, size)
            yield functools.partial(parse, content.schema_arrow.empty_table(), 0)
            block_rows = min(_BLOCK_ROWS, 1 + _BLOCK_BYTES * content.metadata.num_rows // max(size, 1))
            rows, size = 0, 0
            for batch in content.iter_batches(block_rows, use_threads=False):
                check_expansion(path, packed, size := size + batch.nbytes)  # a repeated text is stored once
                yield functools.partial(parse, pa.Table.from_batches([batch]), rows)
                rows += len(batch)

    def _delimited(self, path: Path) -> Iterator[Parse]:
        faults: list[str] = []
        dialect = dataclasses.replace(self.dialect, on_bad_row=faults.append)
        stream = read_table(str(path), self.columns, self.text_columns, dialect)
        found, rows = positions(str(path), stream.header, self.columns), 0
        delimiter = stream.delimiter if len(stream.header) > 1 or format_suffix(path) == ".csv" else "\t"
        for cells in itertools.chain(stream.in_blocks(), [[pa.array([], pa.string())] * len(stream.header)]):
            cells = [pc.if_else(pc.equal(column, ""), None, column) for column in cells]  # how a CSV spells null
            table = kept_columns(str(path), pa.table(cells, list(stream.header)), self.keep)
            numbers = range(rows + 1, rows + len(table) + 1)
            yield functools.partial(RowBlock, [cells[i] for i in found], table, numbers, faults.copy(), delimiter)
            rows += len(table)
            faults.clear()

    def _json_lines(self, path: Path, decode: bool) -> Iterator[Parse]:
        parser, lines_before = None, 0
        for data in self._whole_lines(path, decode):
            if isinstance(data, int):
                lines_before += 1
                fault = f"{path}, line {lines_before:,} has over {data:,} bytes. If it is really one row, raise "
                yield functools.partial(self._no_lines, [f"{fault}limits.text_characters."])
                continue
            data = data if lines_before else data.removeprefix(BYTE_ORDER_MARK)
            parser = parser or _JsonParser(path, data, self.columns, self.keep)
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
            yield functools.partial(parser.parse, data, ends, lines_before)
            lines_before += len(ends)
        if not lines_before:
            yield functools.partial(self._no_lines, [])

    def _no_lines(self, faults: list[str]) -> RowBlock:
        nothing = pa.array([], pa.string())
        return RowBlock([nothing] * len(self.columns), nothing, (), faults)

    def _whole_lines(self, path: Path, decode: bool) -> Iterator[bytes | int]:
        """Yields runs of whole lines in UTF-8. A line that is too long is passed over, and yields its limit instead."""
        limit = self.dialect.longest_line
        with decoded(str(path), self.dialect) if decode else open_bytes(path) as file:

            def read(method: Callable[[int], Any], size: int) -> bytes:
                return method(size).encode() if decode else method(size)

            while data := read(file.read, _BLOCK_BYTES):
                rest = read(file.readline, limit)
                if len(rest) < limit or rest.endswith(b"\n"):
                    yield data + rest + (b"" if (rest or data).endswith(b"\n") else b"\n")
                    continue
                if start := data.rfind(b"\n") + 1:
                    yield data[:start]
                yield limit
                while rest and not rest.endswith(b"\n"):
                    rest = read(file.readline, _BLOCK_BYTES)


def kept_columns(name: str, table: pa.Table, keep: Sequence[str] | None) -> pa.Table:
    """Returns the columns that `keep` names, under those names, or all if it is None."""
    if keep is None:
        return table
    if not keep:
        return table.select([])
    return pa.table([table.column(i) for i in positions(name, table.column_names, keep)], list(keep))


class _JsonParser:
    """Parses runs of lines of one file. The constructor raises a UserError unless the first run has the columns."""

    def __init__(self, path: Path, first: bytes, columns: Sequence[str], keep: Sequence[str] | None) -> None:
        self._path, self._keep = path, keep
        needed, seen, faults = [*columns, *(keep or ())], dict[str, object](), []
        for number, line in enumerate(itertools.islice(io.BytesIO(first), _LINES_FOR_KEYS), 1):
            try:
                seen |= self._record(line, number) if line.strip() else {}
            except UserError as fault:
                faults.append(fault)
            if seen.keys() >= set(needed):
                break
        if format_suffix(path) == ".json" and (faults or isinstance(_value(seen, columns[0]), dict | list)):
            raise UserError(f"{path} is not JSON Lines, with one row on each line.")
        if faults and not seen:
            raise faults[0]
        header = list(seen or dict.fromkeys(needed))
        self._keys = [header[i] for i in positions(str(path), header, needed)][: len(columns)]

    def parse(self, data: bytes, ends: np.ndarray, lines_before: int) -> RowBlock:
        """Parses the lines that stop at the offsets `ends`. Blank lines are not rows."""
        offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
        lines = pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, pa.py_buffer(data)])
        block = self._with_arrow(data, lines, lines_before) or self._one_by_one(lines.to_pylist(), lines_before)
        if self._keep is None:
            return block
        if not self._keep:
            return block._replace(rows=pa.repeat("{}", len(block.rows)))
        records = map(json.loads, block.rows.to_pylist())
        rows = [json.dumps({name: _value(record, name) for name in self._keep}) for record in records]
        return block._replace(rows=pa.array(rows, pa.string()))

    def _with_arrow(self, data: bytes, lines: pa.Array, lines_before: int) -> RowBlock | None:
        """Parses without the GIL. Returns None unless each line is one object that has a string for every key."""
        from pyarrow import json as arrow_json

        schema = pa.schema(dict.fromkeys(self._keys, pa.string()))
        try:
            rows = pc.ascii_trim_whitespace(lines.cast(pa.string()))
            if not pc.all(pc.and_(pc.starts_with(rows, "{"), pc.ends_with(rows, "}"))).as_py():
                return None
            table = arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)  # an escape can spell half of an emoji
        except pa.ArrowException:
            return None
        if len(table) != len(rows) or any(column.null_count for column in table.columns):
            return None
        numbers = range(lines_before + 1, lines_before + len(rows) + 1)
        return RowBlock([table[key].combine_chunks() for key in self._keys], rows, numbers)

    def _one_by_one(self, lines: list[bytes], lines_before: int) -> RowBlock:
        records, rows, numbers, faults = [], [], [], []
        for number, line in enumerate(map(bytes.strip, lines), lines_before + 1):
            try:
                if line:
                    records.append(record := self._record(line, number))
                    rows.append(line if record else b"{}")
                    numbers.append(number)
            except UserError as fault:
                faults.append(str(fault))
        cells = [[as_cell_or_none(_value(record, key), str(self._path)) for record in records] for key in self._keys]
        wanted = [pa.array(column, pa.string()) for column in cells]
        return RowBlock(wanted, pa.array(rows, pa.string()), numbers, faults)

    def _record(self, line: bytes, number: int) -> dict[str, object]:
        where = f"{self._path}, line {number:,}"
        try:
            record = json.loads(line.decode())
        except UnicodeDecodeError:
            raise UserError(f"{where} is not UTF-8 text. Name the file's encoding with --encoding.") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where} is not JSON: {str(error).replace('line 1 ', '')}.") from None
        if not isinstance(record, dict):
            raise UserError(f"{where} is not a JSON object.")
        return record


def _value(record: dict[str, object], key: str) -> object:
    """Looks up a key, which the record may spell with other case or spacing."""
    return record[key] if key in record else next((record[k] for k in record if folded(k) == folded(key)), None)

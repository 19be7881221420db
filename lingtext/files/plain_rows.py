"""Parses the well-formed rows of a CSV or TSV with Arrow, which is many times faster than Python's parser."""

import functools
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

MOST_COLUMNS = 200  # the regular expression below grows with the number of columns


def parse_plain_rows(block: bytes, header: Sequence[str], delimiter: str) -> tuple[list[pa.Array], int]:
    """Parses the plain rows at the start of a block of UTF-8, and returns their columns and their size in bytes.

    A row is plain if it has the header's width, its quotes close their cells, and it is neither blank nor the header.
    It has no carriage return outside quotes, where Arrow would end the row.
    """
    separator = f"\\x{ord(delimiter):02x}"
    quoted = r'[^"\n]' if delimiter == "\t" else '[^"]'  # in a TSV, a quote that spans lines may be text
    cell = rf'(?:"(?:{quoted}|"")*"|[^"{separator}\n\r][^{separator}\n\r]*|)'
    rows = rf"\A(?:(?:{cell}(?:{separator}{cell}){{{len(header) - 1}}})?\n)*"
    size = len(block) - len(pc.replace_substring_regex(pa.scalar(block), rows, "").as_buffer())
    if not re.match(rb"\n*[^\n]", memoryview(block)[:size]):
        return [], 0
    names = list(map(str, range(len(header))))
    table = csv.read_csv(
        pa.py_buffer(b"\n" + memoryview(block)[:size]),  # Arrow would drop a byte-order mark at the very start
        csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 2),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns = [column.combine_chunks() for column in table.columns]
    blank = (pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)) for column in columns)
    repeated = map(pc.equal, columns[1:], header[1:])  # the first cell may have a byte-order mark before it
    if any(pc.any(functools.reduce(pc.and_, cells)).as_py() for cells in (blank, repeated)):
        return [], 0
    return columns, size

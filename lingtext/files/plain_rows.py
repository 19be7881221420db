"""Parses the well-formed rows of a CSV or TSV with Arrow, which is many times faster than Python's parser."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lingtext.files.rows import as_one_array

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
    columns = list(map(as_one_array, table.columns))
    # The first cell of a repeated header may have a byte-order mark before it.
    has_blank_row = _has_row(columns, lambda place, cells: pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))
    if has_blank_row or _has_row(columns[1:], lambda place, cells: pc.equal(cells, header[1 + place])):
        return [], 0
    return columns, size


def _has_row(columns: Sequence[pa.Array], fits: Callable[[int, pa.Array], pa.Array]) -> bool:
    """Returns whether all the cells of any row fit. The smallest column is tried first, and usually settles it."""
    so_far = True
    for place in sorted(range(len(columns)), key=lambda place: columns[place].nbytes):
        if not (so_far := pc.and_(so_far, fits(place, columns[place]))).true_count:
            return False
    return True

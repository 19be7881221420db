"""Puts a `'` before the cells that a spreadsheet would run as formulas, and takes it off when the file is read again.

A CSV cannot record that it was escaped, so its receipt does (see `lingtext.files.outputs`). A copy without a receipt
is recognised by the columns that lingtext adds. Any other file is read as it is.
"""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import notice
from lingtext.core.stores import path_of
from lingtext.files.outputs import receipt_of
from lingtext.files.table import Block, Parse, RowStream
from lingtext.text.cells import FORMULA, not_a_formula

_ADDED_COLUMNS = {"predicted_label", "predicted_labels", "predicted_value", "suggested_label", "row"}


def escaped(cells: pa.Array) -> pa.Array:
    """Applies `not_a_formula` to a column of strings without nulls."""
    suspects = pc.match_substring_regex(cells, f"^{FORMULA}")
    if not suspects.true_count:
        return cells
    safe = pa.array(list(map(not_a_formula, cells.filter(suspects).to_pylist())), pa.string())
    return pc.replace_with_mask(cells, suspects, safe)


def unescaped(stream: RowStream) -> RowStream:
    """Returns a CSV's stream with its original cells if lingtext escaped them, and otherwise as it is."""
    if not receipt_of(path_of(stream.name)).get("is_escaped", not _ADDED_COLUMNS.isdisjoint(stream.header[1:])):
        return stream

    def original(cells: pa.Array) -> pa.Array:
        if not pc.match_substring_regex(cells, f"^'{FORMULA}").true_count:
            return cells
        notice(f"{stream.name} is read without the ' that lingtext put before cells that look like formulas.")
        return pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")

    def parse_original(parse: Parse) -> Block:
        block = parse()
        rows = pa.table([original(column.combine_chunks()) for column in block.rows.columns], header)
        return block._replace(rows=rows, wanted=list(map(original, block.wanted)))

    header = original(pa.array(stream.header, pa.string())).to_pylist()
    blocks = (functools.partial(parse_original, parse) for parse in stream.blocks)
    return stream._replace(header=header, blocks=blocks, is_escaped=True)

"""The parts of a text that is joined from several columns, such as a title and a body, or the two texts of a pair.

The parts are tokenised once, as consecutive texts. The joined text's tokens are then theirs, end to end.
"""

import functools
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPELLING = re.compile(r"(.*) \((\d+) of (\d+)\)", re.DOTALL)


class TextColumn(str):
    """The name of a text column that a block reads by itself. Its place identifies it, so it may be renamed.

    Attributes:
        place: Its position among the text columns, from 0.
        among: The number of text columns.
        is_paired: Whether it is one of a pair. Other text columns may be missing, if the joined text is given.
    """

    place: int
    among: int
    is_paired: bool

    @classmethod
    def at(cls, name: str, place: int, among: int, is_paired: bool = False) -> Self:
        column = cls(name)
        column.place, column.among, column.is_paired = place, among, is_paired
        return column

    @classmethod
    def parse(cls, spelling: str) -> Self | None:
        """Returns the column that a block's option `text` spells as `title (1 of 2)`, or None for any other value."""
        if (match := _SPELLING.fullmatch(spelling)) and 0 < int(match[2]) <= int(match[3]) > 1:
            return cls.at(match[1], int(match[2]) - 1, int(match[3]))
        return None

    @property
    def spelling(self) -> str:
        return f"{self} ({self.place + 1} of {self.among})"


def split_columns(columns: Sequence[str]) -> tuple[list[str], list[TextColumn]]:
    """Divides the columns that a model reads into those besides the text, and the text's own, which come last."""
    parts = [column for column in columns if isinstance(column, TextColumn)]
    return list(columns[: len(columns) - len(parts)]), parts


def with_whole_texts(texts: pa.Array, cells: Sequence[pa.Array], main: int) -> list[pa.Array]:
    """Returns the cells. A text that was not joined from its cells becomes the cell `main`, and the rest are empty."""
    is_whole = pc.not_equal(functools.reduce(_joined, cells), texts)
    if not is_whole.true_count:
        return list(cells)
    return [pc.if_else(is_whole, texts if place == main else "", column) for place, column in enumerate(cells)]


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    gaps = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", " ")
    return pc.binary_join_element_wise(first, second, gaps)


def interleaved(cells: Sequence[pa.Array]) -> pa.Array:
    """Returns the cells of several columns row by row, string [rows * columns]."""
    return pa.concat_arrays(cells).take(np.arange(len(cells) * len(cells[0])).reshape(len(cells), -1).T.ravel())


def tokens_of(column: TextColumn, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds one column's tokens among those of `interleaved` cells, which start at `offsets` [rows * columns + 1].

    Returns their positions, int64 [tokens], and where each row starts among them, int64 [rows + 1].
    """
    starts = offsets[column.place : -1 : column.among]
    lengths = offsets[column.place + 1 :: column.among] - starts
    own = np.zeros(len(starts) + 1, np.int64)
    lengths.cumsum(out=own[1:])
    return np.arange(own[-1]) + (starts - own[:-1]).repeat(lengths), own

"""Reads one text from each line: plain text, and fastText's format."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.files.decoding import decoded, is_pipe, lines_of, next_block, text_lines
from lingtext.files.table import BLOCK_ROWS, Cells, Dialect, RowStream, as_blocks, as_cell

_PREFIX = "__label__"


def is_fasttext(name: str, dialect: Dialect) -> bool:
    """Returns whether one of the file's first 30 lines has a `__label__` word."""
    return any(_PREFIX in line for line in itertools.islice(text_lines(name, dialect), 30))


def starts_with_label(name: str, dialect: Dialect) -> bool:
    """Returns whether the file's first two lines start with a `__label__` word. One alone could be a header."""
    top = [] if is_pipe(name) else list(itertools.islice(text_lines(name, dialect, is_table=True), 2))
    return len(top) == 2 and all(line.startswith(_PREFIX) for line in top)


def text_and_labels(line: str) -> tuple[str, list[str]]:
    """Returns a line without its ending and its `__label__` words, and the labels that those name."""
    if _PREFIX not in line:
        return line.removesuffix("\n"), []
    words = line.removeprefix("\ufeff").split()  # files that were joined end to end keep their byte-order marks
    labels = [word.removeprefix(_PREFIX) for word in words if word.startswith(_PREFIX)]
    return " ".join([word for word in words if not word.startswith(_PREFIX)]), labels


def read_text(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Reads one text from each line. Its `__label__` words become its label, as a JSON list if there are several."""
    if len(columns) > text_columns + 1 or (is_pipe(name) and len(columns) > text_columns):
        raise UserError(f"{name} is read as one text a line, so it has no column {columns[-1]!r}. Give a table.")
    blanks = [""] * (text_columns - 1)

    def rows(lines: Iterable[str], first: int) -> Iterator[tuple[int, Cells]]:
        first_glued = first_return = 0
        for number, line in enumerate(lines, first):
            text, labels = text_and_labels(line)
            label = as_cell(labels) if len(labels) > 1 else "".join(labels)
            if not first_return and "\r" in line:
                first_return = number
                notice(f"{name}, line {number} has a carriage return in it. Only a line feed ends a text in this file.")
            is_odd = _PREFIX in text or _PREFIX in label or "," in label or ";" in label
            if is_odd and not first_glued and (glued := _glued_word(line)):
                first_glued = number
                notice(f"{name}, line {number}: {glued[:60]!r} is read as one word. Put a space around each label.")
            yield number, [text, *blanks, label][: len(columns)]

    def blocks() -> Iterator[Sequence[pa.Array]]:
        """Yields columns that Arrow cuts while the lines are bare texts, and uses `rows` for the rest."""
        with decoded(name, dialect) as file:
            number, marker = 1, _PREFIX.encode()
            while (block := next_block(name, file, dialect, number)) and not (b"\r" in block or marker in block):
                texts = pc.split_pattern(pa.scalar(block.removesuffix(b"\n")), "\n").values.view(pa.string())
                for start in range(0, len(texts), BLOCK_ROWS):
                    some = pa.concat_arrays([texts.slice(start, BLOCK_ROWS)])  # a copy, with buffers of its own
                    yield [some, *[pa.repeat("", len(some))] * (len(columns) - 1)]
                number += len(texts)
            unread = lines_of(name, file, dialect, number + block.count(b"\n"))
            yield from as_blocks(row for _, row in rows(itertools.chain(io.StringIO(block.decode()), unread), number))

    stream = RowStream.numbered(columns, rows(text_lines(name, dialect), 1))
    return stream if is_pipe(name) else stream._replace(blocks=blocks())


def _glued_word(line: str) -> str:
    """Returns the first word in which a label is stuck to a text or to another label, or ""."""
    labels = (word for word in line.split() if _PREFIX in word)
    return next((word for word in labels if word.rfind(_PREFIX) > 0 or re.search("[,;].", word)), "")

"""Reads one text from each line: plain text, and fastText's format."""

import io
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.storage import format_suffix
from lingtext.files.decoding import is_pipe, line_blocks, text_lines
from lingtext.files.locations import TABLES
from lingtext.files.table import (
    BLOCK_ROWS,
    HEADER_ROWS,
    Dialect,
    MissingColumn,
    Parse,
    PlacedRow,
    RowStream,
    StringTable,
    as_cell,
)

PREFIX = "__label__"
_MANY_LINES = 5


def refuse_other_prefix(name: str, top: Sequence[str]) -> None:
    """Raises a UserError if a file's first lines look like fastText's, but mark their labels in another way."""
    words = [line.split()[0] for line in top if len(line.split()) > 1]
    start = re.match(r"[^\s\"',;|]*[_#@:]", os.path.commonprefix(words))
    if start and len(words) > 1 and not start[0][0].isdecimal():
        prefix = re.sub(r"[][\\/.*+?^$(){}]", r"\\\g<0>", start[0])
        change = rf"s/(^|[[:space:]]){prefix}/\1{PREFIX}/g"
        raise UserError(
            f"{name} marks its labels with {start[0]}, and lingtext reads only fastText's usual {PREFIX}. Use the copy "
            f"that this makes: sed -E {shlex.quote(change)} {shlex.quote(name)} > relabelled.txt"
        )


def has_labels(name: str, dialect: Dialect) -> bool:
    """Returns whether a file starts as one in fastText's format does."""
    return any(PREFIX in line for line in _top(name, dialect))


def is_long(name: str, dialect: Dialect) -> bool:
    """Returns whether a file has more lines than a short document would."""
    return len(_top(name, dialect)) >= _MANY_LINES


def check_texts(names: Sequence[str], source: str, dialect: Dialect) -> None:
    """Raises a UserError if the files of a source, other than tables, do not look like a list of texts each."""
    tops = {name: _top(name, dialect) for name in names if format_suffix(name) not in TABLES}
    for name, top in tops.items():
        if len(top) > 1 and all("\t" in line.strip() for line in top):
            raise UserError(
                f"{name} has a tab in each line, as a table has. Name its columns as in "
                "--columns=text,label. If each line is a text and each file a class, give --label=file."
            )
    if len(tops) < 2 * sum(len(top) < 2 for top in tops.values()):
        raise UserError(
            f"{source} has files of one line, as documents are. Name a folder with a folder for each class."
        )


def _top(name: str, dialect: Dialect) -> list[str]:
    return list(itertools.islice(filter(str.strip, text_lines(name, dialect)), HEADER_ROWS))


def _words(line: str) -> list[str]:
    """Splits a line as fastText does: at NUL and at ASCII's white space, but not at a no-break or other wide space."""
    if line.rstrip("\n").isprintable():  # plain spaces are then its only white space
        return line.split()
    return re.findall(r"[^ \t\n\v\f\r\0]+", line)


def _text_and_labels(line: str) -> tuple[str, list[str]]:
    """Returns a line without its ending and its `__label__` words, and the labels that those name."""
    if PREFIX not in line:
        return line.removesuffix("\n"), []
    words = _words(line.removeprefix("\ufeff"))  # files that were joined end to end keep their byte-order marks
    labels = [word.removeprefix(PREFIX) for word in words if word.startswith(PREFIX)]
    return " ".join([word for word in words if not word.startswith(PREFIX)]), labels


def read_text(name: str, columns: Sequence[str], text_columns: int, dialect: Dialect) -> RowStream:
    """Reads one text from each line. Its `__label__` words become its label, as a JSON list if there are several."""
    if len(columns) > text_columns + 1 or (is_pipe(name) and len(columns) > text_columns):
        raise MissingColumn(f"{name} is read as one text a line, so it has no column {columns[-1]!r}. Give a table.")
    table, blanks = StringTable(name, columns, columns), [""] * (text_columns - 1)
    first_glued = first_return = 0

    def rows(first: int, lines: bytes) -> Iterator[PlacedRow]:
        nonlocal first_glued, first_return
        for number, line in enumerate(map(bytes.decode, io.BytesIO(lines)), first):
            text, labels = _text_and_labels(line)
            label = as_cell(labels) if len(labels) > 1 else "".join(labels)
            if not first_return and "\r" in line:
                first_return = number
                notice(f"{name}, line {number} has a carriage return in it. Only a line feed ends a text in this file.")
            is_odd = PREFIX in text or PREFIX in label or "," in label or ";" in label or not label.isprintable()
            if is_odd and not first_glued and (glued := _glued_word(line)):
                first_glued = number
                notice(f"{name}, line {number}: {glued[:60]!r} is read as one word. Put a space around each label.")
            yield number, [text, *blanks, label][: len(columns)]

    def blocks() -> Iterator[Parse]:
        """Splits a run of lines with Arrow if it has no labels, and otherwise line by line."""
        for number, lines in line_blocks(name, dialect):
            if b"\r" in lines or PREFIX.encode() in lines:
                yield from table.blocks(rows(number, lines))
                continue
            texts = pc.split_pattern(pa.scalar(lines[:-1]), "\n").values.view(pa.string())
            for start in range(0, len(texts), BLOCK_ROWS):
                some = pa.concat_arrays([texts.slice(start, BLOCK_ROWS)])  # a copy, with buffers of its own
                cells = [some, *[pa.repeat("", len(some))] * (len(columns) - 1)]
                yield table.block(cells, (number + start).__add__, {})

    return table.stream(blocks())


def _glued_word(line: str) -> str:
    """Returns the first word in which no plain space parts a label from a text or from another label, or ""."""
    labels = (word for word in _words(line) if PREFIX in word)
    return next((word for word in labels if word.rfind(PREFIX) > 0 or re.search(r"[,;\s].", word)), "")

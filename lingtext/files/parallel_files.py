"""Reads a table that has one file for each column, named as in `texts.txt,label=labels.txt,tags=tags.txt`.

Line N of every file belongs to row N. A path may start with `number:`, which reads `1` and `1.0` as the same value, or
with `libsvm:`, which skips blank lines and comments. `lines:FILE` alone reads one text a line, whatever the suffix.
"""

import glob
import itertools
import re
from collections.abc import Iterator, Sequence

from lingtext.core.errors import UserError
from lingtext.core.stores import AnyPath, exists, is_folder, path_of
from lingtext.files.decoding import text_lines
from lingtext.files.table import Dialect
from lingtext.text.cells import parse_number

_COLUMN_NAME = re.compile(r",(\w+)=")


def is_parallel(source: str) -> bool:
    """Returns whether a source's name has this form, and is not the name of an existing file."""
    path = source.removeprefix("lines:")
    is_one_file = path != source and not is_folder(path) and (exists(path) or not glob.has_magic(path))
    return (is_one_file or bool(_COLUMN_NAME.search(source))) and not exists(source)


def paths(source: str) -> dict[str, AnyPath]:
    """Returns the file of each column."""
    return {name: path_of(re.sub("^(lines|number|libsvm):", "", part)) for name, part in _parts(source).items()}


def read_rows(source: str, columns: Sequence[str], dialect: Dialect) -> Iterator[Sequence[str]]:
    """Yields each row's cells in `columns`. Files of different lengths raise a UserError."""
    parts, files = _parts(source), paths(source)
    for column in columns:
        if column not in parts:
            raise UserError(f"{source} has no column {column!r}. Add ,{column}=FILE to it.")
    readers = [_cells(files[column], parts[column], dialect) for column in columns]
    for number, row in enumerate(itertools.zip_longest(*readers)):
        if None in row:
            short, long = row.index(None), next(i for i, cell in enumerate(row) if cell is not None)
            total = number + 1 + sum(1 for _ in readers[long])
            raise UserError(
                f"{files[columns[short]]} has {number} lines, but {files[columns[long]]} has {total}. They must match."
            )
        yield row


def _parts(source: str) -> dict[str, str]:
    """Returns each column's path, with any prefix still on it."""
    text, *rest = _COLUMN_NAME.split(source)
    return {"text": text, **dict(zip(rest[::2], rest[1::2], strict=True))}


def _cells(path: AnyPath, part: str, dialect: Dialect) -> Iterator[str]:
    for number, line in enumerate(text_lines(str(path), dialect), 1):
        if part.startswith("number:"):
            yield repr(parse_number(line, f"{path}, line {number}"))
        elif not part.startswith("libsvm:") or line.partition("#")[0].strip():
            yield line.removesuffix("\n")

"""Columns that are files of their own, with a line for each row: `texts.txt,label=labels.txt,tags=tags.txt`.

A file's path may start with `number:`, which makes `1` and `1.0` the same, or with `libsvm:`, which skips blank
lines and comments. `lines:FILE` alone is one text a line, whatever the file's name ends in.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.files.table import Dialect, text_lines
from lingtext.text.cells import parse_number

_NEXT = re.compile(r",(\w+)=")


def is_parallel(source: str) -> bool:
    return (source.startswith("lines:") or bool(_NEXT.search(source))) and not os.path.exists(source)


def paths(source: str) -> dict[str, Path]:
    """Each column's file."""
    return {name: Path(re.sub("^(lines|number|libsvm):", "", part)) for name, part in _parts(source).items()}


def read_rows(source: str, columns: Sequence[str], dialect: Dialect) -> Iterator[Sequence[str]]:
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
    text, *rest = _NEXT.split(source)
    return {"text": text, **dict(zip(rest[::2], rest[1::2], strict=True))}


def _cells(path: Path, part: str, dialect: Dialect) -> Iterator[str]:
    for number, line in enumerate(text_lines(str(path), dialect), 1):
        if part.startswith("number:"):
            yield repr(parse_number(line, f"{path}, line {number}"))
        elif not part.startswith("libsvm:") or line.partition("#")[0].strip():
            yield line.removesuffix("\n")

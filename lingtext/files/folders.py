"""Reads a folder of documents, in which each file is one text. With labels, each subfolder is a class."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_line
from lingtext.core.storage import format_suffix, open_bytes
from lingtext.files.decoding import encoding_of, wrong_encoding
from lingtext.files.table import Cells, Dialect, RowStream, as_cell

# The column that holds each document's path inside the folder.
FILE = "file"
_CLUTTER = ("thumbs.db", "desktop.ini", "icon\r")
# Formats whose bytes are not their text, although they may start like text.
_NOT_TEXT = (".pdf", ".rtf", ".doc", ".docx", ".odt", ".png", ".jpg", ".jpeg", ".gif", ".zip", ".xls", ".xlsx")


def files_under(folder: str) -> dict[str, Path]:
    """Returns every file under a folder by its relative path, in order, without hidden files and unfinished drafts."""

    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename}: {error.strerror}.")

    found = {}
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        subfolders[:] = [
            name
            for name in subfolders  # a link to a folder further up would be followed for ever
            if not name.startswith(".") and not here.resolve().is_relative_to((here / name).resolve())
        ]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in names:
            if not (name.startswith((".", "~$")) or name.endswith((".part", "~")) or name.lower() in _CLUTTER):
                found[prefix + name] = here / name
    return dict(sorted(found.items()))


def read(folder: str, text_columns: Sequence[str], label: str, dialect: Dialect) -> RowStream:
    """Reads a row for each file: its relative path, its text, and, if `label` names a column, its top subfolder.

    A file that is not text has a missing text, and is left out where there are labels.
    """
    documents = files_under(folder)
    if label:
        documents = _in_classes(folder, documents)
    if not documents:
        raise UserError(f"{folder} has no files.")
    blanks = [None] * (len(text_columns) - 1)

    def rows() -> Iterator[Cells]:
        not_text = []
        for name, path in documents.items():
            name, text = as_cell(name, f"A file's name in {folder}"), _text_of(path, folder, dialect)
            if text is None:
                not_text.append(name)
            if not label:
                yield [name, text, *blanks]
            elif text is not None:
                yield [name, text, *blanks, name.partition("/")[0]]
        if not_text:
            notice(f"{folder}: {len(not_text):,} files, such as {not_text[0]}, are not plain text and are not read.")

    stream = rows()
    return RowStream([FILE, *text_columns, *filter(None, [label])], stream, places=(f"file {row[0]}" for row in stream))


def _in_classes(folder: str, documents: dict[str, Path]) -> dict[str, Path]:
    """Returns the documents that are in a subfolder."""
    inside = {name: path for name, path in documents.items() if "/" in name}
    if not inside:
        raise UserError(f"{folder} has no subfolders with files in them. Give a folder for each class, or a table.")
    nested = {name.partition("/")[0].lower(): name.partition("/")[0] for name in inside if name.count("/") > 1}
    if "train" in nested:
        raise UserError(f"{folder} holds splits, not classes. Name one, such as {Path(folder, nested['train'])}.")
    if nested:
        notice(f"{folder}: the folders inside a class's folder, as in {min(nested.values())}, belong to that class.")
    if loose := [name for name in documents if name not in inside]:
        notice(f"{folder}: {len(loose):,} files, such as {loose[0]}, are in no class's folder and are not read.")
    return inside


def _text_of(path: Path, folder: str, dialect: Dialect) -> str | None:
    if format_suffix(str(path)) in _NOT_TEXT or not path.is_file():
        return None
    with open_bytes(path) as file:
        # One read of the limit's size would set that much memory aside for every file.
        content = file.read(1 << 16)
        if len(content) == 1 << 16:
            content += file.read(dialect.longest_line)
    encoding = dialect.encoding or encoding_of(str(path), content, f"A file in {folder}")
    if b"\0" in content.rstrip(b"\0\r\n") and not encoding.lower().replace("-", "").startswith(("utf16", "utf32")):
        return None
    check_line(str(path), len(content), dialect.longest_line)
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise wrong_encoding(str(path), encoding, error) from None

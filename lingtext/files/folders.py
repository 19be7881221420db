"""Reads a folder of documents, in which each file is one text. With labels, each subfolder is a class."""

import io
from collections.abc import Iterator, Sequence

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import long_line
from lingtext.core.storage import format_suffix, open_bytes
from lingtext.core.stores import AnyPath, path_of
from lingtext.files.decoding import decoding, encoding_of
from lingtext.files.locations import files_under
from lingtext.files.table import Dialect, PlacedRow, RowStream, StringTable, as_cell

# The column that holds each document's path inside the folder.
FILE = "file"
# Formats whose bytes are not their text, although they may start like text.
_NOT_TEXT = (".pdf", ".rtf", ".doc", ".docx", ".odt", ".png", ".jpg", ".jpeg", ".gif", ".zip", ".xls", ".xlsx")


def read(folder: str, text_columns: Sequence[str], label: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads a row for each file: its relative path, its text, and, if `label` names a column, its top subfolder.

    `columns` are those that are wanted. A file that is not text has a missing text, and is left out where there
    are labels.
    """
    documents = files_under(path_of(folder))
    if label:
        documents = _in_classes(folder, documents)
    if not documents:
        raise UserError(f"{folder} has no files.")
    blanks = [None] * (len(text_columns) - 1)

    def rows() -> Iterator[PlacedRow]:
        not_text = []
        for name, path in documents.items():
            name, text = as_cell(name, f"A file's name in {folder}"), _text_of(path, folder, dialect)
            if text is None:
                not_text.append(name)
            if not label:
                yield name, [name, text, *blanks]
            elif text is not None:
                yield name, [name, text, *blanks, name.partition("/")[0]]
        if not_text:
            notice(f"{folder}: {len(not_text):,} files, such as {not_text[0]}, are not plain text and are not read.")

    return StringTable(folder, [FILE, *text_columns, *filter(None, [label])], columns, "file").stream_of(rows())


def _in_classes(folder: str, documents: dict[str, AnyPath]) -> dict[str, AnyPath]:
    """Returns the documents that are in a subfolder."""
    inside = {name: path for name, path in documents.items() if "/" in name}
    if not inside:
        raise UserError(f"{folder} has no subfolders with files in them. Give a folder for each class, or a table.")
    nested = {name.partition("/")[0].lower(): name.partition("/")[0] for name in inside if name.count("/") > 1}
    if "train" in nested:
        raise UserError(f"{folder} holds splits, not classes. Name one, such as {path_of(folder) / nested['train']}.")
    if nested:
        notice(f"{folder}: the folders inside a class's folder, as in {min(nested.values())}, belong to that class.")
    if loose := [name for name in documents if name not in inside]:
        notice(f"{folder}: {len(loose):,} files, such as {loose[0]}, are in no class's folder and are not read.")
    return inside


def _text_of(path: AnyPath, folder: str, dialect: Dialect) -> str | None:
    if format_suffix(path) in _NOT_TEXT or not path.is_file():
        return None
    with open_bytes(path) as file:
        # One read of the limit's size would set that much memory aside for every file.
        content = file.read(1 << 16)
        if len(content) == 1 << 16:
            content += file.read(dialect.longest_line)
    encoding = dialect.encoding or encoding_of(str(path), content, f"A file in {folder}")
    if b"\0" in content.rstrip(b"\0\r\n") and not encoding.lower().replace("-", "").startswith(("utf16", "utf32")):
        return None
    if len(content) > dialect.longest_line:
        raise long_line(str(path), dialect.longest_line)
    with decoding(str(path), encoding):
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff").removesuffix("\n")

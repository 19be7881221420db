"""Reads a folder of documents, in which each file is one text. With labels, each subfolder is a class."""

import io
from collections.abc import Iterator, Sequence

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import long_line
from lingtext.core.names import some_of
from lingtext.core.storage import format_suffix, open_bytes
from lingtext.core.stores import AnyPath, path_of
from lingtext.files.decoding import decoding, encoding_of
from lingtext.files.locations import files_under
from lingtext.files.path_names import FILE, FOLDER, PATH_COLUMNS, SPLIT_WORDS, cells_of, is_note, labels_of
from lingtext.files.table import Dialect, PlacedRow, RowStream, StringTable, as_cell
from lingtext.text.cells import folded

# Formats whose bytes are not their text, although they may start like text.
_NOT_TEXT = (".pdf", ".rtf", ".doc", ".docx", ".odt", ".png", ".jpg", ".jpeg", ".gif", ".zip", ".xls", ".xlsx")


def read(folder: str, text_columns: Sequence[str], label: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads a row for each file: its relative path, its text, and, if `label` names a column, its top subfolder.

    Where there are no subfolders, a file's own name is its label. `columns` are the others that are wanted, among
    PATH_COLUMNS. A file that is not text has a missing text, and is left out where there are labels.
    """
    documents, cells = files_under(path_of(folder)), dict[str, Sequence[str]]()
    is_flat = len(documents) > 1 and not any("/" in name for name in documents)
    if label and (is_flat or folded(label) in set(PATH_COLUMNS) - {FOLDER}):
        documents = texts_among(folder, documents)
        cells[label] = labels_of(folder, list(documents), label)
    elif label:
        documents = _in_classes(folder, documents)
        cells[label] = [name.partition("/")[0] for name in documents]
    if not documents:
        raise UserError(f"{folder} has no files.")
    if folded(label) in PATH_COLUMNS:  # the column of that name is still there, for the groups
        cells, label = {"label": cells[label]}, "label"
    asked = set(map(folded, columns)) & set(PATH_COLUMNS) - {FILE}
    cells |= {column: cells_of(column, list(documents)) for column in sorted(asked)}
    blanks = [None] * (len(text_columns) - 1)

    def rows() -> Iterator[PlacedRow]:
        not_text = []
        for (name, path), *own in zip(documents.items(), *cells.values(), strict=True):
            name, *own = (as_cell(cell, f"A file's name in {folder}") for cell in (name, *own))
            if (text := _text_of(path, folder, dialect)) is None:
                not_text.append(name)
            if text is not None or not label:
                yield name, [name, text, *blanks, *own]
        if not_text:
            notice(f"{folder}: {len(not_text):,} files, such as {not_text[0]}, are not plain text and are not read.")

    wanted = [*text_columns, *filter(None, [label]), *columns]
    return StringTable(folder, [FILE, *text_columns, *cells], wanted, "file").stream_of(rows())


def texts_among(folder: str, files: dict[str, AnyPath]) -> dict[str, AnyPath]:
    """Returns a folder's files without its README and the like, and without those in formats that are not text."""
    if others := [name for name in files if is_note(name.rpartition("/")[2]) or format_suffix(name) in _NOT_TEXT]:
        notice(f"{folder}: {some_of(others)} {'is' if len(others) == 1 else 'are'} not read.")
    return {name: files[name] for name in sorted(files.keys() - others)}


def _in_classes(folder: str, documents: dict[str, AnyPath]) -> dict[str, AnyPath]:
    """Returns the documents that are in a subfolder."""
    inside = {name: path for name, path in documents.items() if "/" in name}
    if not inside:
        raise UserError(f"{folder} has no subfolders with files in them. Give a folder for each class, or a table.")
    nested = {name.partition("/")[0].lower(): name.partition("/")[0] for name in inside if name.count("/") > 1}
    tops = {name.partition("/")[0].lower(): name.partition("/")[0] for name in inside}
    if "train" in nested or ("train" in tops and tops.keys() <= SPLIT_WORDS.keys()):
        raise UserError(f"{folder} holds splits, not classes. Name one, such as {path_of(folder) / tops['train']}.")
    if nested:
        notice(f"{folder}: the folders inside a class's folder, as in {min(nested.values())}, belong to that class.")
    if len(tops) == len(inside):
        notice(f"{folder} has one document for each class. If each line is a text, give lines:{folder}.")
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

"""Turns a user's file into lines of text: its encoding, its line endings, and the limit on a line's length."""

import codecs
import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet
import numpy as np

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_line
from lingtext.core.storage import open_bytes
from lingtext.files.table import Dialect

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# On a few accented letters chardet's guesses are within 0.05 of each other, and on a line of Chinese 0.1 to 0.5 apart.
_CLEARLY_LIKELIER = 0.1
_SAMPLE_BYTES = 1 << 16
_BLOCK_CHARACTERS = 1 << 21


def is_pipe(name: str) -> bool:
    """Returns whether a name is standard input, or anything else that can be read only once, such as `<(command)`."""
    return name == "-" or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))


def text_lines(name: str, dialect: Dialect, is_table: bool = False) -> Iterator[str]:
    """Yields a file's lines, without any byte-order mark. Each ends in a line feed, except perhaps the last."""
    with decoded(name, dialect, is_table) as file:
        yield from lines_of(name, file, dialect)


def lines_of(name: str, file: IO[str], dialect: Dialect, first: int = 1) -> Iterator[str]:
    """Yields the remaining lines of a decoded file. `first` is the number of the next one."""
    limit = dialect.longest_line
    for number, line in enumerate(iter(functools.partial(file.readline, limit + 1), ""), first):
        if len(line) > limit:
            check_line(f"{name}, line {number}", len(line), limit)
        if "\r" in line and line.endswith(("\r\n", "\r")):
            line = line.rstrip("\r\n") + "\n"
        if line := line.removeprefix("\ufeff") if number == 1 else line:
            yield line


def next_block(name: str, file: IO[str], dialect: Dialect, first: int) -> bytes:
    """Returns a few megabytes of the lines that `lines_of` would yield, as UTF-8. It is empty at the file's end."""
    start, last = file.read(_BLOCK_CHARACTERS), file.readline(dialect.longest_line + 1)
    if len(last) > dialect.longest_line:
        number = first + start.count("\n")
        check_line(f"{name}, line {number}", len(last), dialect.longest_line)
    block = (start + last).encode()
    if b"\r" in block:
        codes = np.frombuffer(block, np.uint8)
        only_ends_lines = (codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") == ord("\n")).all()
        # Removing one byte is several times as quick as matching two.
        block = block.replace(b"\r", b"") if only_ends_lines else re.sub(rb"(?<!\r)\r++(?:\n|\Z)", b"\n", block)
    return block.removeprefix(codecs.BOM_UTF8) if first == 1 else block


@contextlib.contextmanager
def decoded(name: str, dialect: Dialect, is_table: bool = False) -> Iterator[IO[str]]:
    """Opens a file, or `-` for standard input, as text in the dialect's encoding or in the one detected.

    A carriage return alone ends a line only in a file from a classic Mac. In any other it is part of a text.
    """
    encoding = dialect.encoding or "utf-8"
    newline: str | None = "\n"
    if not is_pipe(name):
        if not os.path.exists(name):  # also if the name is too long for the system
            raise UserError(f"{name}: no such file.")
        head, sample = _samples(name, dialect)
        encoding = dialect.encoding or encoding_of(name, sample)
        first_line, line_feed, _ = head.decode(encoding, "ignore").partition("\n")
        # A Mac's table has line feeds inside its cells, so there the end of the header decides.
        if "\r" in first_line.rstrip("\r") and (is_table or not line_feed):
            newline = None
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open_bytes(Path(name)) as raw:
        try:
            yield io.TextIOWrapper(raw, encoding, newline=newline)  # type: ignore[arg-type]
        except UnicodeDecodeError as error:
            raise wrong_encoding(name, encoding, error) from None


def _samples(name: str, dialect: Dialect) -> tuple[bytes, bytes]:
    """Returns a file's first block, and the first that is not plain ASCII, in which the encoding shows."""
    with open_bytes(Path(name)) as file:
        head = block = file.read(_SAMPLE_BYTES)
        unbroken = 0  # the bytes since a line last ended
        while block and block.isascii() and b"\0" not in block and not dialect.encoding:
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            block = file.read(_SAMPLE_BYTES) if unbroken <= dialect.longest_line else b""
        return head, block + file.read(4)  # the block may end in the middle of its only non-ASCII character


def encoding_of(name: str, sample: bytes, subject: str = "") -> str:
    """Returns the Unicode or Western encoding of a file's sample, and refuses one in which chardet finds another.

    `subject` takes the place of the file's name in the notice.
    """
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"
    expected = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    encoding = expected["encoding"] or "utf-8"
    if "1252" not in encoding:
        return encoding
    if sample.isascii():  # its NULs are not those of UTF-16
        return "utf-8"
    # Nearly any bytes decode as Windows-1252, so chardet is also asked without our list.
    telling = _telling_lines(sample)
    found, western = chardet.detect(telling), chardet.detect(telling, include_encodings=["cp1252", "utf-8"])
    if found["confidence"] > western["confidence"] + _CLEARLY_LIKELIER:
        raise UserError(f"{name} is neither Unicode nor Windows-1252.{_advice(found['encoding'])}")
    notice(f"{subject or name} is not Unicode, and is read as Windows-1252. If that is wrong, give --encoding.")
    return encoding


def wrong_encoding(name: str, encoding: str, error: UnicodeDecodeError) -> UserError:
    """Returns the refusal of a file that does not decode, which names the encoding that chardet finds there."""
    before, after = bytes(error.object[: error.start]), bytes(error.object[error.start :])
    found = chardet.detect(_telling_lines(before.rpartition(b"\n")[2][-1000:] + after[:_SAMPLE_BYTES]))
    near = before.decode(encoding, "ignore")[-40:]
    return UserError(f"{name} is not {encoding} text, near {near!r}.{_advice(found['encoding'])}")


def _telling_lines(sample: bytes) -> bytes:
    """Returns the lines that are not plain ASCII. The others would make any Western encoding look likely."""
    return b"\n".join(line for line in sample.split(b"\n") if not line.isascii())


def _advice(found: str | None) -> str:
    return f" It looks like {found}. If it is, give --encoding={found}." if found else " Name yours with --encoding."

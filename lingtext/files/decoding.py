"""Turns a user's file into lines of UTF-8: its encoding, its line endings, and the limit on a line's length."""

import codecs
import contextlib
import io
import os
import re
import select
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from lingtext.core.errors import UserError, notice
from lingtext.core.limits import long_line
from lingtext.core.storage import open_bytes
from lingtext.core.stores import exists, path_of
from lingtext.files.table import Dialect

# On a few accented letters chardet's guesses are within 0.05 of each other, and on a line of Chinese 0.1 to 0.5 apart.
_CLEARLY_LIKELIER = 0.1
_SAMPLE_BYTES, _BLOCK_BYTES = 1 << 16, 1 << 21
_CR_LF = int.from_bytes(b"\r\n", "little")
_BULK_BYTES = 4096  # if a pipe gives this much at once, its writer is not waiting for each line's answer


def is_pipe(name: str) -> bool:
    """Returns whether a name is standard input, or anything else that can be read only once, such as `<(command)`."""
    return name == "-" or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))


def utf8_chunks(name: str, dialect: Dialect) -> Iterator[bytes]:
    """Yields a file, or `-` for standard input, a few megabytes at a time and without a byte-order mark.

    Other encodings are converted to UTF-8. A file that is taken for UTF-8 is passed on unchecked.
    """
    if name != "-" and not exists(name):
        raise UserError(f"{name}: no such file.")
    encoding, decoder = dialect.encoding or ("utf-8" if is_pipe(name) else ""), None
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open_bytes(path_of(name)) as file:
        for number, chunk in enumerate(_chunks(file)):  # type: ignore[arg-type]
            # Plain ASCII says nothing of the encoding, so that is chosen at the first chunk that has anything else.
            if not encoding and (not chunk.isascii() or (not number and b"\0" in chunk)):
                encoding = encoding_of(name, chunk)
            if encoding and not codecs.lookup(encoding).name.startswith("utf-8"):
                decoder = decoder or codecs.getincrementaldecoder(encoding)()
                with decoding(name, encoding):
                    chunk = decoder.decode(chunk, final=not chunk).encode()
            if chunk := chunk if number else chunk.removeprefix(codecs.BOM_UTF8):
                yield chunk


def _chunks(file: io.BufferedReader) -> Iterator[bytes]:
    """Yields a file's bytes, and last an empty chunk. From a pipe, each chunk is what has arrived so far."""
    chunk = None
    while chunk != b"":
        if file.seekable():
            chunk = file.read(_BLOCK_BYTES) + file.readline(_SAMPLE_BYTES)
        else:
            parts, size = [file.read1(_BLOCK_BYTES)], 0
            while len(parts[-1]) >= _BULK_BYTES and size < _BLOCK_BYTES and select.select([file], [], [], 0.005)[0]:
                parts.append(file.read1(_BLOCK_BYTES))
                size += len(parts[-1])
            chunk = b"".join(parts)
        yield chunk


def whole_lines(chunks: Iterable[bytes], longest: int, is_table: bool = False) -> Iterator[tuple[int, bytes | None]]:
    """Regroups chunks into runs of lines that each end in a line feed, and yields (first line number, run).

    A line of over `longest` characters yields None, and is skipped without being held in memory.
    """
    number, rest, is_skipping, ending = 1, b"", False, b""
    for chunk in chunks:
        ending = ending or _line_ending(chunk, is_table)
        if is_skipping:
            _, found, chunk = chunk.partition(ending)
            is_skipping = not found
        rest += chunk
        # On a Mac, a return at the chunk's end may yet be followed by its line feed.
        end = rest.rfind(ending, 0, -1 if ending == b"\r" else None) + 1
        if end := end + (ending == b"\r" and end > 0 and rest[end] == ord("\n")):
            lines, rest = _with_line_feeds(rest[:end], ending), rest[end:]
            yield number, lines
            number += count_lines(lines)
        if len(rest) > longest and len(rest.decode(errors="ignore")) > longest:
            yield number, None
            number, rest, is_skipping = number + 1, b"", True
    if rest:
        yield number, _with_line_feeds(rest + b"\n", ending)


def _line_ending(start: bytes, is_table: bool) -> bytes:
    """Returns a carriage return for a file from a classic Mac. In any other, a lone one is part of a text."""
    first_line, line_feed, _ = start[:_SAMPLE_BYTES].partition(b"\n")
    # A Mac's table has line feeds inside its cells, so there the end of the header decides.
    return b"\r" if b"\r" in first_line.rstrip(b"\r") and (is_table or not line_feed) else b"\n"


def _with_line_feeds(lines: bytes, ending: bytes) -> bytes:
    if b"\r" not in lines:
        return lines
    if ending == b"\r":
        return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Removing one byte is several times as quick as matching two, and is right if a line feed follows every return.
    stripped, starts = lines.replace(b"\r", b""), (memoryview(lines)[first:] for first in (0, 1))
    pairs = sum(np.count_nonzero(np.frombuffer(own, "<u2", len(own) // 2) == _CR_LF) for own in starts)
    return stripped if pairs == len(lines) - len(stripped) else re.sub(rb"(?<!\r)\r++\n", b"\n", lines)


def count_lines(lines: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n")))  # several times as quick as bytes.count


def line_blocks(name: str, dialect: Dialect, is_table: bool = False) -> Iterator[tuple[int, bytes]]:
    """Yields the `whole_lines` of a file, and raises a UserError at one that is too long or is not in its encoding."""
    chunks = utf8_chunks(name, dialect)
    for number, lines in whole_lines(chunks, dialect.longest_line, is_table and not is_pipe(name)):
        if lines is None:
            raise long_line(f"{name}, line {number}", dialect.longest_line)
        if not lines.isascii():
            with decoding(name, "utf-8"):
                lines.decode()
        yield number, lines


def text_lines(name: str, dialect: Dialect, is_table: bool = False) -> Iterator[str]:
    """Yields a file's lines, each with a line feed at its end."""
    for _, lines in line_blocks(name, dialect, is_table):
        yield from map(bytes.decode, io.BytesIO(lines))


def encoding_of(name: str, sample: bytes, subject: str = "") -> str:
    """Returns the Unicode or Western encoding of a file's sample, and refuses one in which chardet finds another.

    `subject` takes the place of the file's name in the notice.
    """
    # A few damaged bytes do not make it another encoding.
    decodable = len(sample.decode(errors="ignore"))
    is_utf8 = len(sample.decode(errors="replace")) - decodable <= decodable - len(sample.decode("ascii", "ignore"))
    if is_utf8 and b"\0" not in sample:
        return "utf-8"
    guesses = _guesses(sample)
    best = next(iter(guesses), "utf-8")
    if best.lower().startswith("utf"):
        return best
    if is_utf8:  # its NULs are not those of UTF-16
        return "utf-8"
    if "Windows-1252" not in guesses or guesses[best] > guesses["Windows-1252"] + _CLEARLY_LIKELIER:
        raise UserError(f"{name} is neither Unicode nor Windows-1252.{_advice(guesses)}")
    notice(f"{subject or name} is not Unicode, and is read as Windows-1252. If that is wrong, give --encoding.")
    return "Windows-1252"


@contextlib.contextmanager
def decoding(name: str, encoding: str) -> Iterator[None]:
    """Turns a failure to decode into a refusal that names the encoding which chardet finds there."""
    try:
        yield
    except UnicodeDecodeError as error:
        before, after = bytes(error.object[: error.start]), bytes(error.object[error.start :])
        near, guesses = before.decode(encoding, "ignore")[-40:], _guesses(before.rpartition(b"\n")[2][-1000:] + after)
        raise UserError(f"{name} is not {encoding} text, near {near!r}.{_advice(guesses)}") from None


def _guesses(sample: bytes) -> dict[str, float]:
    """Returns chardet's confidence in each encoding, likeliest first."""
    import chardet  # few files need it

    if b"\0" not in sample:  # lines of plain ASCII would make any Western encoding look likely
        sample = b"\n".join(line for line in sample.split(b"\n") if not line.isascii())
    guesses: dict[str, float] = {}
    for guess in chardet.detect_all(sample[:_SAMPLE_BYTES], ignore_threshold=True):
        if guess["encoding"]:
            guesses.setdefault(guess["encoding"], guess["confidence"])
    return guesses


def _advice(guesses: dict[str, float]) -> str:
    best = next(iter(guesses), None)
    return f" It looks like {best}. If it is, give --encoding={best}." if best else " Name yours with --encoding."

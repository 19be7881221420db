"""Refuses a text or a packed file that is far larger than real ones, before it takes the machine's memory or disk."""

import io
import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

from lingtext.core.errors import UserError
from lingtext.core.variables import whole_number

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# The limit is an environment variable, since files are also unpacked where no config is at hand.
_EXPANSION, _DEFAULT_EXPANSION = "LINGTEXT_MAX_EXPANSION", 250
_HARMLESS_BYTES = 100_000_000


def check_length(where: str, characters: int, limit: int) -> None:
    """Raises a UserError, which starts with `where`, if a text has more than `limit` characters."""
    if characters > limit:
        raise UserError(
            f"{where} has {characters:,} characters, and the most is {limit:,}. If it is really one text, raise "
            "limits.text_characters."
        )


def longest_line(text_characters: int) -> int:
    """Returns the most characters in one line of a file, which may hold escapes and other columns beside its text."""
    return 10 * max(text_characters, 1_000_000)


def long_line(where: str, limit: int) -> UserError:
    """Returns the refusal of a line of over `limit` characters, which starts with `where`."""
    return UserError(
        f"{where} is over {limit:,} characters long. If it is really one text, raise limits.text_characters."
    )


def check_expansion(name: object, packed: int, unpacked: int) -> None:
    """Raises a UserError if `packed` bytes have grown to implausibly many `unpacked` ones."""
    if unpacked <= _HARMLESS_BYTES:
        return
    if unpacked > (ratio := whole_number(_EXPANSION, _DEFAULT_EXPANSION)) * packed:
        raise UserError(f"{name} unpacks to over {ratio} times its size. If you trust it, raise ${_EXPANSION}.")


class Unpacking(io.RawIOBase):
    """Wraps a decompressing stream, and applies `check_expansion` as it is read.

    `packed` returns the number of compressed bytes to compare with.
    """

    def __init__(self, name: object, stream: IO[bytes], packed: Callable[[], int]) -> None:
        self._name, self._stream, self._packed = name, stream, packed

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._stream.read(min(len(view), 1 << 20))
        view[: len(data)] = data
        check_expansion(self._name, self._packed(), self.tell())
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Seeks forward by reading, so that the bytes that are skipped get checked too."""
        offset += self.tell() if whence == os.SEEK_CUR else 0
        while (whence == os.SEEK_END or self.tell() + (1 << 20) < offset) and self.read(1 << 20):
            pass
        return self._stream.seek(offset + (self.tell() if whence == os.SEEK_END else 0))

    def tell(self) -> int:
        return self._stream.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

"""Refuses a text or a packed file that is far larger than real ones, before it takes the machine's memory or disk."""

import io
import os
from collections.abc import Callable
from typing import Any

from lingtext.core.errors import UserError

# A setting of the environment, since files are also unpacked where no config is at hand.
_EXPANSION, _USUAL_EXPANSION = "LINGTEXT_MAX_EXPANSION", 250
_HARMLESS_BYTES = 100_000_000


def check_length(where: str, characters: int, limit: int) -> None:
    if characters > limit:
        raise UserError(
            f"{where} has {characters:,} characters, and the most is {limit:,}. If it is really one text, raise "
            "limits.text_characters."
        )


def check_expansion(name: object, packed: int, unpacked: int) -> None:
    """Both sizes are in bytes."""
    if unpacked <= _HARMLESS_BYTES:
        return
    most = os.environ.get(_EXPANSION) or str(_USUAL_EXPANSION)
    if not most.isdecimal():
        raise UserError(f"{_EXPANSION} is {most!r}, but must be a whole number.")
    if unpacked > int(most) * packed:
        raise UserError(f"{name} unpacks to over {most} times its size. If you trust it, raise ${_EXPANSION}.")


class Unpacking(io.RawIOBase):
    """The bytes of an unpacking `stream`, checked as they come. `packed` tells how many it has made them from."""

    def __init__(self, name: object, stream: Any, packed: Callable[[], int]) -> None:
        self._name, self._stream, self._packed = name, stream, packed

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(memoryview(buffer)[: 1 << 20])
        check_expansion(self._name, self._packed(), self.tell())
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Going forward unpacks all that lies between, which is checked too."""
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

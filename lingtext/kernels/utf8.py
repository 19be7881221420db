"""Decodes and encodes single characters of UTF-8, for the kernels that read bytes."""

import numpy as np

from lingtext.kernels.compiling import helper


@helper
def read_character(data: np.ndarray, at: int) -> tuple[np.int64, int]:
    """Returns the code point that starts at `data[at]`, and its number of bytes. The UTF-8 must be valid."""
    code, size = np.int64(data[np.uint64(at)]), 1
    if code >= 0x80:
        size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
        code &= 0x7F >> size
        for i in range(1, size):
            code = code << 6 | data[np.uint64(at + i)] & 0x3F
    return code, size


@helper
def encoded_size(code: int) -> int:
    return 1 if code < 0x80 else 2 if code < 0x800 else 3 if code < 0x10000 else 4


@helper
def encoded_byte(code: int, size: int, index: int) -> int:
    """Returns one of the `size` bytes of a code point."""
    bits = code >> 6 * (size - 1 - index)
    return code if size == 1 else 0x80 | bits & 0x3F if index else 0xFF00 >> size & 0xFF | bits

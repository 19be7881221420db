"""Tables with an entry for each code point, which kernels read in place of regular expressions."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import regex

from lingtext.core.cache import entry_at
from lingtext.core.errors import UserError
from lingtext.core.storage import digest
from lingtext.kernels.compiling import kernel_cache
from lingtext.kernels.scanning import CODES


def every_character() -> str:
    """Returns the first CODES code points in order, with spaces in place of the surrogates."""
    codes = np.arange(CODES, dtype=np.uint32)
    codes[0xD800:0xE000] = ord(" ")
    return codes.tobytes().decode("utf-32-le")


def last_matches(patterns: Sequence[str]) -> np.ndarray:
    """Returns uint8 [CODES]: the number, from 1, of the last pattern that matches each character, or 0 if none does.

    The table is kept beside the compiled kernels, since making it would take a tenth of a prediction's start-up.
    """

    def made() -> np.ndarray:
        table, characters = np.zeros(CODES, np.uint8), every_character()
        for number, pattern in enumerate(patterns, 1):
            for run in regex.finditer(f"{pattern}+", characters):
                table[run.start() : run.end()] = number
        return table

    def save(folder: Path) -> None:
        made().tofile(folder / "table")

    with contextlib.suppress(OSError, UserError):  # the kernels report a cache that cannot be written
        folder, _ = entry_at(kernel_cache() / "kernels" / digest([CODES, patterns, regex.__version__]), save)
        return np.fromfile(folder / "table", np.uint8)
    return made()

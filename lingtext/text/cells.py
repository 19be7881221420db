"""Helpers for the cells of users' tables: decoding and comparing them, parsing numbers, and escaping formulas."""

import math
import re

from lingtext.core.errors import UserError, notice
from lingtext.text.normalising import fold_case

LARGEST_NUMBER = 1e30  # so that sums of them still fit in float32
FORMULA = r"'*[-=+@\t\r]"  # how a cell starts if a spreadsheet would run it, or if it has already been escaped


def folded(cell: str) -> str:
    """Normalises a cell, so that cells which differ only in case, spacing or Unicode form become equal."""
    return " ".join(fold_case(cell).split())


def repaired(text: str | bytes, where: str) -> str:
    """Returns a text as valid Unicode, with a notice that starts with `where` if anything had to be replaced.

    Bytes that are not UTF-8 become U+FFFD. Half of a surrogate pair, as JSON holds for a cut emoji, becomes `?`.
    """
    try:
        if isinstance(text, bytes):
            return text.decode()
        # The round trip also joins the two halves of a pair that were escaped one at a time.
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        notice(f"{where} has characters that are not valid Unicode. Each is replaced with a question mark.")
        return text.decode(errors="replace") if isinstance(text, bytes) else text.encode(errors="replace").decode()


def parse_number(cell: str, where: str, what: str = "label") -> float:
    """Parses a finite number, or raises a UserError that says `where` the cell is and `what` it should hold."""
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not abs(value) < LARGEST_NUMBER:
        advice = " Write numbers without commas, and with a full stop before decimals." if "," in cell else ""
        raise UserError(f"{where}: the {what} {cell.strip()[:40]!r} is not a number.{advice}")
    return value


def not_a_formula(cell: str) -> str:
    """Puts `'` before a cell that a spreadsheet would run as a formula."""
    number = re.fullmatch(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", cell)
    return f"'{cell}" if re.match(FORMULA, cell) and not number else cell

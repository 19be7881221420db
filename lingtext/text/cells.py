"""Helpers for the cells of users' tables: comparing them, parsing numbers, and escaping formulas."""

import math
import re
import unicodedata

from lingtext.core.errors import UserError

LARGEST_NUMBER = 1e30  # so that sums of them still fit in float32


def folded(cell: str) -> str:
    """Normalises a cell, so that cells which differ only in case, spacing or Unicode form become equal."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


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
    return f"'{cell}" if re.match(r"'*[-=+@\t\r]", cell) and not number else cell

"""Users' cells: comparing them, reading a number from one, and writing one that a spreadsheet will not run."""

import math
import re
import unicodedata

from lingtext.core.errors import UserError

LARGEST_NUMBER = 1e30  # so that sums of them still fit in float32


def folded(cell: str) -> str:
    """The same for cells that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def parse_number(cell: str, where: str, what: str = "label") -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not abs(value) < LARGEST_NUMBER:
        advice = " Write numbers without commas, and with a full stop before decimals." * ("," in cell)
        raise UserError(f"{where}: the {what} {cell.strip()[:40]!r} is not a number.{advice}")
    return value


def not_a_formula(cell: str) -> str:
    number = re.fullmatch(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", cell)
    return f"'{cell}" if re.match(r"'*[-=+@\t\r]", cell) and not number else cell

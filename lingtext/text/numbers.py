"""Numbers in users' cells."""

import math

from lingtext.errors import UserError


def parse_number(cell: str, where: str, what: str = "label") -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not abs(value) < 1e30:
        advice = " Write numbers without commas, and with a full stop before decimals." * ("," in cell)
        raise UserError(f"{where}: the {what} {cell.strip()[:40]!r} is not a number.{advice}")
    return value

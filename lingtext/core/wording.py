"""Numbers and names as people read them, in one form for every page and message."""

import math
import re


def readable(value: float, scale: float | None = None, signed: bool = False, digits: int = 3) -> str:
    """Writes a number with grouped thousands and no exponent, to about `digits` digits.

    Numbers that are read together should share a `scale`, such as the largest, which gives them the same decimals.
    """
    size = abs(value if scale is None else scale)
    decimals = min(max(digits - 1 - math.floor(math.log10(size)), 0), 12) if 0 < size < math.inf else 0
    written = f"{value:{'+' * signed}z,.{decimals}f}"
    return written.rstrip("0").rstrip(".") if decimals and scale is None else written


def percent(share: float) -> str:
    """Writes a probability. Only certainty is rounded to 0% or 100%."""
    return ">99.9%" if 0.9995 <= share < 1 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def quoted(text: str, longest: int = 60) -> str:
    """Quotes some of a user's text on one line, and shortens it if it is long."""
    line = " ".join(text[: 2 * longest].split())
    return f"“{line}”" if len(line) <= longest else f"“{line[: longest - 1]}…”"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def natural_order(name: str) -> tuple[float, list[object]]:
    """A key that sorts numbers by their value, so that 2 comes before 10, and `level 2` before `level 10`."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    value = float(name) if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+", name) else math.inf
    return value, [int(part) if place % 2 else part for place, part in enumerate(parts)]

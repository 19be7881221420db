"""Small tables of results, as Markdown, CSV or LaTeX."""

import csv
import io
import re
from collections.abc import Sequence

from lingtext.text.cells import not_a_formula

SUFFIXES = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def render(header: Sequence[str], rows: Sequence[Sequence[str | float | None]], form: str = "markdown") -> str:
    """Returns the table as text in one of the forms in SUFFIXES. Floats get two decimals, and None is an empty cell."""
    cells = [[_text(cell) for cell in row] for row in (header, *rows)]
    if form == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(not_a_formula, row) for row in cells)
        return text.getvalue()
    if form == "latex":
        first, *rest = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in cells)
        lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", first, r"\hline", *rest]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
    first, *rest = ("| " + " | ".join(re.sub(r"([|<\\])", r"\\\1", cell) for cell in row) + " |" for row in cells)
    return "\n".join([first, "|---" * len(header) + "|", *rest, ""])


def _text(cell: str | float | None) -> str:
    return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else " ".join(str(cell).splitlines())

"""Small tables of results, as Markdown, CSV or LaTeX."""

import csv
import io
import re
from collections.abc import Sequence

from lingtext.text.cells import not_a_formula

SUFFIXES = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}
_KNOWN = "±“”‘’–—…áàâãäåæçéèêëíìîïñóòôõöøœúùûüýßčšžłÁÀÂÃÄÅÆÇÉÈÊËÍÌÎÏÑÓÒÔÕÖØŒÚÙÛÜÝČŠŽŁ"
_ROWS_ON_A_PAGE = 45
# LaTeX turns this command off at the start of a document, which shows whether the file is being input.
_OPENING = r"""\expandafter\ifx\csname @nodocument\endcsname\relax \def\lingtextend{}\else
\documentclass{article}\setlength{\oddsidemargin}{-2cm}\setlength{\textwidth}{20cm}\def\lingtextend{\end{document}}
\begin{document}\fi
\begingroup\scriptsize\setlength{\tabcolsep}{3pt}
"""


def render(header: Sequence[str], rows: Sequence[Sequence[str | float | None]], form: str = "markdown") -> str:
    """Returns the table as text in one of the forms in SUFFIXES. Floats get two decimals, and None is an empty cell."""
    cells = [[_text(cell) for cell in row] for row in (header, *rows)]
    if form == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(not_a_formula, row) for row in cells)
        return text.getvalue()
    if form == "latex":
        first, *rest = (" & ".join(map(_latex, row)) + r" \\" for row in cells)
        lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", first, r"\hline", *rest]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
    first, *rest = ("| " + " | ".join(re.sub(r"([|<\\])", r"\\\1", cell) for cell in row) + " |" for row in cells)
    return "\n".join([first, "|---" * len(header) + "|", *rest, ""])


def latex_document(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    """Returns a long table, a page at a time, in a file that compiles by itself and that a paper can also input."""
    pages = (
        render(header, rows[at : at + _ROWS_ON_A_PAGE], "latex") for at in range(0, len(rows) or 1, _ROWS_ON_A_PAGE)
    )
    return _OPENING + "\n\\medskip\n\n".join(f"\\noindent{page}" for page in pages) + "\\par\\endgroup\n\\lingtextend\n"


def _latex(cell: str) -> str:
    """Escapes a cell. pdfLaTeX stops at a character that its font lacks, so it gets the code of such a one."""

    def written(character: str) -> str:
        if " " <= character <= "~" or character in _KNOWN:
            return _LATEX.get(character, character)
        code = f"U+{ord(character):04X}"
        return rf"\ifdefined\Umathchar {character}\else {code}\fi{{}}" if character.isprintable() else code

    return "".join(map(written, cell))


def _text(cell: str | float | None) -> str:
    return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else " ".join(str(cell).splitlines())

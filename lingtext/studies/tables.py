"""A study's tables as rows, and as files of CSV and LaTeX."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from lingtext.core.storage import replacing
from lingtext.core.wording import readable
from lingtext.report.tables import latex_document, render
from lingtext.studies.distinctive import Column, Contrast

# One row of features.csv. A number is None where there are too few groups for it.
FeatureRow = TypedDict(
    "FeatureRow",
    {
        "feature": str,
        "class": str,
        "effect": float | None,
        "low": float | None,
        "high": float | None,
        "p": float | None,
        "mean": float | None,
        "mean_of_rest": float | None,
        "equal_length_effect": float | None,
        "equal_length_low": float | None,
        "equal_length_high": float | None,
        "equal_length_p": float | None,
    },
)


def feature_rows(columns: Sequence[Column], contrasts: Sequence[Contrast]) -> list[FeatureRow]:
    """Returns a row for each class and column, with each class's largest effects first."""
    rows = []
    for contrast in contrasts:
        numbers = np.vstack([*contrast.plain, *contrast.means, *contrast.at_equal_length]).T  # [columns, fields]
        for i in np.argsort(-np.abs(contrast.plain.effect), kind="stable").tolist():
            cells = [None if math.isnan(number) else number for number in numbers[i].tolist()]
            fields = [f"{columns[i].block}:{columns[i].name}", contrast.label, *cells]
            rows.append(cast(FeatureRow, dict(zip(FeatureRow.__annotations__, fields, strict=True))))
    return rows


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def write_table(stem: Path, kind: type, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes `stem.csv` with six digits, and `stem.tex` rounded for a reader."""

    def rounded(name: str, cell: float) -> str:
        return p_text(cell) if name.split("_")[-1] == "p" else readable(cell) if "mean" in name else f"{cell:z.3f}"

    header = list(kind.__annotations__)
    exact = [[f"{cell:z.6g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows]
    short = [[rounded(*item) if isinstance(item[1], float) else item[1] for item in row.items()] for row in rows]
    titles = [name.replace("equal_length", "eq.").replace("difference_", "diff. ").replace("_", " ") for name in header]
    for suffix, text in ((".csv", render(header, exact, "csv")), (".tex", latex_document(titles, short))):
        with replacing(stem.with_suffix(suffix)) as draft:
            draft.write_text(text, "utf-8")

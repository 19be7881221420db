"""Writes HTML pages. They are self-contained and have no script, and the templates escape all that they are given."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from lingtext.core.storage import replacing
from lingtext.evaluation.metrics import format_score
from lingtext.inference.explaining import Explanation
from lingtext.report.charts import HEIGHT, WIDTH


def write_page(path: Path, template: str, **values: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["score"] = format_score
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(environment.get_template(template).generate(width=WIDTH, height=HEIGHT, **values))


def write_explanations(path: Path, explanations: Iterable[Explanation], shown: int) -> None:
    write_page(path, "explanations.html", explanations=explanations, shown=shown)

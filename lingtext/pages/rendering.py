"""Fills the templates. They escape all that they are given, and the pages fetch nothing from elsewhere."""

import functools
import re
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from lingtext.core import wording
from lingtext.core.storage import replacing
from lingtext.evaluation.metrics import format_score
from lingtext.pages.charts import HEIGHT, WIDTH
from lingtext.pages.drawing import answer_of, drawn


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"score": format_score, "readable": wording.readable, "percent": wording.percent}
    environment.filters |= {"counted": wording.counted, "answer": answer_of, "drawn": drawn, "isolated": _isolated}
    environment.globals |= {"width": WIDTH, "height": HEIGHT}
    return environment


def _isolated(sentence: str) -> markupsafe.Markup:
    """Escapes a sentence, and keeps the direction of each quotation in it from reordering the rest."""
    return markupsafe.Markup(re.sub("“([^“”]*)”", r"“<bdi>\1</bdi>”", str(markupsafe.escape(sentence))))


def rendered(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_environment().get_template(template).generate(**values))

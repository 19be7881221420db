"""lingtext explain: why each text gets its label."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import ExplainFlags, listed
from lingtext.commands.terminal import printable, show
from lingtext.core.errors import UserError
from lingtext.core.names import some_of
from lingtext.core.progress import advance, progress
from lingtext.core.wording import percent
from lingtext.data.sources import Source
from lingtext.files.outputs import writing_output
from lingtext.files.path_names import FILE
from lingtext.files.rows import rows_of
from lingtext.inference.classifier import Classifier
from lingtext.inference.explanation import Explanation, as_line
from lingtext.pages.drawing import Stretch, answer_of, drawn
from lingtext.pages.rendering import write_page
from lingtext.text.cells import folded

log = logging.getLogger(__name__)

_NAMING = re.compile(rf"(?i:{FILE}|(.*[ _.-])?id)|.*[a-z]I[dD]")  # the columns that name a row unless --keep is given


def run(flags: ExplainFlags) -> None:
    shown = 8 if flags.top_k is None else flags.top_k
    if shown < 1:
        raise UserError("--top_k must be at least 1.")
    model = model_from(flags)
    source = input_for(model, flags, labelled=False).for_model_of(model.labels)
    target = output_for(source, flags.output, (".html", ".jsonl"), "explain")
    found = _explained(model, source, listed(flags.keep), flags.threshold)
    if target is None:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        for row, cells, explanation in found:
            text = _as_text(explanation, shown, colour) if explanation else "No label, since the text is null\n"
            show(f"{printable(_name_of(row, cells))}: {text}")
    elif target.suffix.lower() == ".html":
        with writing_output(target, "explain") as draft:
            named = ((_name_of(row, cells), explanation) for row, cells, explanation in found)
            write_page(draft, "explanations.html", rows=named, shown=shown)
    else:
        with writing_output(target, "explain") as draft, draft.open("w", encoding="utf-8") as file:
            for row, cells, explanation in found:
                line = {"row": row, **(as_line(explanation) if explanation else {"label": None})}
                kept = {f"input_{name}" if name in line else name: cell for name, cell in cells.items()}
                print(json.dumps(kept | line), file=file)


def _explained(
    model: Classifier, source: Source, keep: list[str], threshold: float | None
) -> Iterator[tuple[int, dict[str, Any], Explanation | None]]:
    """Yields each row's number from 1, the cells that name it, and its explanation, or None if its text is null."""
    number = nulls = 0
    with progress("Explaining", total=source.estimated_rows(), unit="text") as bar:
        for header, columns, table in source.blocks():
            places = {folded(name): place for place, name in enumerate(header)}
            if missing := [name for name in keep if folded(name) not in places]:
                raise UserError(f"{source.name} has no column {missing[0]!r} to keep. It has {some_of(header, 10)}.")
            kept = [places[folded(name)] for name in keep or filter(_NAMING.fullmatch, header)]
            explanations = model.explain_rows(rows_of([table.drop_null()]), None, threshold)
            for row, is_null in enumerate(table["text"].is_null().to_pylist()):
                number += 1
                yield (
                    number,
                    {header[i]: columns[i][row].as_py() for i in kept},
                    None if is_null else next(explanations),
                )
                advance(bar, 1)
            nulls += table["text"].null_count
    if nulls:
        log.warning("Rows with a null text, which got no label: %s.", f"{nulls:,}")


def _name_of(row: int, cells: Mapping[str, str | None]) -> str:
    return ", ".join(
        [f"Row {row:,}", *(cell if name == FILE else f"{name} {cell}" for name, cell in cells.items() if cell)]
    )


def _as_text(explanation: Explanation, shown: int, colour: bool) -> str:
    """Returns the answer, and for each of its labels the text with its strongest spans marked and the reasons."""

    def marked(stretch: Stretch) -> str:
        text = "\n  ".join(map(printable, re.split(r"\r?\n", stretch.text.replace("\t", " "))))
        text += f"[{stretch.amount}]" if stretch.amount else ""
        return (
            f"\x1b[{int(bool(stretch.amount))};{34 if stretch.strength > 0 else 33}m{text}\x1b[0m"
            if colour and stretch.strength
            else text
        )

    lines = [printable(answer_of(explanation.prediction, explanation))]
    for each in (explanation, *explanation.others):
        drawing = drawn(each, shown)
        if each.label and each.label != each.prediction.get("label"):
            lines.append(printable(f"For and against {each.label} ({percent(each.probability or 0)}):"))
        lines += [f"  {printable(each.remark)}"] * bool(each.remark)
        for name, stretches in drawing.parts:
            lines.append(f"  {printable(name)}{': ' * bool(name)}{''.join(map(marked, stretches))}")
        table = [drawing.baseline, *drawing.reasons, drawing.score]
        width = max(len(line.amount) for line in table)
        lines += [f"    {line.amount:>{width}}  {printable(line.meaning)}" for line in table]
    return "\n".join([*lines, ""])

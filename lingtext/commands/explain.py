"""lingtext explain: why each text gets its label."""

import itertools
import json
import logging
import os
import sys
from collections.abc import Iterator

from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import ExplainFlags
from lingtext.commands.terminal import printable
from lingtext.core.errors import UserError
from lingtext.core.progress import advance, progress
from lingtext.data.sources import Source
from lingtext.files.outputs import writing_output
from lingtext.files.path_names import FILE
from lingtext.files.rows import rows_of
from lingtext.inference.classifier import Classifier
from lingtext.inference.explaining import Explanation
from lingtext.report.html import write_explanations

log = logging.getLogger(__name__)


def run(flags: ExplainFlags) -> None:
    shown = 8 if flags.top_k is None else flags.top_k
    if shown < 1:
        raise UserError("--top_k must be at least 1.")
    model = model_from(flags)
    source = input_for(model, flags, labelled=False)
    target, found = output_for(source, flags.output, (".html", ".jsonl"), "explain"), _explained(model, source)
    if target is None:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        for origin, explanation in found:
            text = _as_text(explanation, shown, colour) if explanation else "(a null text)\n"
            print(*map(printable, origin.values()), text, sep=": ")
    elif target.suffix.lower() == ".html":
        with writing_output(target, "explain") as draft:
            write_explanations(draft, (explanation for _, explanation in found if explanation), shown)
    else:
        with writing_output(target, "explain") as draft, draft.open("w", encoding="utf-8") as file:
            for origin, explanation in found:
                print(json.dumps({**origin, **(explanation.to_dict() if explanation else {"label": None})}), file=file)


def _explained(model: Classifier, source: Source) -> Iterator[tuple[dict[str, str], Explanation | None]]:
    """Yields for each row the name of its document, if it is one, and its explanation, or None if its text is null."""
    is_documents, nulls = source.is_documents, 0
    with progress("Explaining", total=source.estimated_rows(), unit="text") as bar:
        for _, cells, table in source.blocks():
            explanations = model.explain_rows(rows_of([table.drop_null()]))
            for row, is_null in enumerate(table["text"].is_null().to_pylist()):
                yield {FILE: cells[0][row].as_py()} if is_documents else {}, None if is_null else next(explanations)
                advance(bar, 1)
            nulls += table["text"].null_count
    if nulls:
        log.warning("Rows with a null text, which got no label: %s.", f"{nulls:,}")


def _as_text(explanation: Explanation, shown: int, colour: bool) -> str:
    """Returns the label, the text with its most influential words marked, and the `shown` largest features."""
    largest = max((abs(amount) for _, amount in explanation.words), default=0)

    def word(text: str, amount: float) -> str:
        if not amount or abs(amount) < largest / 5:
            return printable(text)
        marked = f"{printable(text)}[{amount:+.2f}]"
        return f"\x1b[1;{34 if amount > 0 else 33}m{marked}\x1b[0m" if colour else marked

    rest = explanation.features[shown:]
    rows = [
        (amount, printable(f"{block}: {name!r} = {value:.3g}"))
        for block, name, value, amount in explanation.features[:shown]
    ]
    if rest:
        rows.append((sum(feature.contribution for feature in rest), f"{len(rest)} other features"))
    rows += [(explanation.baseline, "baseline (an input of zeros)"), (explanation.score, "score")]
    if explanation.label is None:
        title = f"{explanation.score:.4g}"
    else:
        title = f"{printable(explanation.label)} ({explanation.probability:.3f})"
    words = list(itertools.starmap(word, explanation.words))
    lines = [f"  {' '.join(words[start:end])}" for start, end in itertools.pairwise([0, *explanation.breaks, None])]
    return "\n".join([title, *lines, *(f"  {amount:+9.3f}  {name}" for amount, name in rows), ""])

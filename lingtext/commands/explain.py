"""lingtext explain: why each text gets its label."""

import json
import os
import sys

from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import ExplainFlags
from lingtext.commands.terminal import printable
from lingtext.core.errors import UserError
from lingtext.core.storage import replacing
from lingtext.inference.explaining import Explanation
from lingtext.report.html import write_explanations


def run(flags: ExplainFlags) -> None:
    shown = 8 if flags.top_k is None else flags.top_k
    if shown < 1:
        raise UserError("--top_k must be at least 1.")
    model = model_from(flags)
    source = input_for(model, flags, labelled=False)
    target, explanations = output_for(source, flags.output, (".html", ".jsonl")), model.explain_rows(source.rows())
    if target is None:
        for explanation in explanations:
            print(_as_text(explanation, shown, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
    elif target.suffix.lower() == ".html":
        write_explanations(target, explanations, shown)
    else:
        with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(explanation.to_dict()) + "\n" for explanation in explanations)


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
    words = " ".join(word(text, amount) for text, amount in explanation.words)
    return "\n".join([title, f"  {words}", *(f"  {amount:+9.3f}  {name}" for amount, name in rows), ""])

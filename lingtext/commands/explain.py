"""lingtext explain: why each text gets its label."""

import json
import os
import sys
from typing import Any

from lingtext.commands.flags import input_for, model_from, output_for
from lingtext.core.errors import UserError
from lingtext.core.storage import replacing
from lingtext.inference.explaining import Explanation
from lingtext.report.html import write_explanations


def run(output: str | None, top_k: int | None, **flags: Any) -> None:
    if top_k is not None and top_k < 1:
        raise UserError("--top_k must be at least 1.")
    model = model_from(flags)
    source = input_for(model, flags, labelled=False)
    target, found = output_for(source, output, (".html", ".jsonl")), model.explain_rows(source.rows())
    if target is None:
        for each in found:
            print(as_text(each, top_k or 8, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
    elif target.suffix.lower() == ".html":
        write_explanations(target, found, top_k or 8)
    else:
        with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(each.to_dict()) + "\n" for each in found)


def as_text(found: Explanation, shown: int, colour: bool) -> str:
    largest = max((abs(amount) for _, amount in found.words), default=0)

    def word(text: str, amount: float) -> str:
        if not amount or abs(amount) < largest / 5:
            return _printable(text)
        marked = f"{_printable(text)}[{amount:+.2f}]"
        return f"\x1b[1;{34 if amount > 0 else 33}m{marked}\x1b[0m" if colour else marked

    rest = found.features[shown:]
    rows = [
        (amount, _printable(f"{block}: {name!r} = {value:.3g}"))
        for block, name, value, amount in found.features[:shown]
    ]
    rows += [(sum(each.contribution for each in rest), f"{len(rest)} other features")] * bool(rest)
    rows += [(found.baseline, "baseline (an input of zeros)"), (found.score, "score")]
    title = f"{found.score:.4g}" if found.label is None else f"{_printable(found.label)} ({found.probability:.3f})"
    words = " ".join(word(*each) for each in found.words)
    return "\n".join([title, f"  {words}", *(f"  {amount:+9.3f}  {name}" for amount, name in rows), ""])


def _printable(text: str) -> str:
    """A text must not be able to send the terminal commands."""
    return "".join(c if c.isprintable() or c == "\u200d" else repr(c)[1:-1] for c in text)

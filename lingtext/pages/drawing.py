"""Lays out an explanation for a reader. The terminal and every page draw from this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingtext.core.wording import counted, percent, readable
from lingtext.evaluation.readout import Prediction
from lingtext.inference.explanation import Explanation, Span

# As shares of the strongest span: the least that is coloured, and the least that has its amount written beside it.
_FAINT, _STRONG = 0.05, 0.2
_MOST_MARKED = 30  # in a long text, only so many spans have their amounts written


class Stretch(NamedTuple):
    text: str
    strength: float = 0.0  # from -1 to 1
    amount: str = ""  # only if it is among the strongest


class Line(NamedTuple):
    meaning: str
    amount: str
    strength: float = 0.0


class Drawing(NamedTuple):
    parts: list[tuple[str, list[Stretch]]]  # by the name of a text column, or "" for the whole text
    reasons: list[Line]
    baseline: Line
    score: Line


def answer_of(prediction: Prediction, explanation: Explanation | None = None) -> str:
    """Returns what `predict` answered, with the probabilities of those labels that the explanation covers."""
    if (value := prediction.get("value")) is not None:
        return readable(value, digits=4)
    known = {each.label: each.probability for each in ([explanation, *explanation.others] if explanation else ())}
    labels = prediction.get("labels") or filter(None, [prediction.get("label")])
    return (
        ", ".join(f"{name} ({percent(known[name] or 0)})" if name in known else name for name in labels) or "No label"
    )


def drawn(explanation: Explanation, shown: int, longest: int = 0) -> Drawing:
    """Lays out the `shown` largest reasons, and the text, or about `longest` characters around its strongest span."""
    text, spans, reasons = explanation.text, explanation.spans, explanation.reasons
    # A logit is read to two decimals, and a value to about three digits of the largest that is shown.
    largest = max([abs(amount) for _, amount in reasons[:1]], default=0) or 1.0
    scale = largest if explanation.label is None or largest < 0.1 else 1
    lines = [Line(meaning, readable(amount, scale, True), amount / largest) for meaning, amount in reasons[:shown]]
    if rest := [amount for _, amount in reasons[shown:]]:
        lines.append(Line(counted(len(rest), "other reason"), readable(sum(rest), scale, True)))

    sizes = np.abs([0.0, *(span.contribution for span in spans)])
    strongest = float(sizes.max()) or 1.0
    # Where the words hardly matter beside a number or a category, they must not look as if they did.
    full = max(strongest, largest / 2)
    least = max(min(_STRONG * full, strongest), np.sort(sizes)[-_MOST_MARKED:][0])

    def stretches(start: int, end: int, own: Sequence[Span]) -> list[Stretch]:
        found = []
        for first, stop, amount in own:
            if start <= first < stop <= end and abs(amount) >= _FAINT * full:
                mark = readable(amount, scale, True) if abs(amount) >= least else ""
                found += [Stretch(text[start:first]), Stretch(text[first:stop], amount / full, mark)]
                start = stop
        return [each for each in (*found, Stretch(text[start:end])) if each.text]

    def excerpt(start: int, end: int) -> list[Stretch]:
        if not longest or end - start <= longest:
            return stretches(start, end, spans)
        inside = [span for span in spans if start <= span.start < end]
        middle = max(inside, key=lambda span: abs(span.contribution)).start if inside else start
        first = max(start, min(middle - longest // 2, end - longest))
        cut = stretches(first, first + longest, inside)
        return [*[Stretch("…")] * (first > start), *cut, *[Stretch("…")] * (first + longest < end)]

    parts = [(name, excerpt(*place)) for name, place in (explanation.parts or {"": (0, len(text))}).items()]

    def total(name: str, score: float) -> Line:
        has_odds = explanation.label is not None and explanation.has_typical
        chance = f" ({percent(np.exp(-np.logaddexp(0, -score)))})" if has_odds else ""
        return Line(
            f"the {'value' if explanation.label is None else 'score'} of {name}{chance}", readable(score, scale)
        )

    origin = "a typical training text" if explanation.has_typical else "a text without features"
    return Drawing(parts, lines, total(origin, explanation.baseline), total("this text", explanation.score))

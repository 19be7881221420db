"""What an explanation holds. `lingtext.inference.explaining` makes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from lingtext.evaluation.readout import Prediction


class Word(NamedTuple):
    """One token of an explained text.

    Attributes:
        word: The token.
        contribution: What it adds to the score.
    """

    word: str
    contribution: float


class Span(NamedTuple):
    """A word or a phrase of an explained text, as it was typed.

    Attributes:
        start: Its first character, counted in code points from 0.
        end: The character after its last, so that it is `text[start:end]`.
        contribution: What it adds to the score.
    """

    start: int
    end: int
    contribution: float


class Feature(NamedTuple):
    """One column of a block, for an explained text.

    Attributes:
        block: The block's name.
        name: The column's name, such as an n-gram. `(absent)` stands for all that a typical text has and this lacks.
        value: The column's value before scaling.
        contribution: What it adds to the score.
    """

    block: str
    name: str
    value: float
    contribution: float


class Reason(NamedTuple):
    """One or more features of an explained text, in plain words.

    Attributes:
        meaning: What is true of the text, such as: “lovely day” is positive in the NRC Hashtag lexicon.
        contribution: What that adds to the score.
    """

    meaning: str
    contribution: float


@dataclasses.dataclass
class Explanation:
    """Why a model gives a text its score.

    The reasons' contributions add up to `score - baseline`, and so do the features'. So do the spans' or the words',
    with `beyond_words`.

    Attributes:
        text: The text that is explained.
        label: The label that is explained. None in regression.
        probability: That label's probability. None in regression.
        score: The label's log-odds, `ln(probability / (1 - probability))`, or in regression the value.
        baseline: The score of a typical training text, whose features have their mean values.
        words: The tokens' contributions, in the order of the text.
        features: The features' contributions, largest in magnitude first.
        breaks: The positions in `words` where another text column starts, for a model that reads the columns apart.
        spans: The contributions of the text's words and phrases, in order.
        reasons: The contributions in plain words, largest in magnitude first.
        parts: For a model that reads the text columns apart, where each starts and ends in `text`, by its name.
        has_typical: False for a model that keeps no typical text, such as a fastText file. Its baseline is then the
            score of inputs of zero.
        prediction: What `predict` answers, as its `label`, `labels` or `value`.
        remark: Says so if that answer is not plain from the probability, as when a threshold refuses the label.
        others: In the multilabel task, the explanations of the further labels that `predict` gives.
    """

    text: str
    label: str | None
    probability: float | None
    score: float
    baseline: float
    words: list[Word]
    features: list[Feature]
    breaks: list[int] = dataclasses.field(default_factory=list)
    spans: list[Span] = dataclasses.field(default_factory=list)
    reasons: list[Reason] = dataclasses.field(default_factory=list)
    parts: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    has_typical: bool = True
    prediction: Prediction = dataclasses.field(default_factory=Prediction)
    remark: str = ""
    others: list[Explanation] = dataclasses.field(default_factory=list)

    @property
    def beyond_words(self) -> float:
        """The part of the score that belongs to no single word, such as the text's length or another column."""
        return self.score - self.baseline - sum(word.contribution for word in self.words)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields and `beyond_words` as plain dicts, lists and numbers, ready for JSON."""
        plain = {key: [part._asdict() for part in getattr(self, key)] for key in ("words", "features", "reasons")}
        plain["spans"] = [span._asdict() | {"text": self.text[span.start : span.end]} for span in self.spans]
        plain["others"] = [other.to_dict() for other in self.others]
        parts = {name: list(place) for name, place in self.parts.items()}
        return vars(self) | plain | {"parts": parts, "beyond_words": self.beyond_words}


def _features_of(explanation: Explanation) -> list[Feature]:
    if callable(features := vars(explanation)["features"]):
        vars(explanation)["features"] = features = features()
    return features


# A text has hundreds of features, which few callers read. So the field may be given a function that makes them.
setattr(Explanation, "features", property(_features_of, lambda own, value: vars(own).update(features=value)))  # noqa: B010


def parts_of(text: str, names: Sequence[str], cells: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Returns the `parts` of a text, or none unless it was joined from these cells of these columns."""
    if len(set(names)) != len(cells) or " ".join(filter(None, cells)) != text:
        return {}
    parts, start = {}, 0
    for name, cell in zip(names, cells, strict=True):
        parts[name] = start, start + len(cell)
        start = min(start + len(cell) + bool(cell), len(text))
    return parts


def as_line(explanation: Explanation) -> dict[str, Any]:
    """Returns an explanation as the command and the server write it, where `label` is only ever one that is given."""
    fields = explanation.to_dict()
    answer, label = fields.pop("prediction"), fields.pop("label")
    fields["others"] = list(map(as_line, explanation.others))
    return {"label": label if label in answer.get("labels", ()) else None, **answer, "explained_label": label, **fields}

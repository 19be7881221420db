"""Turns a model's probabilities into the answers that `predict` writes and the server sends."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.settings import Task

_DECIMALS = 6  # of a probability in a table


class Prediction(TypedDict, total=False):
    """The prediction in one JSON line. Its keys depend on the task."""

    label: str | None  # None below the threshold, and for a null text
    labels: list[str] | None  # likeliest first
    probabilities: dict[str, float]
    value: float | None


class Decision(NamedTuple):
    """The rule that turns calibrated probabilities into labels. `Readout` applies it."""

    # Added to the logits before labels are chosen, for each label or for all. Class weights and tuning for F1 set them.
    offsets: Sequence[float] = (0.0,)
    threshold: float | None = None  # the probability that a label needs. `train.precision` chooses it


@dataclasses.dataclass(frozen=True)
class Readout:
    """How a model's values are reported. The constructor raises a UserError for a bad `top_k` or `threshold`.

    The methods take `values`: float64 probabilities [rows, labels], or [rows, 1] in regression. A row of NaN stands
    for a null text, which gets no answer.
    """

    labels: Sequence[str]
    task: Task
    top_k: int | None = None  # how many labels to list with their probabilities; None lists all
    threshold: float | None = None  # the probability that a label needs
    offsets: Sequence[float] = (0.0,)  # as in a Decision. A threshold above 0 takes their place
    none: int | None = None  # the label for texts of no class, which its offset gives whatever the threshold

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top_k is {self.top_k}, but must be at least 1.")
        if not 0 <= (self.threshold or 0) <= 1:
            raise UserError(f"threshold is {self.threshold}, but must be from 0 to 1.")
        if self.task == Task.REGRESSION and (self.top_k or self.threshold is not None):
            raise UserError("top_k and threshold are for labels, and this model gives values.")

    @property
    def columns(self) -> list[str]:
        """The names of the columns of `table`."""
        return self.table(np.zeros((0, len(self.labels) or 1))).column_names

    def given(self, values: np.ndarray) -> np.ndarray:
        """Returns which labels each row gets, bool [rows, labels]."""
        if self.task == Task.MULTILABEL:
            return values > self.cutoffs if self.threshold is None else values >= self.threshold
        labels = np.arange(values.shape[1])
        needed = np.where(labels == self.none, 0, self.threshold or 0)
        return (labels == self.first_choices(values)[:, None]) & (values >= needed)

    def first_choices(self, values: np.ndarray) -> np.ndarray:
        """Returns the position of the label that each row would get first, whatever the threshold, [rows]."""
        return self._ranked(values, 1)[:, 0]

    def lines(self, values: np.ndarray) -> list[Prediction]:
        """Returns each row's prediction, as `predict` writes it on a line."""
        if self.task == Task.REGRESSION:
            return [{"value": value} for value in pa.array(values[:, 0], from_pandas=True).to_pylist()]
        # The labels that a row gets are ranked first, so their number says which they are.
        counts, is_null = self.given(values).sum(axis=1).tolist(), np.isnan(values[:, 0]).tolist()
        order = self._ranked(values, max(self.top_k or 1, max(counts, default=0)))
        # The lists are flat, since a list for each row would have the garbage collector take most of the time.
        names, starts = list(map(self.labels.__getitem__, order.ravel().tolist())), range(0, order.size, order.shape[1])
        if not self.top_k:
            cells = iter(values.ravel().tolist())
            probabilities = [dict(zip(self.labels, cells, strict=False)) for _ in starts]
        elif order.shape[1] == 1:
            listed = np.take_along_axis(values, order, axis=1).ravel().tolist()
            probabilities = [{name: p} for name, p in zip(names, listed, strict=True)]
        else:
            listed = np.take_along_axis(values, order, axis=1).ravel().tolist()
            sizes = np.maximum(counts, min(self.top_k, order.shape[1])).tolist()
            spans = (slice(at, at + size) for at, size in zip(starts, sizes, strict=True))
            probabilities = [dict(zip(names[span], listed[span], strict=True)) for span in spans]
        rows = zip(starts, counts, is_null, probabilities, strict=True)
        if self.task == Task.MULTILABEL:
            return [
                {"labels": None if null else names[at : at + count], "probabilities": {} if null else row}
                for at, count, null, row in rows
            ]
        return [
            {"label": names[at] if count else None, "probabilities": {} if null else row}
            for at, count, null, row in rows
        ]

    def json_lines(self, values: np.ndarray) -> list[str]:
        """Returns `lines` as JSON, without line ends."""
        if self.top_k or self.threshold or self.task != Task.CLASSIFICATION or np.isnan(values).any():
            return list(map(json.dumps, self.lines(values)))
        # The same lines from a template, since `json.dumps` would take most of a fast model's time.
        quoted = list(map(json.dumps, self.labels))
        pairs = ", ".join(f"{label.replace('%', '%%')}: %r" for label in quoted)
        template, given = f'{{"label": %s, "probabilities": {{{pairs}}}}}', self.first_choices(values).tolist()
        return list(map(template.__mod__, zip(map(quoted.__getitem__, given), *values.T.tolist(), strict=True)))

    def table(self, values: np.ndarray) -> pa.Table:
        """Returns the columns that `predict` adds to a table. They are all null for a null text."""
        is_null, names = np.isnan(values[:, 0]), pa.array(self.labels, pa.string())
        if self.task == Task.REGRESSION:
            return pa.table({"predicted_value": pa.array(values[:, 0], mask=is_null)})
        counts = self.given(values).sum(axis=1)
        ranked = self._ranked(values, max(self.top_k or 1, counts.max(initial=0)))

        def label(rank: int, is_blank: np.ndarray) -> pa.Array:
            return names.take(pa.array(ranked[:, rank], mask=is_blank))

        def probability(rank: int) -> pa.Array:
            return pa.array(values[np.arange(len(values)), ranked[:, rank]].round(_DECIMALS), mask=is_null)

        if self.task == Task.MULTILABEL:
            given = names.take(ranked[np.arange(ranked.shape[1]) < counts[:, None]])
            offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
            columns = {"predicted_labels": pa.ListArray.from_arrays(offsets, given, mask=pa.array(is_null))}
        else:
            columns = {"predicted_label": label(0, counts == 0), "probability": probability(0)}
        for rank in range(min(self.top_k or 0, len(names))):
            columns |= {f"label_{rank + 1}": label(rank, is_null), f"probability_{rank + 1}": probability(rank)}
        return pa.table(columns)

    @property
    def cutoffs(self) -> np.ndarray:
        """The probability at which each label's margin is 0, in the multilabel task."""
        return 1 / (1 + np.exp(self.offsets))

    def _ranked(self, values: np.ndarray, count: int) -> np.ndarray:
        """Returns each row's first `count` labels, [rows, count]: those that it is given, and then the likeliest."""
        if any(self.offsets) and self.task == Task.MULTILABEL:
            values = values + 2 * self.given(values)
        elif any(self.offsets):
            favoured = (values * np.exp(self.offsets)).argmax(axis=1)[:, None]
            counts = (favoured == self.none) | (not self.threshold)
            values = values + 2 * ((np.arange(values.shape[1]) == favoured) & counts)
        return values.argmax(axis=1)[:, None] if count == 1 else np.argsort(-values, kind="stable")[:, :count]

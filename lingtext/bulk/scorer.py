"""Scores a block of rows: withholds a label from a row that has no text, and chooses the rows and columns to write."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.core.names import some_of
from lingtext.core.settings import Settings, Task
from lingtext.data.sources import Part, Source
from lingtext.evaluation.readout import Readout
from lingtext.files.columns import Rows, extended, filtered, records, renamed_on_clash, with_columns
from lingtext.files.path_names import FILE
from lingtext.files.table import Parse, RowStream, as_cell, has_columns, positions

_MOST_FAULTS = 100  # that are described, for one file or for one job
_REASONS = ["kept_label", "kept_probability"]


@dataclasses.dataclass
class Tally:
    """What became of the rows of some files.

    Attributes:
        rows: How many rows were read.
        written: How many of them were written, which is all unless `keep_label` was given.
        null_texts: How many had a null text, and so got no label.
        empty_texts: How many had the empty string as their text. These do get a label.
        bad_rows: How many rows could not be read and were left out, or could not be scored and got no label.
        faults: A message for each of the first 100 bad rows, which names its file and its place.
        bad_files: A message for each file that could not be read, and so has no output.
        other_files: The tables in an output folder that came from none of the input files, and may repeat their rows.
    """

    rows: int = 0
    written: int = 0
    null_texts: int = 0
    empty_texts: int = 0
    bad_rows: int = 0
    faults: list[str] = dataclasses.field(default_factory=list)
    bad_files: list[str] = dataclasses.field(default_factory=list)
    other_files: list[str] = dataclasses.field(default_factory=list)

    def __iadd__(self, other: "Tally") -> "Tally":
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        del self.faults[_MOST_FAULTS:]
        return self


class Model(Protocol):
    """What scoring needs of a `lingtext.Classifier`, whose `predict_files` is built on this package."""

    labels: list[str]
    threshold: float | None

    @property
    def settings(self) -> Settings: ...

    def fingerprint(self) -> str: ...

    def for_sharing(self) -> "Model": ...

    def shard_outputs(self, shard: Sequence[pa.Array]) -> np.ndarray: ...

    def probabilities(self, outputs: np.ndarray) -> np.ndarray: ...


class ScoredRows(NamedTuple):
    rows: Rows  # the rows and columns that are to be written
    values: np.ndarray  # for those rows, as a Readout takes them
    tally: Tally


@dataclasses.dataclass(frozen=True)
class RowScorer:
    """Scores the blocks of a source whose extra columns are the model's `data_columns`."""

    model: Model
    readout: Readout
    longest: int  # the most characters that a cell may have
    keep: Sequence[str] | None = None  # the input columns to copy; None means all
    keep_labels: Sequence[str] = ()  # if any are given, only their rows are kept. An item may list several

    def __post_init__(self) -> None:
        listed = {label for item in self.keep_labels for label in _labels_in(item, self.model.labels)}
        object.__setattr__(self, "keep_labels", [label for label in self.model.labels if label in listed])

    @property
    def keeps_by_probability(self) -> bool:
        """Whether a row is kept if one of `keep_labels` reaches the threshold, whichever label the row gets.

        That is not so for the model's own threshold, which was chosen for the precision of its first choices.
        """
        is_asked = bool(self.readout.threshold) and bool(self.readout.threshold != self.model.threshold)
        return bool(self.keep_labels) and is_asked and self.readout.task == Task.CLASSIFICATION

    @property
    def keeps_second_choices(self) -> bool:
        """Whether the threshold is so low that a kept row may have a likelier label."""
        return self.keeps_by_probability and float(self.readout.threshold or 0) < 0.5

    @property
    def added_columns(self) -> list[str]:
        """The names of the columns of `table`."""
        return [*self.readout.columns, *_REASONS * self.keeps_second_choices]

    def with_default_columns(self, source: Source, is_lines: bool) -> "RowScorer":
        """Returns the scorer with the usual columns to copy, unless it names some. `is_lines` is for `lines`."""
        if self.keep is not None:
            return self
        keep = [FILE] if source.is_documents else () if is_lines and not self.keep_labels else None
        return dataclasses.replace(self, keep=keep)

    @property
    def is_by_position(self) -> bool:
        """Whether no input column is copied, so that only its position ties an answer to its row."""
        return self.keep is not None and not self.keep and not self.keep_labels

    def open(self, source: Source, part: Part) -> RowStream:
        """Opens a part of a source, and checks that it has the columns to copy."""
        stream = source.open(part)
        if self.keep and not has_columns(stream.header, self.keep):
            if part.path and part.path.is_file():  # JSON is searched further for the keys that are asked for
                dataclasses.replace(source, columns=self.keep).open(part)
            else:
                positions(stream.name, stream.header, self.keep)
        return stream

    def __call__(self, parse: Parse) -> ScoredRows:
        """Scores a block. A row that the model refuses gets no label, and counts as a fault.

        So does a row that could not be read. It has no cells to copy, so it is written only to hold its position.
        """
        block = parse()
        text, _, *extras = block.wanted
        refused: dict[int, UserError] = {}
        values = np.concatenate(list(self._values([text.fill_null(""), *extras], 0, len(text), refused)))
        values[text.is_null().to_numpy(zero_copy_only=False)] = np.nan

        is_kept: np.ndarray = np.ones(len(text), bool)
        if self.keep_labels:
            counts = self.readout.given(values) | (self.keeps_by_probability and values >= self.readout.threshold)
            is_kept &= counts[:, list(map(self.model.labels.index, self.keep_labels))].any(axis=1)
        is_kept[list(block.faults)] = self.is_by_position
        faults = {row: f"{block.place(row)}: {error}" for row, error in refused.items()} | dict(block.faults)
        unread, empty = len(block.faults), pc.equal(text, "").true_count
        tally = Tally(len(text) - unread, int(is_kept.sum()), text.null_count - unread, empty, len(faults))
        tally.faults = [faults[row] for row in sorted(faults)]
        return ScoredRows(filtered(with_columns(block.rows, self.keep), is_kept), values[is_kept], tally)

    def table(self, values: np.ndarray) -> pa.Table:
        """Returns the columns that `predict` adds to a table."""
        table = self.readout.table(values)
        return extended(table, self._reasons(values)) if self.keeps_second_choices else table

    def lines(self, scored: ScoredRows) -> str:
        """Returns the JSON lines that `predict` prints: any kept cells, and then a `Prediction`."""
        if self.is_by_position:
            return "\n".join([*self.readout.json_lines(scored.values), ""])
        answers: Iterable[Mapping[str, object]] = self.readout.lines(scored.values)
        if self.keeps_second_choices:
            answers = ({**one, **why} for one, why in zip(answers, records(self._reasons(scored.values)), strict=True))
        is_bare = self.keep is not None and not self.keep
        pairs = zip([{}] * len(scored.values) if is_bare else records(scored.rows), answers, strict=True)
        rows = (
            dict(zip(renamed_on_clash(list(kept), ours), kept.values(), strict=True), **ours) for kept, ours in pairs
        )
        return "".join(json.dumps(row, default=as_cell) + "\n" for row in rows)

    def _reasons(self, values: np.ndarray) -> pa.Table:
        """Returns the likeliest of `keep_labels` in each row, with its probability."""
        wanted = values[:, list(map(self.model.labels.index, self.keep_labels))]
        labels = pa.array(self.keep_labels).take(wanted.argmax(axis=1))
        return pa.table([labels, wanted.max(axis=1).round(6)], _REASONS)

    def _values(
        self, columns: Sequence[pa.Array], start: int, stop: int, refused: dict[int, UserError]
    ) -> Iterator[np.ndarray]:
        """Yields the values of the rows from `start` to `stop`. On a refusal it halves them, to find the bad ones."""
        try:
            yield self._values_of([column[start:stop] for column in columns])
        except UserError as error:
            if stop - start > 1:
                yield from self._values(columns, start, middle := (start + stop) // 2, refused)
                yield from self._values(columns, middle, stop, refused)
                return
            self._values_of([pa.array([""])] * len(columns))  # this raises if the fault is the model's, not the row's
            refused[start] = error
            yield np.full((1, len(self.model.labels) or 1), np.nan)

    def _values_of(self, columns: Sequence[pa.Array]) -> np.ndarray:
        text, *extras = columns
        if not len(text):
            return np.zeros((0, len(self.model.labels) or 1))
        for column in columns:
            if pc.max(pc.binary_length(column)).as_py() > self.longest:  # bytes are quicker to count
                check_length("a text", pc.max(pc.utf8_length(column)).as_py(), self.longest)
        outputs = self.model.shard_outputs([text, pa.repeat("", len(text)), *extras]).astype(np.float64)
        return self.model.probabilities(outputs) if self.model.labels else outputs


def _labels_in(item: str, labels: Sequence[str]) -> list[str]:
    """Splits a list of labels at its commas. A label may hold commas itself, so the longest that fits is taken."""
    parts = item.split(",")
    readings: dict[int, list[str]] = {len(parts): []}  # of the parts from each position to the end
    for start in reversed(range(len(parts))):
        for stop in sorted(readings):
            if (label := ",".join(parts[start:stop]).strip()) in labels:
                readings[start] = [label, *readings[stop]]
    if 0 not in readings:
        raise UserError(f"keep_label is {item!r}, but this model's labels are {some_of(labels, 30) or 'none'}.")
    return readings[0]

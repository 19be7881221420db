"""Scores a block of rows: joins its text columns, withholds a label from a row that has no text, and filters."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.files.table import joined
from lingtext.inference.model import Model
from lingtext.inference.readout import Readout
from lingtext.serving.bulk_reader import RowBlock

_MOST_FAULTS = 100  # that are described, for one file or for one job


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
    """

    rows: int = 0
    written: int = 0
    null_texts: int = 0
    empty_texts: int = 0
    bad_rows: int = 0
    faults: list[str] = dataclasses.field(default_factory=list)
    bad_files: list[str] = dataclasses.field(default_factory=list)

    def __iadd__(self, other: "Tally") -> "Tally":
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        del self.faults[_MOST_FAULTS:]
        return self


class ScoredRows(NamedTuple):
    rows: pa.Table | pa.Array  # as a RowBlock has them, less any that `keep_label` rules out
    values: np.ndarray  # for those rows, as a Readout takes them
    tally: Tally


@dataclasses.dataclass(frozen=True)
class RowScorer:
    """Scores blocks whose `wanted` columns are the text columns and then the model's `data_columns`."""

    model: Model
    readout: Readout
    longest: int  # the most characters that a cell may have
    keep_labels: Sequence[str] = ()  # if any are given, only the rows that get one of them are kept

    def __post_init__(self) -> None:
        if unknown := [label for label in self.keep_labels if label not in self.model.labels]:
            known = ", ".join(self.model.labels[:30]) or "none"
            raise UserError(f"keep_label is {unknown[0]!r}, but this model's labels are {known}.")

    def __call__(self, name: str, block: RowBlock) -> ScoredRows:
        """Scores a block of the file `name`. A row that the model refuses gets no label, and counts as a fault."""
        extras_start = len(block.wanted) - len(self.model.data_columns)
        text = functools.reduce(joined, block.wanted[:extras_start])
        columns = [column.fill_null("") for column in (text, *block.wanted[extras_start:])]
        refused: dict[int, UserError] = {}
        values = np.concatenate(list(self._values(columns, 0, len(text), refused)))
        values[text.is_null().to_numpy(zero_copy_only=False)] = np.nan

        rows = block.rows
        if self.keep_labels:
            is_kept = self.readout.given(values)[:, list(map(self.model.labels.index, self.keep_labels))].any(axis=1)
            rows, values = rows.filter(is_kept), values[is_kept]
        faults = [*block.faults, *(f"{name}, {block.place(row)}: {error}" for row, error in refused.items())]
        empty = pc.equal(text, "").true_count
        return ScoredRows(rows, values, Tally(len(text), len(values), text.null_count, empty, len(faults), faults))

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

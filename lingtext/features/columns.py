"""The user's own features, from other columns of the data."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lingtext.core.errors import UserError, notice
from lingtext.core.once import built_once
from lingtext.core.wording import quoted
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding
from lingtext.text.cells import parse_number
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Tools
from lingtext.text.normalising import caseless

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")


@dataclasses.dataclass
class _FromColumns(Extractor):
    names: tuple[str, ...] = ()  # the data's columns to read

    def check(self) -> None:
        if not self.names:
            raise UserError("names must list the columns to read.")

    def data_columns(self) -> Sequence[str]:
        return self.names


@EXTRACTORS.register("numbers.v1")
@dataclasses.dataclass
class Numbers(_FromColumns):
    """Numeric columns. A missing number becomes the training mean, and sets a 0/1 column that flags it."""

    kind = "dense"

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        sums, counts = np.zeros((2, len(self.names)))
        rows = 0
        for corpus in shards:
            rows += len(corpus)
            values = self._read(corpus)
            sums += np.nansum(values, axis=0)
            counts += (~np.isnan(values)).sum(axis=0)
        for name, count in zip(self.names, counts, strict=True):
            if count < rows:
                notice(f"The column {name!r} lacks {rows - count:.0f} numbers in train. They get its mean, and a flag.")
        self.state = {"means": sums / counts.clip(1), "columns": [*self.names, *(f"{n} missing" for n in self.names)]}

    def transform(self, corpus: Corpus) -> np.ndarray:
        values = self._read(corpus)
        return np.hstack([np.where(np.isnan(values), self.state["means"], values), np.isnan(values)], dtype=np.float32)

    def describe(self, finding: Finding) -> str:
        if finding.column < len(self.names):
            return super().describe(finding)
        is_missing = finding.value > np.nan_to_num(finding.usual)
        return f"{self.names[finding.column - len(self.names)]} is {'missing' if is_missing else 'given'}"

    def _read(self, corpus: Corpus) -> np.ndarray:
        """Returns [texts, names], with NaN for missing numbers."""
        parts = []
        for name in self.names:
            cells = corpus.columns[name].dictionary_encode()
            parts.append(np.array([_number(name, cell) for cell in cells.dictionary.to_pylist()])[cells.indices])
        return np.column_stack(parts)


def _number(column: str, cell: str) -> float:
    if cell.strip().lower() in _MISSING:
        return math.nan
    return parse_number(cell, f"the column {column!r}", "cell")


@EXTRACTORS.register("categories.v1")
@dataclasses.dataclass
class Categories(_FromColumns):
    """Categorical columns, with an indicator for each value in the training rows."""

    kind = "sparse"
    explains_zeros = True
    min_count: int = 1  # rarer values get no column

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self.state["columns"] = sorted(self._frequent_values(shards))
        if not self.columns:
            raise UserError(f"no value occurs min_count={self.min_count} times.")

    def extend(self, shards: Iterable[Corpus]) -> None:
        self.state["columns"] = sorted({*self.columns, *self._frequent_values(shards)})
        vars(self).pop("_positions", None)

    def transform(self, corpus: Corpus) -> scipy.sparse.csr_array:
        found = np.array([self._positions.get(value, -1) for value in self._values(corpus)], np.int32)
        rows = np.tile(np.arange(len(corpus)), len(self.names))[found >= 0]
        return scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows, found[found >= 0])), (len(corpus), self.width)
        )

    def describe(self, finding: Finding) -> str:
        name = max((name for name in self.names if finding.name.startswith(f"{name}=")), key=len)
        value = finding.name.removeprefix(f"{name}=")
        if finding.value == 0 or finding.value < finding.usual:
            return f"{name} is not {quoted(value) if value else 'blank'}"
        return f"{name} is {quoted(value) if value else 'blank'}"

    def _frequent_values(self, shards: Iterable[Corpus]) -> list[str]:
        counts = collections.Counter(value for corpus in shards for value in self._values(corpus))
        return [value for value, count in counts.items() if count >= self.min_count]

    def _values(self, corpus: Corpus) -> list[str]:
        values = []
        for name in self.names:
            cells = caseless(corpus.columns[name]) if corpus.is_normalised else corpus.columns[name]
            values += [f"{name}={cell.strip().casefold()}" for cell in cells.to_pylist()]
        return values

    @built_once
    def _positions(self) -> dict[str, int]:
        return {value: i for i, value in enumerate(self.columns)}


@EXTRACTORS.register("libsvm.v1")
@dataclasses.dataclass
class Libsvm(Extractor):
    """A column whose cells are lines of a LIBSVM file. Labels, and indices above the highest in train, are ignored."""

    kind = "sparse"
    name: str = "libsvm"  # the data's column to read
    max_index: int = 100_000_000  # a head has weights for every index up to the highest, whether it occurs or not

    def data_columns(self) -> Sequence[str]:
        return [self.name]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        ranges = [(block.indices.min(), block.indices.max()) for block in map(self._read, shards) if block.nnz]
        if not ranges:
            raise UserError(f"the column {self.name!r} has no index:value pair in train.")
        if np.max(ranges) > self.max_index:
            raise UserError(
                f"the column {self.name!r} has the index {np.max(ranges):,}, and the most is {self.max_index:,}. "
                "Number its features from 1, or raise this block's max_index."
            )
        # Indices start from 1, unless the file has a 0.
        self.state = {"first": min(1, int(np.min(ranges))), "end": int(np.max(ranges)) + 1}

    def transform(self, corpus: Corpus) -> scipy.sparse.csr_array:
        block = self._read(corpus)
        block.resize(len(corpus), self.state["end"])
        return block[:, self.state["first"] :]

    @property
    def width(self) -> int:
        return self.state["end"] - self.state["first"]

    @property
    def columns(self) -> list[str]:
        return [f"{self.name} {index}" for index in range(self.state["first"], self.state["end"])]

    def _read(self, corpus: Corpus) -> scipy.sparse.csr_array:
        # A cell may have a label and a query id before its pairs, and a comment after them.
        cells = pc.replace_substring_regex(corpus.columns[self.name], r"(?s)#.*", "")
        cells = pc.replace_substring_regex(cells, r"^\s*([^\s:]+(\s+|$))?(qid\S*)?", "", max_replacements=1)
        fields = pc.utf8_split_whitespace(cells)
        is_pair = pc.not_equal(fields.flatten(), "")
        pairs = pc.split_pattern(fields.flatten().filter(is_pair), ":", max_splits=1)
        rows = pc.list_parent_indices(fields).filter(is_pair).to_numpy()
        try:
            indices, values = (pc.list_element(pairs, side) for side in (0, 1))
            indices, values = indices.cast(pa.int32()).to_numpy(), values.cast(pa.float32()).to_numpy()
        except pa.ArrowInvalid as error:
            raise UserError(f"the column {self.name!r} is not in LIBSVM's format, index:value. {error}") from None
        if (indices < 0).any() or ((np.diff(indices) <= 0) & (np.diff(rows) == 0)).any():
            raise UserError(f"the column {self.name!r} is not in LIBSVM's format: each row's indices must rise from 0.")
        offsets = rows.searchsorted(np.arange(len(corpus) + 1)).astype(np.int32)
        return scipy.sparse.csr_array(
            (values.copy(), indices.copy(), offsets), (len(corpus), int(indices.max(initial=0)) + 1)
        )

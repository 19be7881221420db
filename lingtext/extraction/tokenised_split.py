"""Reads and tokenises one split of a store that is being built."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.overrides import changed
from lingtext.core.progress import rows_progress
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State, save_state
from lingtext.data.leaks import HELD_OUT_BYTES, TRAIN_BYTES, Sample
from lingtext.data.splits import KeyedTables, sources
from lingtext.evaluation.labels import Labels
from lingtext.extraction.shards import Shards
from lingtext.features.pipeline import Pipeline
from lingtext.files.rows import as_one_array
from lingtext.kernels.hashing import combine, hash_runs
from lingtext.text import chunks
from lingtext.text.cells import parse_number
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.identity import RowKeys


class _Shard(NamedTuple):
    first: int  # the position of its first row in the split
    table: pa.Table  # the rows as they were read
    cells: list[pa.Array]  # the texts to tokenise, and then their other columns
    labels: np.ndarray  # of those texts
    offsets: np.ndarray | None = None  # with data.chunk, where each row starts among them


class TokenisedSplit:
    """One split, which the constructor reads and tokenises into shards.

    With data.chunk, the shards hold the pieces of the rows' texts.

    Attributes:
        keys: Those of the whole rows.
        offsets: With data.chunk, int64 [rows + 1] of where each row's pieces start, and otherwise None.
    """

    def __init__(
        self, settings: Settings, name: str, tables: Iterable[pa.Table], pipeline: Pipeline, folder: Path, scratch: Path
    ) -> None:
        copies = tables.copies if isinstance(tables, KeyedTables) else None
        named = sources(settings)
        self._name = name
        self._source_name = "pretrain.data" if name == "pretrain" else named.get(name, named["train"]).name
        # The rows to pretrain on have labels of their own.
        unnamed = {"data.label_names": ()} if name == "pretrain" else {}
        self.labels = Labels(changed(settings, unnamed), self._source_name)
        self.weights: list[np.ndarray] = []  # for each shard, if the split has a weight column
        self._raw_hashes: list[np.ndarray] = []  # for each shard of a held-out split, of the texts as written
        self.sample = Sample(TRAIN_BYTES if name == "train" else HELD_OUT_BYTES)
        self._encoded: list[np.ndarray] = []  # for each shard, its provisional label ids
        self._sizes: list[int] = []  # the number of texts in each shard
        counts: list[np.ndarray] = []  # for each shard, the number of pieces of each row

        def scan() -> Iterator[_Shard]:
            """This runs in one thread, since it numbers the labels."""
            first = 0
            for number, table in enumerate(rows_progress(f"Tokenising {name}", tables)):
                text, labels, *cells = map(as_one_array, table.columns[:width])
                self.sample.add(text)
                if "weight" in table.column_names:
                    self.weights.append(self._parse_weights(table["weight"].combine_chunks()))
                if name == "predict":  # it has no labels, so every row gets a placeholder
                    labels = pa.repeat("0" if settings.task == Task.REGRESSION else "?", len(text))
                self._encoded.append(self.labels.encode(labels))
                shard = _Shard(first, table, [text, *cells], self._encoded[-1])
                if settings.data.chunk:
                    pieces = chunks.cut(text, settings.data.chunk, pipeline.tokenizer.normalises)
                    of_pieces = [pieces.texts, *(column.take(pieces.documents) for column in cells)]
                    shard = _Shard(first, table, of_pieces, shard.labels[pieces.documents], pieces.offsets)
                    counts.append(np.diff(pieces.offsets))
                if name not in ("train", "pretrain"):
                    self._raw_hashes.append(hash_strings(text))
                    save_state(folder / "cells" / name / f"{number:06}", {"cells": shard.cells})
                self._sizes.append(len(shard.labels))
                first += len(table)
                yield shard

        def tokenise(shard: _Shard) -> tuple[Corpus, State]:
            text, *cells = shard.cells
            corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
            whole = corpus if shard.offsets is None else corpus.with_(offsets=corpus.offsets[shard.offsets])
            known = None if copies is None else copies[shard.first :][: len(shard.table)]
            keys = keys_of(shard.table, whole, pipeline.data_columns, known)
            return corpus.with_(labels=shard.labels), keys._asdict()

        width = 2 + len(pipeline.data_columns)
        self.shards = Shards(scratch / "splits" / name, scan(), tokenise)
        self.keys = RowKeys.joined(RowKeys(**notes) for notes in self.shards.notes())
        self.offsets = np.concatenate([[0], *counts]).cumsum() if counts else None

    def by_piece(self, values: np.ndarray) -> np.ndarray:
        """Repeats each row's values for each of its pieces."""
        return values if self.offsets is None else values[chunks.documents_of(self.offsets)]

    def keys_of_pieces(self) -> RowKeys:
        """Returns the `twins` and `groups` that inner folds go by. A document without a group is one by itself."""
        if self.offsets is None:
            return self.keys
        rows, groups = self.keys.twins, self.keys.groups
        places = np.arange(self.offsets[-1]) - self.by_piece(self.offsets[:-1])
        groups = rows if groups is None else np.where(groups == 0, rows, groups)
        return self.keys._replace(
            twins=combine(self.by_piece(rows), places.astype(np.uint64)), groups=self.by_piece(groups)
        )

    def label_ids(self, label_names: Sequence[str]) -> np.ndarray:
        """Returns the labels of all the rows, as positions in `label_names`."""
        return np.concatenate([self.labels.renumber(encoded, label_names) for encoded in self._encoded])

    def labels_of_texts(self, label_names: Sequence[str]) -> np.ndarray:
        """Returns the `label_ids` of the texts of the shards, which are pieces under data.chunk."""
        return self.by_piece(self.label_ids(label_names))

    def probabilities(self, label_names: Sequence[str], classes: Sequence[str]) -> np.ndarray | None:
        """Returns float32 [texts of the shards, classes] if any row's label was given as probabilities."""
        if not self.labels.has_probabilities:
            return None
        return self.by_piece(self.labels.probabilities(self.label_ids(label_names), classes))

    def labelled(self, label_names: Sequence[str], turns: Callable[[], np.ndarray]) -> Iterable[Corpus]:
        """Returns the shards, with their labels as positions in `label_names`. `turns` deals the training rows."""
        starts = np.cumsum([0, *self._sizes])

        def renumber(number: int, corpus: Corpus) -> Corpus:
            assert corpus.labels is not None
            corpus = corpus.with_(labels=self.labels.renumber(corpus.labels, label_names))
            own = slice(starts[number], starts[number + 1])
            return corpus.with_(is_training=True, turns=lambda: turns()[own]) if self._name == "train" else corpus

        return self.shards.mapped(renumber)

    def text_digest(self) -> str:
        """Returns a fingerprint of a held-out split's texts and their order, which no tokenizer affects."""
        hashes = np.concatenate(self._raw_hashes)
        return f"{hash_runs(hashes, np.array([0, len(hashes)]))[0]:016x}"

    def _parse_weights(self, cells: pa.Array) -> np.ndarray:
        weights = np.array([parse_number(cell, self._source_name, "weight") for cell in cells.to_pylist()])
        if weights.min() < 0:
            raise UserError(f"{self._source_name}: the weight {weights.min():g} is below 0.")
        return weights


def keys_of(table: pa.Table, corpus: Corpus, columns: Sequence[str], copies: np.ndarray | None = None) -> RowKeys:
    text, _, *cells = map(as_one_array, table.columns)
    group = table["group"].combine_chunks() if "group" in table.column_names else None
    return RowKeys.of(text, corpus.text_hashes, dict(zip(columns, cells, strict=False)), group, copies)

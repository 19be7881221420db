"""A trained model, opened from its work folder or from an export."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import LimitsSettings, Task
from lingtext.core.storage import read_json
from lingtext.evaluation.labels import Labels
from lingtext.evaluation.metrics import score_with_intervals
from lingtext.features.encoders import DTYPES, Pretrained, block_in
from lingtext.features.extractor import check_among
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.files.rows import Row, in_shards
from lingtext.files.table import as_cell
from lingtext.heads import heads_of
from lingtext.inference.backend import Backend
from lingtext.inference.explaining import Explanation, Trace, explanations
from lingtext.inference.forward import Wiring
from lingtext.inference.saved import open_head
from lingtext.inference.shortcut import Shortcut
from lingtext.inference.workdir import Workdir
from lingtext.text.corpus import Corpus

# For a model that reads other columns besides the text: each one's cells, by name.
Columns = Mapping[str, Sequence[Any]] | None

_ROWS_TO_EXPLAIN_AT_A_TIME = 200


class Model:
    """One head of a work folder or an export. Users get it as its subclass `lingtext.Classifier`."""

    def __init__(
        self,
        path: str | Path,
        step: int | None = None,
        head: str | None = None,
        plugins: Sequence[str] = (),
        encoder_dtype: str = "",
        *,
        backend: Backend,
    ) -> None:
        if encoder_dtype:
            check_among("encoder_dtype", [encoder_dtype], DTYPES)
        self.workdir = Workdir(path)
        self.run = self.workdir.read(plugins)
        self.settings, self.labels = self.run.settings, self.run.labels
        self._shard_rows, self._is_multilabel = self.settings.data.shard_rows, self.settings.task == Task.MULTILABEL
        if head is None and self.workdir.results_file.exists():
            head = read_json(self.workdir.results_file)["head"]
        heads = heads_of(self.settings)  # an export has one, or an ensemble after its members
        self.head: str = head or list(heads)[0 if self.settings.data.train else -1]
        run = dataclasses.replace(self.run, blocks=[block_in(encoder_dtype, block) for block in self.run.blocks])
        self._model = open_head(self.workdir, run, self.head, backend, step)
        self.step: int | None = self._model.step
        self._pipeline = Pipeline.load(self.workdir.pipeline, [block.name for block in self._model.blocks], backend)
        for extractor in self._pipeline.extractors.values():
            if encoder_dtype and isinstance(extractor, Pretrained):
                extractor.dtype = encoder_dtype

    @property
    def data_columns(self) -> Sequence[str]:
        """The columns that it reads besides the text."""
        return self._pipeline.data_columns

    def predict(self, texts: Iterable[str], columns: Columns = None) -> list[Any]:
        """For each text its label, its list of labels, or its value."""
        outputs = self.outputs(self._rows(texts, columns))
        if self._is_multilabel:
            return [[self.labels[i] for i in np.flatnonzero(row > 0)] for row in outputs]
        return [self.labels[i] for i in outputs.argmax(axis=1).tolist()] if self.labels else outputs[:, 0].tolist()

    def predict_proba(self, texts: Iterable[str], columns: Columns = None) -> np.ndarray:
        """float64 [texts, labels], in the order of `self.labels`."""
        return self.probabilities(self.outputs(self._rows(texts, columns)))

    def explain(self, text: str, label: str | None = None, columns: Mapping[str, Any] | None = None) -> Explanation:
        """Why the text gets its likeliest label, or what speaks for and against another."""
        cells = {name: [cell] for name, cell in columns.items()} if columns is not None else None
        return next(self.explain_rows(self._rows([text], cells), label))

    def evaluate(self, examples: Iterable[Row]) -> dict[str, Any]:
        """Scores rows of a text, a label and any `data_columns`. A label that training never saw counts as an error."""
        labels, gold, outputs = Labels(dataclasses.replace(self.settings, limits=self._limits), "The data"), [], []
        rows = ((as_cell(text), as_cell(label).strip(), *map(as_cell, rest)) for text, label, *rest in examples)
        for shard in in_shards((row for row in rows if row[1]), self._shard_rows):
            gold.append(labels.encode([row[1] for row in shard]))
            outputs.append(self.outputs(shard).astype(np.float32))
        if not gold:
            raise UserError("There are no examples to score that have a label.")
        names = labels.names(self.labels)
        gold = [labels.renumber(encoded, names) for encoded in gold]
        return score_with_intervals(np.concatenate(gold), np.concatenate(outputs), names)

    def has_seen(self, texts: Sequence[str]) -> np.ndarray | None:
        """bool [texts]: which have the words of one that it was trained or chosen on. An export does not know."""
        if not self.workdir.seen.exists():
            return None
        return np.isin(self._pipeline.tokenizer(texts).text_hashes, np.load(self.workdir.seen))

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if not self.labels:
            raise UserError("A regression model gives values and not probabilities. Use predict.")
        return special.expit(outputs) if self._is_multilabel else special.softmax(outputs, axis=1)

    def outputs(self, rows: Iterable[Row]) -> np.ndarray:
        """float64 [rows, labels] of logits, or [rows, 1] of values. The rows' labels are not read."""
        shards = (list(zip(*shard, strict=True)) for shard in self._shards(rows, self._shard_rows))
        return np.concatenate([np.zeros((0, len(self.labels) or 1)), *in_parallel(self.shard_outputs, shards)])

    def shard_outputs(self, columns: Sequence[Any]) -> np.ndarray:
        """float32 `outputs` for at least one row, given as a list or an Arrow array for each part of a Row."""
        return self._shortcut(columns[0]) if self._shortcut else self._model.outputs(self._extract(columns)[1])

    def explain_rows(self, rows: Iterable[Row], label: str | None = None) -> Iterator[Explanation]:
        if not self._wirings:
            raise UserError(f"The head {self.head} is not made of linear layers, so it cannot be explained.")
        if label is not None and label not in self.labels:
            raise UserError(f"This model has no label {label!r}. It has {', '.join(self.labels[:30]) or 'none'}.")
        for shard in self._shards(rows, _ROWS_TO_EXPLAIN_AT_A_TIME):
            corpus, features = self._extract(list(zip(*shard, strict=True)))
            traces = [Trace(wiring, features, self.settings.task) for wiring in self._wirings]
            outputs = np.sum([trace.outputs for trace in traces], axis=0)
            classes = outputs.argmax(axis=1) if label is None else np.full(len(shard), self.labels.index(label))
            for trace in traces:
                trace.follow(classes)
            found = explanations(traces, [row[0] for row in shard], corpus, self._pipeline.extractors)
            if self.labels:
                for each, chosen, probabilities in zip(found, classes, self.probabilities(outputs), strict=True):
                    each.label, each.probability = self.labels[chosen], float(probabilities[chosen])
            yield from found

    @property
    def _limits(self) -> LimitsSettings:
        return self.settings.limits

    @cached_property
    def _wirings(self) -> list[Wiring]:
        return self._model.wirings()

    @cached_property
    def _shortcut(self) -> Shortcut | None:
        return Shortcut.of(self._pipeline, self._wirings[0]) if len(self._wirings) == 1 else None

    def _shards(self, rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
        for shard in in_shards(rows, size):
            check_length("A text", max(len(row[0]) for row in shard), self._limits.text_characters)
            yield shard

    def _extract(self, columns: Sequence[Any]) -> tuple[Corpus, Features]:
        texts, _, *cells = columns
        corpus = self._pipeline.read(texts, dict(zip(self.data_columns, cells, strict=False)))
        return corpus, Features.of(self._model.blocks, self._pipeline.transform(corpus), corpus.lengths)

    def _rows(self, texts: Iterable[str], columns: Columns) -> Iterable[Row]:
        if isinstance(texts, str):
            raise TypeError("Expected several texts. Put a single one in a list.")
        if missing := [name for name in self.data_columns if columns is None or name not in columns]:
            raise UserError(f"Besides the text, this model reads the columns {', '.join(missing)}.")
        others = [map(as_cell, columns[name]) for name in self.data_columns] if columns is not None else []
        return ((text, "", *rest) for text, *rest in zip(map(as_cell, texts), *others, strict=True))

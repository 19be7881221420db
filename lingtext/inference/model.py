"""A trained model, opened from its work folder or from an export."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from lingtext.core.errors import UserError, new_job
from lingtext.core.limits import check_length
from lingtext.core.once import built_once
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import LimitsSettings, Task
from lingtext.core.storage import digest, file_digest, folder_digest
from lingtext.evaluation.labels import Labels
from lingtext.evaluation.metrics import Scores
from lingtext.evaluation.scored import Kinship, ScoredSplit
from lingtext.evaluation.thresholds import saved_threshold, score_at
from lingtext.features.encoders import DTYPES, Pretrained, block_in
from lingtext.features.extractor import check_among
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.files.rows import Row, even_shards, in_shards
from lingtext.files.table import as_cell, as_cells
from lingtext.heads import heads_of
from lingtext.inference.backend import Backend
from lingtext.inference.containers import Columns, Inputs, Texts, as_table, inputs_of
from lingtext.inference.explaining import Explanation, Trace, explanations
from lingtext.inference.forward import ForwardPass
from lingtext.inference.pickling import reduced
from lingtext.inference.readout import Prediction, Readout
from lingtext.inference.saved import open_head
from lingtext.inference.shortcut import Shortcut, find_shortcut
from lingtext.inference.workdir import Workdir, read_record
from lingtext.kernels.hashing import combine
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import among, hash_strings
from lingtext.text.identity import group_keys, row_hashes

_ROWS_TO_EXPLAIN_AT_A_TIME = 200


class Model:
    """One head of a work folder or an export. Users get it as its subclass `lingtext.Classifier`."""

    # What the decision rule adds to the logits, for each label or for all. Class weights and tuning for F1 set them.
    offsets: Sequence[float] = (0.0,)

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
        self._shard_rows, self._task = self.settings.data.shard_rows, self.settings.task
        if head is None and self.workdir.results_file.exists():
            head = read_record(self.workdir.results_file)["head"]
        heads = heads_of(self.settings)  # an export has no training data, and lists its main head last
        self.head: str = head or list(heads)[0 if self.settings.data.train else -1]
        run = dataclasses.replace(self.run, blocks=[block_in(encoder_dtype, block) for block in self.run.blocks])
        self._model = open_head(self.workdir, run, self.head, backend, step)
        self.step: int | None = self._model.step
        self.offsets = self._model.calibration.offsets
        # The probability that a label needs unless a call names another. `train.precision` chooses it.
        self.threshold: float | None = saved_threshold(self.workdir.head(self.head).model)
        self._pipeline = Pipeline.load(self.workdir.pipeline, [block.name for block in self._model.blocks], backend)
        for extractor in self._pipeline.extractors.values():
            if encoder_dtype and isinstance(extractor, Pretrained):
                extractor.dtype = encoder_dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, kept=("config",))

    @property
    def data_columns(self) -> Sequence[str]:
        """The names of the columns that the model reads besides the text."""
        return self._pipeline.data_columns

    @property
    def can_explain(self) -> bool:
        """Whether `explain` works, as it does for every head that is made of linear layers."""
        return bool(self._forward_passes)

    @property
    def has_encoder(self) -> bool:
        """Whether the model runs a pretrained encoder."""
        return any(isinstance(extractor, Pretrained) for extractor in self._pipeline.extractors.values())

    def predict(
        self,
        texts: Texts,
        columns: Columns = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> list[Any]:
        """Predicts the label of each text.

        Args:
            texts: The texts to label, as a list, a series or an array. Or a table with the columns that the model was
                trained on: a data frame, an Arrow table, a list of records, or a dict of columns.
            columns: For each of `data_columns` that `texts` lacks, one cell for each text.
            top_k: Gives each text a list of up to this many labels in place of one: its label, and then the likeliest
                others. It never shortens a multilabel answer.
            threshold: The probability that a label needs. In the multilabel task it takes the place of the model's
                cut-offs. The default is the model's own `threshold`, if it was trained with `train.precision`.

        Returns:
            For each text: its label, a list of labels in the multilabel task, or a float in regression. A null text
            (None or NaN) gets None, and so does a text whose one label is below the threshold.

        Raises:
            TypeError: `texts` is a single string or record, or a container that does not say which its texts are.
            UserError: A column is missing, a text is longer than `limits.text_characters`, or `top_k` or `threshold`
                is out of range.
        """
        threshold = self.threshold if threshold is None else threshold
        if top_k is not None or threshold is not None:
            lines = self.predictions(texts, columns, top_k, threshold)
            if self._task == Task.MULTILABEL:
                return [line["labels"] for line in lines]
            if top_k is None:
                return [line["label"] for line in lines]
            ranked = (line["probabilities"] for line in lines)
            return [[label for label, p in row.items() if p >= (threshold or 0)] if row else None for row in ranked]
        outputs, nulls = self._outputs_and_nulls(texts, columns)
        outputs = self.margins(outputs)
        answers: list[Any]
        if self._task == Task.MULTILABEL:
            answers = [[self.labels[i] for i in np.flatnonzero(row > 0)] for row in outputs]
        elif self._task == Task.REGRESSION:
            answers = outputs[:, 0].tolist()
        else:
            answers = [self.labels[i] for i in outputs.argmax(axis=1).tolist()]
        for row in nulls:
            answers[row] = None
        return answers

    def predictions(
        self,
        texts: Texts,
        columns: Columns = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> list[Prediction]:
        """Predicts labels together with their probabilities. The arguments and errors are those of `predict`.

        Returns:
            For each text, the dict that `lingtext predict` writes on a line.
        """
        readout = self.readout(top_k, threshold)
        outputs, nulls = self._outputs_and_nulls(texts, columns)
        values = self.probabilities(outputs) if self.labels else outputs
        values[nulls] = np.nan
        return readout.lines(values)

    def predict_proba(self, texts: Texts, columns: Columns = None) -> np.ndarray:
        """Predicts the probability of every label for each text.

        Args:
            texts: As in `predict`.
            columns: As in `predict`.

        Returns:
            float64 [texts, labels], in the order of `labels`. Rows sum to 1, except in the multilabel task.

        Raises:
            TypeError: `texts` is a single string or record, or a container that does not say which its texts are.
            UserError: The model is for regression, a column is missing, or a text is too long.
        """
        return self.probabilities(self._outputs_and_nulls(texts, columns)[0])

    def explain(self, text: str, label: str | None = None, columns: Mapping[str, Any] | None = None) -> Explanation:
        """Explains one prediction by the text's words and features.

        Args:
            text: The text to explain.
            label: The label whose score is explained. The default is the one that `predict` ranks first.
            columns: For each of `data_columns`, the text's cell.

        Returns:
            The score, and what each word and each feature contributes to it.

        Raises:
            UserError: The head is not made of linear layers, the label is unknown, or a column is missing.
        """
        cells = {name: [cell] for name, cell in columns.items()} if columns is not None else None
        return next(self.explain_rows(self.inputs([text], cells).rows(), label))

    @new_job()
    def evaluate(self, examples: Iterable[Row], threshold: float | None = None) -> Scores:
        """Scores the model on labelled examples.

        Args:
            examples: Tuples of a text, a label, a cell for each of `data_columns`, and optionally the row's group.
                Rows with a blank label are skipped. A label that training never saw counts as an error.
            threshold: As in `predict`. With one, the scores also have `at_threshold`: its precision and coverage.

        Returns:
            A dict of the task's metrics and their 95% bootstrap intervals, as results.json has for each split. If some
            examples are among those that the model was trained or selected on, `copies` counts them, and
            `without_copies` has the metrics of the rest.

        Raises:
            UserError: No example has a label, or a label or a text cannot be used.
        """
        return self.summary(self.scored(examples), threshold)

    def scored(self, examples: Iterable[Row]) -> ScoredSplit:
        """Returns the model's outputs for the examples of `evaluate`, with their labels and how they are related."""
        if isinstance(examples, Mapping) or hasattr(type(examples), "columns"):
            raise TypeError(f"Expected tuples of a text and a label, but found a {type(examples).__name__}. Use zip.")
        labels, width = (
            Labels(dataclasses.replace(self.settings, limits=self.limits), "The data"),
            len(self.data_columns),
        )
        gold, outputs, texts, hashes, groups = (list[np.ndarray]() for _ in range(5))
        for shard in in_shards(filter(operator.itemgetter(1), map(_as_example, examples)), self._shard_rows):
            text, label, *cells = (pa.array(column, pa.string()) for column in zip(*shard, strict=True))
            gold.append(labels.encode(label))
            outputs.append(self.outputs(shard).astype(np.float32))
            for found, part in zip((texts, hashes), self._hashes(text, cells[:width]), strict=True):
                found.append(part)
            groups += map(group_keys, cells[width : width + 1])
        if not gold:
            raise UserError("There are no examples to score that have a label.")
        names, units = labels.names(self.labels), np.concatenate(hashes)
        is_copy = self._among_seen(np.concatenate(texts), units)
        if groups:
            units = np.where((keys := np.concatenate(groups)) == 0, units, keys)
        kinship = Kinship(units, np.zeros(len(units), bool) if is_copy is None else is_copy, bool(groups))
        truth = np.concatenate([labels.renumber(encoded, names) for encoded in gold])
        return ScoredSplit(self._task, "", names, truth, np.concatenate(outputs), self.offsets, kinship)

    def summary(self, scored: ScoredSplit, threshold: float | None = None) -> Scores:
        """Returns what `evaluate` does, for outputs that are at hand."""
        threshold, scores = self.readout(threshold=threshold).threshold, scored.summary()
        return scores if threshold is None else {**scores, "at_threshold": score_at(threshold, scored)}

    def has_seen(self, texts: Texts) -> np.ndarray | None:
        """Finds the texts that have the same words as one that the model was trained or selected on.

        Args:
            texts: The texts to look up, in any form that `predict` takes.

        Returns:
            bool [texts], or None for an exported model, which keeps no record of its training texts.
        """
        if not self.workdir.seen.exists():
            return None
        plain = [text or "" for text in inputs_of(texts, self.settings.data.text, ()).texts]
        return self._among_seen(self._pipeline.tokenizer(plain).text_hashes)

    def inputs(self, texts: Texts, columns: Columns = None) -> Inputs:
        """Returns the texts and the other cells that the model reads, from the arguments of `predict`."""
        return inputs_of(texts, self.settings.data.text, self.data_columns, columns)

    def readout(self, top_k: int | None = None, threshold: float | None = None) -> Readout:
        """Returns how values become answers. Without a `threshold`, any that is saved with the model applies."""
        return Readout(self.labels, self._task, top_k, self.threshold if threshold is None else threshold, self.offsets)

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the logits plus the `offsets`. The highest of these, or those above 0, give a text's labels."""
        return outputs + np.array(self.offsets, outputs.dtype) if any(self.offsets) else outputs

    def fingerprint(self) -> str:
        """Returns a digest that differs between models, by which a bulk job recognises its own output."""
        if self.workdir.path.is_file():
            return file_digest(self.workdir.path)
        weights = folder_digest(self.workdir.head(self.head).model)
        return digest([self.settings.to_dict(), self.run.inputs, self.head, self.step, weights])

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self._task == Task.REGRESSION:
            raise UserError("A regression model gives values and not probabilities. Use predict.")
        if self._task == Task.MULTILABEL:
            return special.expit(outputs)
        powers = np.exp(outputs - outputs.max(axis=1, keepdims=True))  # SciPy's softmax is slow on a single text
        return powers / powers.sum(axis=1, keepdims=True)

    def outputs(self, rows: Iterable[Row]) -> np.ndarray:
        """Returns float64 logits [rows, labels], or values [rows, 1]. The rows' labels are ignored."""
        shards = (list(zip(*shard, strict=True)) for shard in self._shards(rows, self._shard_rows))
        return np.concatenate([np.zeros((0, len(self.labels) or 1)), *in_parallel(self.shard_outputs, shards)])

    def shard_outputs(self, columns: Sequence[Sequence[str] | pa.Array]) -> np.ndarray:
        """Returns `outputs` as float32 for one or more rows, given as a list or Arrow array for each field of a Row."""
        if not self._shortcut:
            return self._model.outputs(self._extract(columns)[1])
        texts = columns[0]
        is_lone = len(texts) == 1 and isinstance(texts[0], str)
        return self._shortcut.one(texts[0])[None] if is_lone else self._shortcut(texts)

    def explain_rows(self, rows: Iterable[Row], label: str | None = None) -> Iterator[Explanation]:
        if not self.can_explain:
            raise UserError(f"The head {self.head} is not made of linear layers, so it cannot be explained.")
        if label is not None and label not in self.labels:
            raise UserError(f"This model has no label {label!r}. It has {', '.join(self.labels[:30]) or 'none'}.")
        for shard in self._shards(rows, _ROWS_TO_EXPLAIN_AT_A_TIME):
            corpus, features = self._extract(list(zip(*shard, strict=True)))
            traces = [Trace(forward, features, self._task) for forward in self._forward_passes]
            outputs = np.sum([trace.outputs for trace in traces], axis=0)
            firsts = self.margins(outputs).argmax(axis=1)
            classes = firsts if label is None else np.full(len(shard), self.labels.index(label))
            for trace in traces:
                trace.attribute(classes)
            found = explanations(traces, [row[0] for row in shard], corpus, self._pipeline.extractors)
            if self._task != Task.REGRESSION:
                for explanation, chosen, probabilities in zip(found, classes, self.probabilities(outputs), strict=True):
                    explanation.label, explanation.probability = self.labels[chosen], float(probabilities[chosen])
            yield from found

    @property
    def limits(self) -> LimitsSettings:
        """The sizes past which input is refused."""
        return self.settings.limits

    @built_once
    def _forward_passes(self) -> list[ForwardPass]:
        return self._model.forward_passes()

    @built_once
    def _shortcut(self) -> Shortcut | None:
        return find_shortcut(self._pipeline, self._forward_passes)

    def _shards(self, rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
        for shard in in_shards(rows, size):
            check_length("A text", max(len(row[0]) for row in shard), self.limits.text_characters)
            yield shard

    def _extract(self, columns: Sequence[Sequence[str] | pa.Array]) -> tuple[Corpus, Features]:
        texts, _, *cells = columns
        corpus = self._pipeline.read(texts, dict(zip(self.data_columns, cells, strict=False)))
        return corpus, Features.of(self._model.blocks, self._pipeline.transform(corpus), corpus.lengths)

    def _outputs_and_nulls(self, texts: Texts, columns: Columns) -> tuple[np.ndarray, list[int]]:
        """Returns the `outputs` of the texts, and the positions of the null ones."""
        if isinstance(texts, list) and len(texts) == 1 and isinstance(texts[0], str) and self._shortcut:
            check_length("A text", len(texts[0]), self.limits.text_characters)
            return self._shortcut.one(as_cell(texts[0]))[None].astype(np.float64), []
        table = as_table(texts)
        if isinstance(table, list) and set(map(type, table)) == {str} and not self.data_columns:
            # This skips making a tuple for each text, which takes longer than a fast model takes to score it.
            check_length("A text", max(map(len, table)), self.limits.text_characters)
            shards = ([as_cells(shard), ()] for shard in even_shards(table, self._shard_rows))
            return np.concatenate(list(in_parallel(self.shard_outputs, shards)), dtype=np.float64), []
        inputs = self.inputs(table, columns)
        return self.outputs(inputs.rows()), [row for row, text in enumerate(inputs.texts) if text is None]

    def _hashes(self, texts: pa.Array, cells: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes of the texts' words, and those of the whole rows, both uint64 [texts]."""
        if not self.workdir.seen.exists():  # there is no record to match, so the tokenizer is spared
            return (hashes := functools.reduce(combine, map(hash_strings, [texts, *cells]))), hashes
        corpus = self._pipeline.tokenizer(texts).with_(columns=dict(zip(self.data_columns, cells, strict=True)))
        return corpus.text_hashes, row_hashes(corpus)

    def _among_seen(self, texts: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray | None:
        """Looks hashes up in the run's record. Those of whole rows are used if the record has such too."""
        if rows is not None and self.data_columns and self.workdir.seen_rows.exists():
            return among(rows, np.sort(read_record(self.workdir.seen_rows)))
        return among(texts, np.sort(read_record(self.workdir.seen))) if self.workdir.seen.exists() else None


def _as_example(example: Sequence[object]) -> Row:
    if isinstance(example, str | Mapping) or len(example) < 2:
        raise TypeError(f"Expected a tuple of a text and a label, but found a {type(example).__name__}.")
    text, label, *rest = map(as_cell, example)
    return text, label.strip(), *rest

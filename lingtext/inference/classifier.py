"""A trained model of any kind, as programs use it."""

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, new_job
from lingtext.core.limits import check_length, longest_line
from lingtext.core.names import check_file_name
from lingtext.core.parallel import in_parallel
from lingtext.core.settings import LimitsSettings, Settings, Task
from lingtext.evaluation.groups import GroupedScores, group_scores
from lingtext.evaluation.labels import Labels, position_of
from lingtext.evaluation.readout import Prediction, Readout
from lingtext.evaluation.scored import NEVER, Kinship, ScoredSplit
from lingtext.evaluation.thresholds import score_at
from lingtext.files.rows import Row, Shard, even_shards, in_shards
from lingtext.files.table import Dialect, as_cell, as_cells
from lingtext.inference.containers import Columns, Inputs, Texts, as_list, as_table, inputs_of
from lingtext.inference.explanation import Explanation
from lingtext.inference.loading import open_model
from lingtext.inference.remarks import remark_on
from lingtext.inference.saved_model import SavedModel
from lingtext.text.identity import RowKeys
from lingtext.text.parts import split_columns
from lingtext.workdir.folder import Workdir

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from lingtext.bulk.scorer import Tally

_ROWS_TO_EXPLAIN_AT_A_TIME, _CHARACTERS_TO_EXPLAIN_AT_A_TIME = 200, 100_000


class Classifier:
    """A trained model, as `lingtext.load` returns it.

    It is held in memory, and needs no file but those of its plug-ins. Several threads may use it at once, it works
    after a fork, and a pickle of it holds its weights.

    Attributes:
        labels: The names of the classes, which are none in regression.
        head: The name of the head that trained the model.
        step: The step of a Flax head's checkpoint, or None.
        threshold: The probability that a label needs unless a call names another, or None. `train.precision` sets it.
    """

    def __init__(
        self,
        path: str | Path,
        step: int | None = None,
        head: str | None = None,
        plugins: Sequence[str] = (),
        encoder_dtype: str = "",
    ) -> None:
        """Opens a model. The arguments and errors are those of `lingtext.load`."""
        check_file_name("The model", path)
        self._model = model = open_model(path, step, head, plugins, encoder_dtype)
        self.workdir, self.labels, self.head, self.step = Workdir(path), model.labels, model.head, model.step
        self._offsets, self.threshold = model.decision
        self._task, self._shard_rows, self._chunk = (
            model.task,
            model.settings.data.shard_rows,
            model.settings.data.chunk,
        )

    @property
    def data_columns(self) -> Sequence[str]:
        """The names of the columns that the model reads besides the joined text.

        If it also reads each text column by itself, those come last. Only a model of pairs cannot do without them.
        """
        return self._model.data_columns

    @functools.cached_property
    def needs_columns(self) -> bool:
        """Whether plain texts are not enough, since the model compares a pair or reads columns besides the text."""
        others, own = split_columns(self.data_columns)
        return bool(others) or any(column.is_paired for column in own)

    @property
    def can_explain(self) -> bool:
        """Whether `explain` works, as it does for every head that is made of linear layers."""
        return self._model.can_explain

    @property
    def has_encoder(self) -> bool:
        """Whether the model runs a pretrained encoder."""
        return self._model.has_encoder

    @functools.cached_property
    def config(self) -> "ConfigDict":
        """The config that the model was trained with. Changing its `limits` changes what this object accepts."""
        from ml_collections import ConfigDict

        return ConfigDict(self.settings.to_dict()).lock()

    @property
    def settings(self) -> Settings:
        return self._model.settings

    @property
    def members(self) -> list[str]:
        """The names of the heads whose networks the model holds: an ensemble's members, or else only its own."""
        return list(self._model.networks.members) if isinstance(self._model, SavedModel) else [self.head]

    @property
    def has_learnt_dev(self) -> bool:
        """Whether the model went on to learn from its dev set, after that had been scored."""
        options = [self.settings.heads.get(name, {}) for name in (self.head.rpartition("_seed")[0], *self.members)]
        return self.workdir.tuning.path.exists() or any(each.get("refit") for each in options)

    @property
    def limits(self) -> LimitsSettings:
        """The sizes past which input is refused. Change them in `config.limits`."""
        if "config" not in vars(self):  # nobody has asked for it, and reading it takes longer than a fast prediction
            return self.settings.limits
        return LimitsSettings(**self.config.limits)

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
            threshold: The probability that a label needs, unless it is the none label. It takes the place of the
                model's cut-offs or class weights. The default is the model's own, if `train.precision` gave it one.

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
            return [
                [label for label, p in line["probabilities"].items() if p >= (threshold or 0) or label == line["label"]]
                if line["probabilities"]
                else None
                for line in lines
            ]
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

    def predict_files(
        self,
        input: str | Path,
        output: str | Path,
        *,
        text: Sequence[str] = (),
        keep: Sequence[str] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        keep_label: str | Sequence[str] | None = None,
        ray: str | None = None,
        gpus: float = 0,
        encoding: str = "",
        delimiter: str = "",
    ) -> "Tally":
        """Scores files in bulk, as `lingtext predict` does. Called again, it does what is left to do.

        Args:
            input: A folder, a glob pattern or a file, on this machine or in an object store.
            output: A folder, which gets a file for each input file, or one file in a format that `predict` writes.
            text: The names of the text columns, if they differ from training's.
            keep: The input columns to copy. The default is all, except in one `.jsonl` file.
            top_k: Adds columns for this many of the likeliest labels.
            threshold: As in `predict`.
            keep_label: Writes only the rows that get this label, or one of these labels. With `threshold`, it writes
                those in which one has that probability, even if another label is likelier.
            ray: The address of a running Ray cluster to score on, or "auto".
            gpus: With `ray`, the GPUs for each worker, such as 1 or 0.5.
            encoding: The encoding of the input, if it is detected wrongly.
            delimiter: The delimiter of a CSV, if it is detected wrongly.

        Returns:
            The counts `rows`, `written`, `null_texts`, `empty_texts` and `bad_rows`, and the messages in `faults` and
            `bad_files`. A bad row or file raises nothing, so check these. `other_files` has the tables in an output
            folder that came from none of the input files.

        Raises:
            UserError: An argument is wrong, there is no file to score, or `output` holds files that are not this job's.
        """
        from lingtext.bulk.running import score_files
        from lingtext.bulk.scorer import RowScorer
        from lingtext.data.sources import Source

        texts, kept, labels = ([names] if isinstance(names, str) else names for names in (text, keep, keep_label))
        longest = self.limits.text_characters
        dialect = Dialect(encoding, delimiter, longest_line=longest_line(longest))
        source = Source(str(input), texts or self.settings.data.text, "", self.data_columns, dialect, longest)
        source.check_exists()
        scorer = RowScorer(self, self.readout(top_k, threshold), longest, kept, labels or ())
        return score_files(source, str(output), scorer, ray=ray, gpus=gpus)

    def explain(
        self,
        text: str | Mapping[str, Any],
        label: str | None = None,
        columns: Mapping[str, Any] | None = None,
        threshold: float | None = None,
    ) -> Explanation:
        """Explains one prediction by the text's words and features.

        Args:
            text: The text to explain, or a record with its columns, such as the two texts of a pair.
            label: The label whose score is explained. The default is what `predict` gives, or the likeliest label if it
                gives none. Any further labels that it gives are explained in `others`.
            columns: For each of `data_columns`, the text's cell.
            threshold: As in `predict`.

        Returns:
            The score, and what each word and each feature contributes to it.

        Raises:
            UserError: The head is not made of linear layers, the label is unknown, or a column is missing.
        """
        cells = {name: [cell] for name, cell in columns.items()} if columns is not None else None
        return next(self.explain_rows(self.inputs([text], cells).rows(), label, threshold))

    @new_job()
    def evaluate(
        self, examples: Iterable[Row], threshold: float | None = None, groups: Iterable[object] | None = None
    ) -> GroupedScores:
        """Scores the model on labelled examples.

        Args:
            examples: Tuples of a text, a label, a cell for each of `data_columns`, and optionally the row's group.
                Rows with a blank label are skipped. A label that training never saw counts as an error.
            threshold: As in `predict`. With one, the scores also have `at_threshold`: its precision and coverage.
                In the multilabel task, all the scores are then those of the labels that reach it.
            groups: A value for each example, such as its project. The scores then also have `by_group`, with the
                metrics of each value's examples, and `group_mean`, with the mean of each metric over the values.

        Returns:
            A dict of the task's metrics and their 95% bootstrap intervals, as results.json has for each split. If some
            examples are among those that the model was trained or selected on, `copies` counts them, and
            `without_copies` has the metrics of the rest. `in_known_groups` and `in_new_groups` do the same for groups.

        Raises:
            UserError: No example has a label, or a label or a text cannot be used.
        """
        if groups is None:
            return self.summary(self.scored(examples, threshold), threshold)
        if isinstance(groups, str):
            raise TypeError("groups must have a value for each example, and not be the name of a column.")
        examples, names = list(self._as_examples(examples)), list(map(as_cell, as_list(groups)))
        if len(names) != len(examples):
            raise UserError(f"There are {len(examples):,} examples, but {len(names):,} groups.")
        names = [name for name, example in zip(names, examples, strict=True) if example[1]]
        return self.summary(self.scored(examples, threshold), threshold, names)

    def scored(self, examples: Iterable[Row], threshold: float | None = None) -> ScoredSplit:
        """Returns the model's outputs for the examples of `evaluate`, with their labels and how they are related."""
        examples, as_sets = self._as_examples(examples), False
        if not isinstance(self._model, SavedModel):
            examples, as_sets = self._model.relabelled(examples, threshold)
        task, width = Task.MULTILABEL if as_sets else self._task, len(self.data_columns)
        labels = Labels(dataclasses.replace(self.settings, task=task, limits=self.limits), "The data")
        gold, outputs, keys = [], [], []
        for shard in in_shards(filter(operator.itemgetter(1), examples), self._shard_rows):
            text, label, *cells = (pa.array(column, pa.string()) for column in zip(*shard, strict=True))
            gold.append(labels.encode(label))
            outputs.append(self.outputs(shard).astype(np.float32))
            keys.append(self._keys(text, dict(zip(self.data_columns, cells, strict=False)), *cells[width : width + 1]))
        if not gold:
            raise UserError("There are no examples to score that have a label.")
        names, kinship = labels.names(self.labels), Kinship.of(RowKeys.joined(keys), self.workdir.record())
        truth = np.concatenate([labels.renumber(encoded, names) for encoded in gold])
        logits = np.concatenate(outputs)
        if as_sets:
            logits = np.where(self.readout(threshold=threshold).given(self.probabilities(logits)), -NEVER, NEVER)
        return ScoredSplit(task, "", names, truth, logits, self._offsets, kinship, self.settings.data.none_label)

    def summary(
        self, scored: ScoredSplit, threshold: float | None = None, groups: Sequence[str] | None = None
    ) -> GroupedScores:
        """Returns what `evaluate` does, for outputs that are at hand."""
        in_force = self.readout(threshold=threshold).threshold
        scored = scored.at(threshold) if threshold is not None and scored.task == Task.MULTILABEL else scored
        scores = GroupedScores(**scored.summary())
        if in_force is not None:
            scores["at_threshold"] = score_at(in_force, scored)
        return scores if groups is None else scores | group_scores(scored, groups)

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False, format: str = "lingtext") -> None:
        """Exports this head as a self-contained model, without checkpoints or paths to other files.

        Args:
            path: The folder to write. It must be new, empty or an earlier export.
            prune: The share of n-gram columns to drop, from 0 to below 1. The least influential go first.
            quantize: Whether to store each weight in one byte.
            format: With "fasttext", `path` is a .bin file for fastText, of a model that the config `portable` trained.

        Raises:
            UserError: If `path` holds other files, `prune` is out of range, or the model cannot be pruned or
                written in that format.
        """
        from lingtext.inference.exporting import export

        if not isinstance(self._model, SavedModel):
            raise UserError(
                f"{self.workdir.path} is a fastText model, so it cannot be exported. Copy the file instead."
            )
        export(self._model, Path(path), prune, quantize, format)

    def has_seen(self, texts: Texts) -> np.ndarray | None:
        """Finds the texts that have the same words as one that the model was trained or selected on.

        Args:
            texts: The texts to look up, in any form that `predict` takes.

        Returns:
            bool [texts], or None for an exported model, which keeps no record of its training texts.
        """
        if (record := self.workdir.record()) is None:
            return None
        plain = [text or "" for text in inputs_of(texts, self.settings.data.text, ()).texts]
        return self._keys(pa.array(plain, pa.string()), {}).repeat(record)

    def inputs(self, texts: Texts, columns: Columns = None) -> Inputs:
        """Returns the texts and the other cells that the model reads, from the arguments of `predict`."""
        return inputs_of(texts, self.settings.data.text, self.data_columns, columns)

    def readout(self, top_k: int | None = None, threshold: float | None = None) -> Readout:
        """Returns how values become answers. Without a `threshold`, any that is saved with the model applies."""
        none = position_of(self.settings.data.none_label, self.labels)
        threshold = self.threshold if threshold is None else threshold
        return Readout(self.labels, self._task, top_k, threshold, self._offsets, none)

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the logits plus the decision's offsets. A text gets the highest of these, or those above 0."""
        return outputs + np.array(self._offsets, outputs.dtype) if any(self._offsets) else outputs

    def for_sharing(self) -> "Classifier":
        """Returns a copy for workers that read one pickle from shared memory, and so need no weights of their own."""
        twin = copy.copy(self)
        twin._model = self._model.for_sharing() if isinstance(self._model, SavedModel) else self._model  # noqa: SLF001
        return twin

    def fingerprint(self) -> str:
        """Returns a digest that differs between models, by which a bulk job recognises its own output."""
        return self._model.fingerprint()

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return self._model.probabilities(outputs)

    def outputs(self, rows: Iterable[Row]) -> np.ndarray:
        """Returns float64 logits [rows, labels], or values [rows, 1]. The rows' labels are ignored."""
        shards = (list(zip(*shard, strict=True)) for shard in self._shards(rows, self._shard_rows))
        return np.concatenate([np.zeros((0, len(self.labels) or 1)), *in_parallel(self.shard_outputs, shards)])

    def shard_outputs(self, shard: Shard) -> np.ndarray:
        """Returns `outputs` as float32, for one or more rows that are given by column."""
        return self._model.outputs(shard)

    def explain_rows(
        self, rows: Iterable[Row], label: str | None = None, threshold: float | None = None
    ) -> Iterator[Explanation]:
        if not self.can_explain:
            raise UserError(f"The head {self.head} is not made of linear layers, so it cannot be explained.")
        if label is not None and label not in self.labels:
            raise UserError(f"This model has no label {label!r}. It has {', '.join(self.labels[:30]) or 'none'}.")
        readout = self.readout(1 if self.labels else None, threshold)
        for shard in self._shards(rows, _ROWS_TO_EXPLAIN_AT_A_TIME):
            outputs = self.outputs(shard)
            values = self.probabilities(outputs) if self.labels else outputs
            lines, given = readout.lines(values), readout.given(values)
            wanted = [
                (row, self.labels.index(name) if self.labels else 0)
                for row, line in enumerate(lines)
                for name in ([label] if label is not None else line.get("probabilities") or [""])
            ]
            for row, own in itertools.groupby(self._explained(shard, wanted), operator.itemgetter(0)):
                found = []
                for _, number, explanation in own:
                    explanation.prediction = lines[row].copy()
                    if explanation.prediction.pop("probabilities", None):
                        explanation.label, explanation.probability = self.labels[number], float(values[row, number])
                        explanation.remark = remark_on(readout, values[row], given[row], number)
                    else:  # the same but for rounding, which would show in a large value
                        explanation.score = float(values[row, 0])
                    found.append(explanation)
                found[0].others = found[1:]
                yield found[0]

    def _explained(self, rows: Sequence[Row], wanted: list[tuple[int, int]]) -> Iterator[tuple[int, int, Explanation]]:
        """Explains each pair of a row and an output, so many characters at a time that memory is bounded."""
        parts = np.cumsum([len(rows[row][0]) for row, _ in wanted]) // _CHARACTERS_TO_EXPLAIN_AT_A_TIME
        for some in np.split(np.array(wanted), np.flatnonzero(np.diff(parts)) + 1):
            shard = list(zip(*(rows[row] for row in some[:, 0]), strict=True))
            yield from zip(*some.T.tolist(), self._model.explain(shard, some[:, 1]), strict=True)

    def _shards(self, rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
        for shard in in_shards(rows, size):
            check_length("A text", max(len(row[0]) for row in shard), self.limits.text_characters)
            yield shard

    def _outputs_and_nulls(self, texts: Texts, columns: Columns) -> tuple[np.ndarray, list[int]]:
        """Returns the `outputs` of the texts, and the positions of the null ones."""
        if isinstance(texts, list) and len(texts) == 1 and isinstance(texts[0], str) and not self.needs_columns:
            check_length("A text", len(texts[0]), self.limits.text_characters)
            if (shortcut := self._model.shortcut) and not self._chunk:
                return shortcut.one(as_cell(texts[0]))[None].astype(np.float64), []
            return self._model.outputs([as_cells(texts), ()]).astype(np.float64), []
        table = as_table(texts)
        if isinstance(table, list) and set(map(type, table)) == {str} and not self.needs_columns:
            # This skips making a tuple for each text, which takes longer than a fast model takes to score it.
            check_length("A text", max(map(len, table)), self.limits.text_characters)
            shards = ([as_cells(shard), ()] for shard in even_shards(table, self._shard_rows))
            return np.concatenate(list(in_parallel(self.shard_outputs, shards)), dtype=np.float64), []
        inputs = self.inputs(table, columns)
        return self.outputs(inputs.rows()), [row for row, text in enumerate(inputs.texts) if text is None]

    def _keys(self, texts: pa.Array, cells: Mapping[str, pa.Array], groups: pa.Array | None = None) -> RowKeys:
        if isinstance(self._model, SavedModel) and self.workdir.seen.exists():
            return RowKeys.of(texts, self._model.pipeline.tokenizer(texts).text_hashes, cells, groups)
        return RowKeys.of(texts, np.zeros(len(texts), np.uint64), cells, groups)  # only a record needs the tokens

    def _as_examples(self, examples: Iterable[Row]) -> Iterator[Row]:
        if isinstance(examples, Mapping) or hasattr(type(examples), "columns"):
            raise TypeError(f"Expected tuples of a text and a label, but found a {type(examples).__name__}. Use zip.")
        return map(self._as_example, examples)

    def _as_example(self, example: Sequence[object]) -> Row:
        """Returns an example as a row. One that has only the joined text gets blank cells for the text's columns."""
        if isinstance(example, str | Mapping) or len(example) < 2:
            raise TypeError(f"Expected a tuple of a text and a label, but found a {type(example).__name__}.")
        text, label, *rest = map(as_cell, example)
        if len(rest) < len(self.data_columns):
            others, own = split_columns(self.data_columns)
            if len(rest) < len(others) or own[0].is_paired:
                raise UserError(f"After its text and label, an example needs the cells {', '.join(self.data_columns)}.")
            rest[len(others) : len(others)] = [""] * len(own)
        return text, label.strip(), *rest

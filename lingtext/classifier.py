"""A trained model, opened from its work folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from lingtext.data.dataset import Features
from lingtext.data.labels import Labels
from lingtext.data.sources import Row, in_shards
from lingtext.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.heads import MatrixHead, NetworkHead, heads_of
from lingtext.storage import read_json
from lingtext.training.matrices import MatrixModel
from lingtext.training.metrics import score_outputs
from lingtext.training.workdir import Workdir

# For a model that reads other columns besides the text: each one's cells, by name.
Columns = Mapping[str, Sequence[Any]] | None


class Classifier:
    """Needs nothing outside the folder but its plug-ins: no data, no lexicon files, no TensorFlow."""

    def __init__(
        self, path: str | Path, step: int | None = None, head: str | None = None, plugins: Sequence[str] = ()
    ) -> None:
        workdir = Workdir(path)
        run = workdir.read(plugins)
        self.config, self.labels = run.config, run.labels
        heads = heads_of(run.config)
        if head is None:
            head = read_json(workdir.results_file)["head"] if workdir.results_file.exists() else next(iter(heads))
        if head not in heads:
            raise UserError(f"{path} has no head {head!r}. It has {', '.join(heads)}.")
        self.head, chosen, place = head, heads[head], workdir.head(head)
        self.step: int | None = None
        self._model: Any
        if isinstance(chosen, MatrixHead):
            if not chosen.can_be_saved:
                raise UserError(f"The head {head} is for comparison only, and was not saved. See {place.predictions}.")
            if step is not None or not place.results_file.exists():
                raise UserError(f"The head {head} has {'not been trained yet' if step is None else 'no steps'}.")
            self._model = MatrixModel.load(place.model, chosen, run.blocks, len(run.labels))
        else:
            from lingtext.training.networks import NetworkModel  # here, since only Flax heads need JAX

            assert isinstance(chosen, NetworkHead)
            if not place.checkpoints.is_dir():
                raise UserError(f"{path} has no checkpoint yet: its first epoch has not ended.")
            self._model = NetworkModel.load(place.checkpoints, run.config, chosen, run.blocks, len(run.labels), step)
            self.step = self._model.step
        self._pipeline = Pipeline.load(workdir.pipeline, [block.name for block in self._model.blocks])

    @property
    def data_columns(self) -> Sequence[str]:
        """The columns that it reads besides the text."""
        return self._pipeline.data_columns

    def predict_proba(self, texts: Iterable[str], columns: Columns = None) -> np.ndarray:
        """float64 [texts, labels], in the order of `self.labels`."""
        if not self.labels:
            raise UserError("A regression model gives values and not probabilities. Use predict.")
        return softmax(self.outputs(self._rows(texts, columns)), axis=1)

    def predict(self, texts: Iterable[str], columns: Columns = None) -> list[Any]:
        """A label for each text, or in regression a value."""
        outputs = self.outputs(self._rows(texts, columns))
        return [self.labels[i] for i in outputs.argmax(axis=1)] if self.labels else outputs[:, 0].tolist()

    def evaluate(self, examples: Iterable[Row]) -> dict[str, Any]:
        """Scores rows of a text, a label and any `data_columns`. A label that training never saw counts as an error."""
        labels, gold, outputs = Labels(self.config.task, "The data", self.labels), [], []
        for shard in in_shards(examples, self.config.data.shard_rows):
            gold.append(labels.encode([str(row[1]) for row in shard]))
            outputs.append(self.outputs(shard))
        if not gold:
            raise UserError("There are no examples to score.")
        return score_outputs(np.concatenate(gold), np.concatenate(outputs), labels.names)

    def outputs(self, rows: Iterable[Row]) -> np.ndarray:
        """float64 [rows, labels] of logits, or [rows, 1] of values. The rows' labels are not read."""
        parts = [np.zeros((0, len(self.labels) or 1))]
        for shard in in_shards(rows, self.config.data.shard_rows):
            texts, _, *cells = zip(*shard, strict=True)
            corpus = self._pipeline.read(texts, dict(zip(self.data_columns, cells, strict=False)))
            values = self._pipeline.transform(corpus)
            parts.append(self._model.outputs(Features.of(self._model.blocks, values, corpus.lengths)))
        return np.concatenate(parts)

    def _rows(self, texts: Iterable[str], columns: Columns) -> Iterable[Row]:
        if isinstance(texts, str):
            raise TypeError("Expected several texts. Put a single one in a list.")
        if missing := [name for name in self.data_columns if columns is None or name not in columns]:
            raise UserError(f"Besides the text, this model reads the columns {', '.join(missing)}.")
        others = [columns[name] for name in self.data_columns] if columns is not None else []
        cells = (["" if cell is None else str(cell) for cell in column] for column in others)
        return ((text, "", *rest) for text, *rest in zip(texts, *cells, strict=True))

"""The teacher in distillation: a trained model that labels texts for a student to learn from."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, naming, notice
from lingtext.core.model_files import MODEL
from lingtext.core.settings import DistilSettings, Task
from lingtext.core.storage import digest, file_digest, folder_digest, read_json
from lingtext.evaluation.labels import loosely
from lingtext.features.memo import Memo
from lingtext.inference.classifier import Classifier
from lingtext.kernels.hashing import combine
from lingtext.text.hashing import hash_strings
from lingtext.workdir.folder import read_record

# The share of a test set that the teacher may have trained on. Sets of short texts have a few in common by chance.
_SHARE_OF_TEST_ALLOWED = 0.01


def teacher_digest(distil: DistilSettings) -> str:
    """Returns a fingerprint of everything that the teacher's outputs depend on."""
    folder, results = Path(distil.teacher), Path(distil.teacher, "results.json")
    if not (results.exists() or (folder / "TERMS.txt").exists()):
        raise UserError(f"The teacher {folder} is neither a finished run nor an export.")
    if (folder / MODEL).exists():  # an export, whose description has the digests of its other files
        return digest([file_digest(folder / MODEL), distil.dtype])
    parts = [folder / "pipeline", *sorted(folder.glob("heads/*/model"))]
    return digest([list(map(folder_digest, parts)), results.exists() and read_json(results)["head"], distil.dtype])


class Teacher:
    """The model in distil.teacher. Its outputs are cached on disk, so that no text is labelled twice."""

    def __init__(self, distil: DistilSettings, task: Task) -> None:
        self._folder, self._task = distil.teacher, task
        with naming("distil.teacher"):
            self._model = Classifier(self._folder, encoder_dtype=distil.dtype)
        if self._model.settings.task != task:
            raise UserError(f"The teacher {self._folder} is for {self._model.settings.task}, but task is {task}.")
        self.columns = self._model.data_columns
        self._memo = Memo("taught", self._model.fingerprint()[:16], "The teacher labels")

    def record(self, dev_digest: str | None = None) -> np.ndarray | None:
        """Returns the keys of the rows that the teacher has seen, or None if it keeps no record.

        It also returns None for the digest of a dev set that only selected the teacher, as it will the student.
        """
        folder = self._model.workdir
        results = read_record(folder.results_file) if folder.results_file.exists() else {}
        is_same_dev = dev_digest and dev_digest == results.get("data", {}).get("dev", {}).get("texts")
        return None if is_same_dev and not self._model.has_learnt_dev else folder.record()

    def check_unseen(self, split: str, tables: Iterable[pa.Table], remedy: str = "another test set") -> None:
        """Raises a UserError if the teacher trained on many of the rows that the student is to be scored on."""
        if not self._model.workdir.seen.exists():
            notice(f"The teacher {self._folder} is an export, so it cannot be checked for having seen {split}.")
            return
        seen = np.concatenate([self._model.has_seen(table["text"].combine_chunks()) for table in tables])
        message = f"The teacher {self._folder} has learnt from {seen.sum():,} of the {len(seen):,} texts of {split}."
        if seen.mean() > _SHARE_OF_TEST_ALLOWED:
            raise UserError(f"{message} Use a teacher that has not, or {remedy}.")
        if seen.any():
            notice(message)

    def outputs(self, texts: pa.Array, cells: Sequence[pa.Array]) -> np.ndarray:
        """Returns the teacher's margins, float32 [texts, outputs]. `cells` has an array for each of `self.columns`."""
        hashes = hash_strings(texts)
        for column in cells:
            hashes = combine(hashes, hash_strings(column))

        def compute(rows: np.ndarray) -> np.ndarray:
            shard = [texts.take(rows), None, *(column.take(rows) for column in cells)]
            return self._model.margins(self._model.shard_outputs(shard))  # the student is to decide as the teacher does

        return self._memo.rows(hashes, pc.utf8_length(texts).to_numpy(), compute)

    def labels(self, outputs: np.ndarray) -> pa.Array:
        """Converts outputs to label strings, as a file's label column would hold them."""
        names = self._model.labels
        if self._task == Task.CLASSIFICATION:
            return pa.array(names).take(outputs.argmax(axis=1))
        if self._task == Task.MULTILABEL:
            lists = ([names[i] for i in np.flatnonzero(row > 0)] for row in outputs)
            return pa.array([json.dumps(labels, ensure_ascii=False) for labels in lists])
        return pa.array(outputs[:, 0]).cast(pa.string())

    def align(self, classes: Sequence[str], logits: np.ndarray) -> np.ndarray:
        """Reorders the teacher's logits to the student's `classes`. A class that the teacher lacks gets -inf."""
        names = self._model.labels
        loose_index = {loosely(name): i for i, name in enumerate(names)}
        columns = [names.index(name) if name in names else loose_index.get(loosely(name), -1) for name in classes]
        return np.pad(logits, [(0, 0), (0, 1)], constant_values=-np.inf)[:, columns]

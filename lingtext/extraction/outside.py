"""Rows from outside train: noisy ones to pretrain on, and unlabelled ones that a teacher labels."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.progress import rows_progress
from lingtext.core.settings import Settings, Task
from lingtext.data.overlap import Sieve
from lingtext.data.sources import Source
from lingtext.extraction.teacher import Teacher
from lingtext.files.rows import Spool, chosen, resized
from lingtext.inference.backend import Backend


def outside_sources(settings: Settings, columns: Sequence[str] = ()) -> dict[str, list[Source]]:
    """By the config group that names them."""
    names = {"pretrain": settings.pretrain.data, "distil": settings.distil.texts}
    return {
        group: [Source.under(settings, name, columns, labelled=group == "pretrain") for name in its]
        for group, its in names.items()
        if its
    }


class Outside:
    """Its `splits` are the run's, with "pretrain" beside them and the teacher's rows at the end of train."""

    def __init__(
        self,
        settings: Settings,
        splits: dict[str, Iterator[pa.Table]],
        columns: Sequence[str],
        scratch: Path,
        backend: Backend,
    ) -> None:
        self._settings, self._columns, self._scratch = settings, list(columns), scratch
        self.splits: dict[str, Iterable[pa.Table]] = dict(splits)
        self.counts: dict[str, dict[str, int]] = {}  # of the rows used and left out, once the splits have been read
        self._taught: list[np.ndarray] = []
        if not outside_sources(settings):
            return
        self._held_out = [name for name in splits if name not in ("train", "predict")]
        self.splits |= {name: Spool(scratch, splits[name]) for name in self._held_out}
        if settings.pretrain.data:
            noisy = self._drawn("pretrain", self._sieve(), outside_sources(settings, columns)["pretrain"])
            self.splits["pretrain"] = resized(noisy, settings.data.shard_rows)
        if settings.distil.texts:
            self._teacher = Teacher(settings.distil, settings.task, backend)
            for name in (name for name in self._held_out if name != "dev"):
                self._teacher.check_unseen(name, self.splits[name])
            self.splits["train"] = resized(self._with_taught(splits["train"]), settings.data.shard_rows)

    def teacher_logits(self, classes: Sequence[str]) -> np.ndarray | None:
        """float32 [the teacher's rows, classes], once train has been read."""
        if not self._taught or self._settings.task != Task.CLASSIFICATION:
            return None
        return self._teacher.over(classes, np.concatenate(self._taught))

    def _sieve(self) -> Sieve:
        return Sieve(table for name in self._held_out for table in self.splits[name])

    def _with_taught(self, train: Iterable[pa.Table]) -> Iterator[pa.Table]:
        sieve = self._sieve()
        for table in train:
            sieve.passes(table)  # so that a text with a true label does not get the teacher's too
            yield table
        names = table.column_names
        columns = [*self._columns, *self._teacher.columns]
        for table in self._drawn("distil", sieve, outside_sources(self._settings, columns)["distil"]):
            text, _, *cells = (column.combine_chunks() for column in table.columns)
            self._taught.append(outputs := self._teacher.outputs(text, cells[len(self._columns) :]))
            weights = [pa.repeat("1", len(text))] * bool(self._settings.data.weight)
            yield pa.table([text, self._teacher.labels(outputs), *cells[: len(self._columns)], *weights], names)

    def _drawn(self, group: str, sieve: Sieve, sources: Sequence[Source]) -> Iterator[pa.Table]:
        """The sources in turn. Of the one that would pass the limit on rows, a sample that a higher limit extends."""
        limit, used, size = getattr(self._settings, group).rows or np.inf, 0, self._settings.data.shard_rows
        sieve.left_out = dict.fromkeys(sieve.left_out, 0)
        for source in sources:
            if used == limit:
                break
            tables = resized(source.labelled() if source.label else source.tables(), size)
            spool = Spool(self._scratch, sieve.sift(rows_progress(f"Reading {source.name}", tables)))
            keep: Any = np.random.default_rng(self._settings.data.split_seed).permutation(spool.rows) < limit - used
            used += int(keep.sum())
            yield from resized(chosen(spool, keep), size)
        if not used:
            raise UserError(f"{group}: every row of {sources[0].name} is a held-out text or a copy.")
        self.counts[group] = {"rows": used, **sieve.left_out}

"""Training rows from outside data.train: the names of classes, noisy rows to pretrain on, and a teacher's rows."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.progress import rows_progress
from lingtext.core.settings import Settings, Task
from lingtext.data.class_names import check_labels, read_classes, rows_of_classes
from lingtext.data.overlap import Sieve
from lingtext.data.sources import Source
from lingtext.extraction.teacher import Teacher
from lingtext.files.rows import Spool, chosen, resized


def outside_sources(settings: Settings, columns: Sequence[str] = ()) -> dict[str, list[Source]]:
    """Returns the sources of outside rows under "pretrain" and "distil", leaving out a group that names none."""
    names = {"pretrain": settings.pretrain.data, "distil": settings.distil.texts}
    return {
        group: [Source.under(settings, name, columns, labelled=group == "pretrain") for name in group_names]
        for group, group_names in names.items()
        if group_names
    }


class Outside:
    """Adds the outside rows to a run's splits, leaving out duplicates and held-out texts.

    Attributes:
        splits: The run's splits, with any "pretrain" split added. In "train", the names of data.classes come first and
            the teacher's rows last.
        teacher: The model that labels `distil.texts`, if there is one.
        counts: For each group, the numbers of rows used and left out. It is filled as the splits are read.
    """

    def __init__(
        self,
        settings: Settings,
        splits: dict[str, Iterator[pa.Table]],
        columns: Sequence[str],
        scratch: Path,
    ) -> None:
        self._settings, self._columns, self._scratch = settings, list(columns), scratch
        self.splits: dict[str, Iterable[pa.Table]] = dict(splits)
        self.counts: dict[str, dict[str, int]] = {}
        self.teacher: Teacher | None = None
        self._teacher_outputs: list[np.ndarray] = []
        if settings.data.classes:
            self.splits["train"] = resized(self._named(splits["train"]), settings.data.shard_rows)
        if not outside_sources(settings):
            return
        self._held_out = [name for name in splits if name not in ("train", "predict")]
        self.splits |= {name: Spool(scratch, splits[name]) for name in self._held_out}
        if settings.pretrain.data:
            noisy = self._drawn("pretrain", self._sieve(), outside_sources(settings, columns)["pretrain"])
            self.splits["pretrain"] = resized(noisy, settings.data.shard_rows)
        if settings.distil.texts:
            self.teacher = Teacher(settings.distil, settings.task)
            for name in (name for name in self._held_out if name != "dev"):
                self.teacher.check_unseen(name, self.splits[name])
            self.splits["train"] = resized(self._taught(self.teacher, self.splits["train"]), settings.data.shard_rows)

    def teacher_logits(self, classes: Sequence[str]) -> np.ndarray | None:
        """Returns float32 [teacher's rows, classes] once train has been read, or None without a teacher of classes."""
        if not self.teacher or self._settings.task != Task.CLASSIFICATION:
            return None
        return self.teacher.align(classes, np.concatenate(self._teacher_outputs))

    def _sieve(self) -> Sieve:
        return Sieve(table for name in self._held_out for table in self.splits[name])

    def _named(self, train: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Yields rows that hold the names of the classes, and then train's tables, unless it is only those names."""
        data, classes = self._settings.data, read_classes(self._settings)
        tables = Spool(self._scratch, () if data.train == data.classes else train)
        check_labels(self._settings, classes, {cell for table in tables for cell in table["label"].unique().tolist()})
        own = ["text", "label", *map(str, range(len(self._columns)))]
        names = next((table.column_names for table in tables), own)
        texts, labels = zip(*rows_of_classes(classes), strict=True)
        others = [pa.repeat("1" if name == "weight" else "", len(texts)) for name in names[2:]]
        yield pa.table([pa.array(texts), pa.array(labels), *others], names)
        yield from tables

    def _taught(self, teacher: Teacher, train: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yields train's tables, and then the unlabelled texts with the teacher's labels."""
        sieve = self._sieve()
        for table in train:
            sieve.passes(table)  # so that a text with a true label does not get the teacher's too
            yield table
        names = table.column_names
        columns = [*self._columns, *teacher.columns]
        for table in self._drawn("distil", sieve, outside_sources(self._settings, columns)["distil"]):
            text, _, *cells = (column.combine_chunks() for column in table.columns)
            self._teacher_outputs.append(outputs := teacher.outputs(text, cells[len(self._columns) :]))
            roles = [pa.repeat("1" if name == "weight" else "", len(text)) for name in names[2 + len(self._columns) :]]
            yield pa.table([text, teacher.labels(outputs), *cells[: len(self._columns)], *roles], names)

    def _drawn(self, group: str, sieve: Sieve, sources: Sequence[Source]) -> Iterator[pa.Table]:
        """Yields the rows of each source that pass the sieve, up to the group's limit on rows.

        The source that would exceed the limit is sampled at random, and a higher limit gives a superset of that sample.
        """
        limit: float = getattr(self._settings, group).rows or np.inf
        used, size = 0, self._settings.data.shard_rows
        sieve.left_out = dict.fromkeys(sieve.left_out, 0)
        for source in sources:
            if used == limit:
                break
            tables = resized(source.labelled() if source.label else source.tables(), size)
            spool = Spool(
                self._scratch, sieve.sift(rows_progress(f"Reading {source.name}", tables, source.estimated_rows()))
            )
            keep = np.random.default_rng(self._settings.data.split_seed).permutation(spool.rows) < limit - used
            used += int(keep.sum())
            yield from resized(chosen(spool, keep), size)
        if not used:
            raise UserError(f"{group}: every row of {sources[0].name} is a held-out text or a copy.")
        self.counts[group] = {"rows": used, **sieve.left_out}

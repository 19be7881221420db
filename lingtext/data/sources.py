"""One interface to every source of rows: files, folders, parallel files, published corpora and TFDS data sets."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lingtext import files
from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_length, longest_line
from lingtext.core.settings import DEFAULTS, Settings
from lingtext.core.storage import digest, file_digest
from lingtext.data import tfds_sets
from lingtext.data.corpora import CORPORA, PublishedCorpus, zhang
from lingtext.data.resources import Resource
from lingtext.files import RowStream, folders, parallel_files
from lingtext.files.decoding import is_pipe
from lingtext.files.label_columns import as_label_cells
from lingtext.files.rows import Row, rows_of
from lingtext.files.sizes import estimated_rows
from lingtext.files.table import MissingColumn, joined

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


class _Part(NamedTuple):
    """One file of a source, with the positions in its header of the columns that the source reads."""

    name: str
    stream: RowStream
    texts: Sequence[int]
    labels: Sequence[int]  # none, one, or a 0/1 column for each label
    extras: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Source:
    """A named source of rows, which is read afresh by each method that returns rows.

    Its Arrow tables have the columns "text", "label", and then one for each of `columns`.

    Attributes:
        name: What `files.expand` takes, `-` for standard input, parallel files, `tfds:NAME:SPLIT`, or a corpus and its
            splits, as in `semeval:2013train+2013dev`.
        text: The text columns, which are joined with spaces.
        label: The label column, a 0/1 column for each label with commas between, or "" if the rows have no labels.
        columns: Extra columns to read.
        dialect: What the user has said about the files' format.
        longest: The most characters that a cell may have.
    """

    name: str
    text: Sequence[str] = ("text",)
    label: str = "label"
    columns: Sequence[str] = ()
    dialect: files.Dialect = files.Dialect()
    longest: int = DEFAULTS["limits"]["text_characters"]

    @classmethod
    def under(cls, settings: Settings, name: str, columns: Sequence[str] = (), labelled: bool = True) -> Source:
        """Returns the source `name`, with the columns, the dialect and the length limit that the settings give."""
        data = settings.data
        delimiter = "\t" if data.delimiter in ("tab", "\\t") else data.delimiter
        longest = settings.limits.text_characters
        dialect = files.Dialect(data.encoding, delimiter, data.quotes, data.sheet, data.columns, longest_line(longest))
        return cls(name, data.text, data.label if labelled else "", columns, dialect, longest)

    def __post_init__(self) -> None:
        corpus, colon, splits = self.name.partition(":")
        if colon and corpus in (*CORPORA, "demo"):
            known = CORPORA[corpus].SPLITS if corpus in CORPORA else [name.partition(":")[2] for name in _DEMO]
            for split in splits.split("+") if corpus in CORPORA else [splits]:
                if split not in known:
                    raise UserError(f"The corpus {corpus} has no split {split!r}. It has {', '.join(known)}.")

    @property
    def corpus(self) -> PublishedCorpus | None:
        """The published corpus that the name refers to, if any."""
        corpus, colon, _ = self.name.partition(":")
        return CORPORA.get(corpus) if colon else None

    @property
    def is_sample(self) -> bool:
        """Whether these rows are only a sample of a published corpus."""
        corpus = self.corpus
        return corpus is not None and any(map(corpus.is_sample, self._splits))

    @property
    def is_documents(self) -> bool:
        """Whether the source is a folder in which each file is one text. Its rows then have a column "file"."""
        return self._pattern == self.name and os.path.isdir(self.name) and files.expand(self.name) == [Path(self.name)]

    @property
    def _splits(self) -> list[str]:
        return self.name.partition(":")[2].split("+")

    @property
    def _pattern(self) -> str | None:
        """The path or glob pattern to read, or None for a corpus, a TFDS data set or parallel files."""
        if self.corpus or self.name.startswith("tfds:") or parallel_files.is_parallel(self.name):
            return None
        return str(_DEMO.get(self.name, self.name))

    def files(self) -> dict[str, Path]:
        """Returns the local files behind the source, by column if parallel, by name if documents, or by position."""
        if self.is_documents:
            return folders.files_under(self.name)
        if parallel_files.is_parallel(self.name):
            return parallel_files.paths(self.name)
        paths = files.expand(self._pattern) if self._pattern and self.name != "-" else []
        return {str(number): path for number, path in enumerate(paths)}

    def estimated_rows(self) -> int | None:
        """Returns about how many rows there are, for a progress bar, or None if that cannot be told quickly."""
        if isinstance(corpus := self.corpus, zhang.ZhangCorpus) and not self.is_sample:
            return sum(corpus.rows[corpus.SPLITS.index(split)] for split in self._splits)
        paths = list(self.files().values())
        if self.is_documents:
            return len(paths)
        return estimated_rows(paths[:1] if parallel_files.is_parallel(self.name) else paths)

    def resources(self) -> list[Resource]:
        """Returns the published files that these rows are read from. Nothing is downloaded."""
        corpus = self.corpus
        return [file for split in self._splits for file in corpus.resources(split)] if corpus else []

    def check_exists(self) -> None:
        for path in self.files().values():
            if not os.path.exists(path):  # Path.exists would raise if the name is too long
                raise UserError(f"{path}: no such file.")

    def digest(self) -> str:
        """Returns a fingerprint that changes when the rows do. A corpus's comes from the catalogue, without reading."""
        if self.corpus:
            return digest([self.name, [file.sha256 for file in self.resources()]])
        if is_pipe(self.name):
            raise UserError(
                "Training reads its data more than once, so it needs a file and not standard input or a pipe."
            )
        content = {name: [file_digest(path), path.suffixes[-2:]] for name, path in self.files().items()}
        dialect = self.dialect
        layout = [dialect.encoding, dialect.delimiter, dialect.quotes, dialect.sheet, *dialect.columns]
        reading = ["number:" in self.name, list(self.text), self.label, layout]
        return digest([content or tfds_sets.digest(self.name), reading])

    def blocks(self) -> Iterator[tuple[Sequence[str], Sequence[pa.Array], pa.Table]]:
        """Yields, for each block of rows, the file's header, an array for each of its columns, and the source's table.

        Each file's first block is empty, so that a file without rows still gives its header. A missing value is null
        in the arrays. In the table it is "", except that a text is null if all its columns are missing.
        """
        rows_before = 0
        for number, part in enumerate(self._parts()):
            first_row = rows_before
            for cells in itertools.chain(
                [[pa.array([], pa.string())] * len(part.stream.header)], part.stream.in_blocks()
            ):
                table = self._table(part, cells, functools.partial(self._place, number, rows_before - first_row))
                self._check_lengths(table, rows_before)
                rows_before += len(table)
                yield part.stream.header, cells, table

    def place_of(self, label: str) -> str:
        """Returns where a label cell first occurs, as in "reviews.csv, line 7". It reads the source again."""
        for number, part in enumerate(self._parts()):
            rows_before = 0
            for cells in part.stream.in_blocks():
                place = functools.partial(self._place, number, rows_before)
                if (row := pc.index(self._table(part, cells, place)["label"], label).as_py()) >= 0:
                    return place(row)
                rows_before += len(cells[0])
        return self.name

    def _place(self, part_number: int, rows_before: int, row: int) -> str:
        """Returns the file and the line of a block's row. Counting lines would slow every read, so this reads again."""
        row += rows_before
        if is_pipe(self.name):
            return f"{self.name}, row {row + 1}"
        part = next(itertools.islice(self._parts(), part_number, None))
        return f"{part.name}, {next(itertools.islice(part.stream.places, row, None), f'row {row + 1}')}"

    def _table(self, part: _Part, cells: Sequence[pa.Array], place: Callable[[int], str]) -> pa.Table:
        text = functools.reduce(joined, [cells[i] for i in part.texts])
        if len(part.labels) > 1:
            label = as_label_cells(self._label_columns, [cells[i] for i in part.labels], place)
        else:
            label = pc.utf8_trim_whitespace(_filled(cells[part.labels[0]])) if part.labels else pa.repeat("", len(text))
        extras = [_filled(cells[i]) for i in part.extras]
        return pa.table([text, label, *extras], ["text", "label", *map(str, range(len(extras)))])

    def _check_lengths(self, table: pa.Table, rows_before: int) -> None:
        for column in (column for column in table.columns if column.nbytes > self.longest):
            if (pc.max(pc.binary_length(column)).as_py() or 0) > self.longest:  # bytes are quicker to count
                lengths = pc.utf8_length(column).fill_null(0).to_numpy()
                check_length(f"{self.name}: row {rows_before + lengths.argmax() + 1:,}", lengths.max(), self.longest)

    @property
    def _label_columns(self) -> list[str]:
        return [name.strip() for name in self.label.split(",")]

    def _parts(self) -> Iterator[_Part]:
        labels = [self.label] if self.label else []
        wanted = [*self.text, *labels, *self.columns]
        if self.is_documents:
            yield self._part(self.name, folders.read(self.name, self.text, self.label, self.dialect), self.text, labels)
        elif self._pattern:
            for path in map(str, files.expand(self._pattern)):
                try:
                    part = self._file(path, labels)
                except MissingColumn:
                    if "," not in self.label:
                        raise
                    part = self._file(path, self._label_columns)  # the commas are not part of one column's name
                yield part
        elif corpus := self.corpus:
            stream = RowStream(("text", "label"), (pair for split in self._splits for pair in corpus.read(split)))
            yield self._part(self.name, stream, ["text"], ["label"] if self.label else [])
        elif self.name.startswith("tfds:"):
            yield self._part(self.name, RowStream(wanted, tfds_sets.read(self.name, wanted)), self.text, labels)
        else:
            stream = RowStream(wanted, parallel_files.read_rows(self.name, wanted, self.dialect))
            yield self._part(self.name, stream, self.text, labels)

    def _file(self, path: str, labels: Sequence[str]) -> _Part:
        stream = files.read_table(path, [*self.text, *labels, *self.columns], len(self.text), self.dialect)
        return self._part(path, stream, self.text, labels)

    def _part(self, name: str, stream: RowStream, texts: Sequence[str], labels: Sequence[str]) -> _Part:
        groups = (texts, labels, self.columns)
        if stream.header == [*texts, *labels, *self.columns]:  # the same column may be asked for twice
            found = iter(range(len(stream.header)))
            return _Part(name, stream, *([next(found) for _ in group] for group in groups))
        return _Part(name, stream, *(files.positions(name, stream.header, group) for group in groups))

    def tables(self) -> Iterator[pa.Table]:
        """Yields every row, labelled or not, in Arrow tables. A missing text is ""."""
        return (table.set_column(0, "text", _filled(table["text"])) for *_, table in self.blocks() if len(table))

    def labelled(self) -> Iterator[pa.Table]:
        """Yields the rows that have a label, in Arrow tables. Raises a UserError if there are none."""
        labelled = blank = 0
        for table in self.tables():
            has_label = pc.not_equal(table["label"], "")
            kept = table if pc.all(has_label).as_py() else table.filter(has_label)
            labelled, blank = labelled + len(kept), blank + len(table) - len(kept)
            yield kept
        if not labelled:
            raise UserError(f"{self.name} has no labelled rows.")
        if blank:
            notice(f"{self.name}: set aside {blank} rows with a blank label.")

    def rows(self) -> Iterator[Row]:
        """Yields every row as a tuple of strings."""
        return rows_of(self.tables())

    def examples(self) -> Iterator[Row]:
        """Yields each labelled row as a tuple of strings."""
        return rows_of(self.labelled())

    def texts(self) -> Iterator[str]:
        """Yields the text of every row."""
        return (row[0] for row in dataclasses.replace(self, label="", columns=()).rows())


def _filled(column: pa.Array) -> pa.Array:
    """Returns a column with "" for its missing values."""
    return column.fill_null("") if column.null_count else column

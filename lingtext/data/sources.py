"""One interface to every source of rows: files, parallel files, published corpora and TFDS data sets."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lingtext import files
from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_length
from lingtext.core.settings import DEFAULTS, Settings
from lingtext.core.storage import digest, file_digest
from lingtext.data import tfds_sets
from lingtext.data.corpora import CORPORA, PublishedCorpus
from lingtext.data.resources import Resource
from lingtext.files import RowStream, parallel_files
from lingtext.files.rows import Row, rows_of

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


@dataclasses.dataclass(frozen=True)
class Source:
    """A named source of rows, which is read afresh by each method that returns rows.

    Its Arrow tables have the columns "text", "label", and then one for each of `columns`.

    Attributes:
        name: A file, a glob pattern, `-` for standard input, parallel files, `tfds:NAME:SPLIT`, or a corpus and its
            splits, as in `semeval:2013train+2013dev`.
        text: The text columns, which are joined with spaces.
        label: The label column, or "" if the rows have no labels.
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
        dialect = files.Dialect(data.encoding, delimiter, data.quotes, data.sheet)
        return cls(name, data.text, data.label if labelled else "", columns, dialect, settings.limits.text_characters)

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
    def _splits(self) -> list[str]:
        return self.name.partition(":")[2].split("+")

    @property
    def _pattern(self) -> str | None:
        """The path or glob pattern to read, or None for a corpus, a TFDS data set or parallel files."""
        if self.corpus or self.name.startswith("tfds:") or parallel_files.is_parallel(self.name):
            return None
        return str(_DEMO.get(self.name, self.name))

    def files(self) -> dict[str, Path]:
        """Returns the local files behind the source, by column for parallel files and otherwise by position."""
        if parallel_files.is_parallel(self.name):
            return parallel_files.paths(self.name)
        paths = files.expand(self._pattern) if self._pattern and self.name != "-" else []
        return {str(number): path for number, path in enumerate(paths)}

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
        if self.name == "-":
            raise UserError("Training reads its data more than once, so it needs a file and not standard input.")
        content = {name: [file_digest(path), path.suffixes[-2:]] for name, path in self.files().items()}
        reading = ["number:" in self.name, list(self.text), self.label, dataclasses.astuple(self.dialect)]
        return digest([content or tfds_sets.digest(self.name), reading])

    def blocks(self) -> Iterator[tuple[Sequence[str], Sequence[pa.Array], pa.Table]]:
        """Yields, for each block of rows, the file's header, an array for each of its columns, and the source's table.

        Each file's first block is empty, so that a file without rows still gives its header.
        """
        rows_before = 0
        for stream, positions in self._streams():
            extras_start = len(positions) - len(self.columns)
            texts = positions[: extras_start - 1 if self.label else extras_start]
            extras = positions[extras_start:]
            for cells in itertools.chain([[pa.array([], pa.string())] * len(stream.header)], stream.in_blocks()):
                text = functools.reduce(_joined, [cells[i] for i in texts])
                label = (
                    pc.utf8_trim_whitespace(cells[positions[len(texts)]]) if self.label else pa.repeat("", len(text))
                )
                names = ["text", "label", *map(str, range(len(extras)))]
                table = pa.table([text, label, *(cells[i] for i in extras)], names)
                self._check_lengths(table, rows_before)
                rows_before += len(table)
                yield stream.header, cells, table

    def _check_lengths(self, table: pa.Table, rows_before: int) -> None:
        for column in (column for column in table.columns if column.nbytes > self.longest):
            if pc.max(pc.binary_length(column)).as_py() > self.longest:  # bytes are quicker to count
                lengths = pc.utf8_length(column).to_numpy()
                check_length(f"{self.name}: row {rows_before + lengths.argmax() + 1:,}", lengths.max(), self.longest)

    def _streams(self) -> Iterator[tuple[RowStream, Sequence[int]]]:
        """Yields each file's rows, with the positions in its header of the text, label and extra columns."""
        wanted = [*self.text, *filter(None, [self.label]), *self.columns]
        if self._pattern:
            for path in map(str, files.expand(self._pattern)):
                stream = files.read_table(path, wanted, len(self.text), self.dialect)
                yield stream, files.positions(path, stream.header, wanted)
        elif corpus := self.corpus:
            stream = RowStream(("text", "label"), (pair for split in self._splits for pair in corpus.read(split)))
            standard = ["text", "label"] if self.label else ["text"]
            yield stream, files.positions(self.name, stream.header, [*standard, *self.columns])
        elif self.name.startswith("tfds:"):
            yield RowStream(wanted, tfds_sets.read(self.name, wanted)), range(len(wanted))
        else:
            yield RowStream(wanted, parallel_files.read_rows(self.name, wanted, self.dialect)), range(len(wanted))

    def tables(self) -> Iterator[pa.Table]:
        """Yields every row, labelled or not, in Arrow tables."""
        return (table for *_, table in self.blocks() if len(table))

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


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """Joins two columns row by row, with a space between the cells unless one is empty."""
    gaps = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", " ")
    return pc.binary_join_element_wise(first, second, gaps)

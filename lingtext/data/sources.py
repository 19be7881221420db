"""One interface to every source of rows: files, folders, parallel files, published corpora and TFDS data sets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lingtext import files
from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_length, longest_line
from lingtext.core.settings import DEFAULTS, Settings
from lingtext.core.storage import digest, file_digest
from lingtext.core.stores import AnyPath, exists, is_folder, path_of
from lingtext.data import tfds_sets
from lingtext.data.corpora import CORPORA, PublishedCorpus, zhang
from lingtext.data.resources import Resource
from lingtext.data.reviews import accepted
from lingtext.files import RowStream, folders, parallel_files
from lingtext.files.columns import as_table
from lingtext.files.decoding import is_pipe
from lingtext.files.label_columns import as_label_cells
from lingtext.files.locations import files_under, relative_names
from lingtext.files.partitions import with_partitions
from lingtext.files.rows import Row, rows_of
from lingtext.files.sizes import estimated_rows
from lingtext.files.table import Block, MissingColumn, Parse, StringTable, joined

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


class Part(NamedTuple):
    """One file of a source. A source that is not made of tables, such as a corpus, is one part without a path."""

    path: AnyPath | None = None
    relative: str = ""  # the path from the folder that the source names, or that its files share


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
        return self._pattern == self.name and is_folder(self.name) and files.expand(self.name) == [path_of(self.name)]

    @property
    def _splits(self) -> list[str]:
        return self.name.partition(":")[2].split("+")

    @property
    def _pattern(self) -> str | None:
        """The path or glob pattern to read, or None for a corpus, a TFDS data set or parallel files."""
        if self.corpus or self.name.startswith("tfds:") or parallel_files.is_parallel(self.name):
            return None
        return str(_DEMO.get(self.name, self.name))

    def files(self) -> dict[str, AnyPath]:
        """Returns the files behind the source, by column if parallel, by name if documents, or by position."""
        if self.is_documents:
            return files_under(path_of(self.name))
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
            if not exists(path):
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

    def parts(self) -> list[Part]:
        """Returns the parts, each of which `open` can read without the others."""
        if not self._pattern or self.is_documents:
            return [Part()]
        paths = files.expand(self._pattern)
        return list(map(Part, paths, relative_names(self._pattern, paths)))

    def open(self, part: Part) -> RowStream:
        """Opens a part. The `wanted` columns of its blocks are the text, the label, and one for each of `columns`.

        A text is null if all its columns are missing. Any other missing value is "".
        """
        texts, labels = ["text"] if self.corpus else self.text, [self.label] if self.label else []
        try:
            stream = self._stream(part, texts, labels)
        except MissingColumn:
            if "," not in self.label or part.path is None:
                raise
            labels = [name.strip() for name in self.label.split(",")]  # the commas are not part of one column's name
            stream = self._stream(part, texts, labels)

        def parse_example(parse: Parse) -> Block:
            block = parse()
            text, rest = functools.reduce(joined, block.wanted[: len(texts)]), block.wanted[len(texts) :]
            if len(labels) > 1:
                label = as_label_cells(labels, rest[: len(labels)], block.place)
            else:
                label = pc.utf8_trim_whitespace(_filled(rest[0])) if labels else pa.repeat("", len(text))
            label = accepted(stream.name, stream.header, block.rows, self.label, label) if labels else label
            return block._replace(wanted=[text, label, *map(_filled, rest[len(labels) :])])

        return stream._replace(blocks=(functools.partial(parse_example, parse) for parse in stream.blocks))

    def _stream(self, part: Part, texts: Sequence[str], labels: Sequence[str]) -> RowStream:
        wanted = [*texts, *(["label"] if labels and self.corpus else labels), *self.columns]
        if part.path:
            name = str(part.path)
            read = functools.partial(files.read_table, name, text_columns=len(texts), dialect=self.dialect)
            return with_partitions(read, name, part.relative, wanted)
        if self._pattern:
            return folders.read(self.name, texts, self.label, wanted, self.dialect)
        header = wanted
        rows: Iterable[Sequence[str]]
        if corpus := self.corpus:
            header, rows = ["text", "label"], (pair for split in self._splits for pair in corpus.read(split))
        elif self.name.startswith("tfds:"):
            rows = tfds_sets.read(self.name, wanted)
        else:
            rows = parallel_files.read_rows(self.name, wanted, self.dialect)
        return StringTable(self.name, header, wanted, "row").stream_of(enumerate(rows, 1))

    def _sound_blocks(self) -> Iterator[tuple[Block, pa.Table]]:
        """Yields each block with the source's table of it. A bad row or too long a cell raises a UserError."""
        names = ["text", "label", *map(str, range(len(self.columns)))]
        for part in self.parts():
            for parse in self.open(part).blocks:
                if (block := parse()).faults:
                    raise UserError(next(iter(block.faults.values())))
                for column in (column for column in block.wanted if column.nbytes > self.longest):
                    if (pc.max(pc.binary_length(column)).as_py() or 0) > self.longest:  # bytes are quicker to count
                        lengths = pc.utf8_length(column).fill_null(0).to_numpy()
                        check_length(f"{block.place(int(lengths.argmax()))}: a text", lengths.max(), self.longest)
                yield block, pa.table(block.wanted, names)

    def blocks(self) -> Iterator[tuple[Sequence[str], Sequence[pa.Array], pa.Table]]:
        """Yields, for each block of rows, the names of its columns, each of them as strings, and the source's table.

        A missing value is null in the arrays. In the table it is "", except that a missing text is null.
        """
        for block, table in self._sound_blocks():
            cells = as_table(block.rows, as_text=True, name=self.name)
            yield cells.column_names, [column.combine_chunks() for column in cells.columns], table

    def place_of(self, label: str) -> str:
        """Returns where a label cell first occurs, as in "reviews.csv, line 7". It reads the source again."""
        for block, table in self._sound_blocks():
            if (row := pc.index(table["label"], label).as_py()) >= 0:
                return block.place(row)
        return self.name

    def tables(self) -> Iterator[pa.Table]:
        """Yields every row, labelled or not, in Arrow tables. A missing text is ""."""
        return (table.set_column(0, "text", _filled(table["text"])) for _, table in self._sound_blocks() if len(table))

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

"""Where rows come from: files, parallel files, `corpus:split` as in `semeval:2013train+2013dev`, or `tfds:...`."""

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
    name: str
    text: Sequence[str] = ("text",)  # a file's text columns, which are joined
    label: str = "label"  # "" where the rows have none
    columns: Sequence[str] = ()
    dialect: files.Dialect = files.Dialect()
    longest: int = DEFAULTS["limits"]["text_characters"]

    @classmethod
    def under(cls, settings: Settings, name: str, columns: Sequence[str] = (), labelled: bool = True) -> Source:
        """With the columns and the dialect of a config's `data` group."""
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
        """For a source that is a file or a pattern of files."""
        if self.corpus or self.name.startswith("tfds:") or parallel_files.is_parallel(self.name):
            return None
        return str(_DEMO.get(self.name, self.name))

    def files(self) -> dict[str, Path]:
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
            if not os.path.exists(path):  # where Path's would raise at a name that is too long
                raise UserError(f"{path}: no such file.")

    def digest(self) -> str:
        """Changes when the rows do. A corpus is pinned by the catalogue, so none of it is read."""
        if self.corpus:
            return digest([self.name, [file.sha256 for file in self.resources()]])
        if self.name == "-":
            raise UserError("Training reads its data more than once, so it needs a file and not standard input.")
        content = {name: [file_digest(path), path.suffixes[-2:]] for name, path in self.files().items()}
        reading = ["number:" in self.name, list(self.text), self.label, dataclasses.astuple(self.dialect)]
        return digest([content or tfds_sets.digest(self.name), reading])

    def blocks(self) -> Iterator[tuple[Sequence[str], Sequence[pa.Array], pa.Table]]:
        """A header, some rows' cells under it, and their columns of a Row. Each file's first block has no rows."""
        before = 0
        for table, found in self._tables():
            texts, others = (
                found[: len(found) - len(self.columns) - bool(self.label)],
                found[len(found) - len(self.columns) :],
            )
            for cells in itertools.chain([[pa.array([], pa.string())] * len(table.header)], table.in_blocks()):
                text = functools.reduce(_joined, [cells[i] for i in texts])
                label = pc.utf8_trim_whitespace(cells[found[len(texts)]]) if self.label else pa.repeat("", len(text))
                names = ["text", "label", *map(str, range(len(others)))]
                rows = pa.table([text, label, *(cells[i] for i in others)], names)
                self._check_lengths(rows, before)
                before += len(rows)
                yield table.header, cells, rows

    def _check_lengths(self, rows: pa.Table, before: int) -> None:
        for column in (column for column in rows.columns if column.nbytes > self.longest):
            if pc.max(pc.binary_length(column)).as_py() > self.longest:  # bytes are quicker to count
                lengths = pc.utf8_length(column).to_numpy()
                check_length(f"{self.name}: row {before + lengths.argmax() + 1:,}", lengths.max(), self.longest)

    def _tables(self) -> Iterator[tuple[RowStream, Sequence[int]]]:
        """Each file, and where its text, label and further columns are."""
        wanted = [*self.text, *filter(None, [self.label]), *self.columns]
        if self._pattern:
            for path in map(str, files.expand(self._pattern)):
                table = files.read_table(path, wanted, len(self.text), self.dialect)
                yield table, files.positions(path, table.header, wanted)
        elif corpus := self.corpus:
            table = RowStream(("text", "label"), (pair for split in self._splits for pair in corpus.read(split)))
            yield (
                table,
                files.positions(self.name, table.header, ["text", *["label"] * bool(self.label), *self.columns]),
            )
        elif self.name.startswith("tfds:"):
            yield RowStream(wanted, tfds_sets.read(self.name, wanted)), range(len(wanted))
        else:
            yield RowStream(wanted, parallel_files.read_rows(self.name, wanted, self.dialect)), range(len(wanted))

    def tables(self) -> Iterator[pa.Table]:
        """Every row, with a label or not, in the columns of a Row."""
        return (table for *_, table in self.blocks() if len(table))

    def labelled(self) -> Iterator[pa.Table]:
        """The rows that have a label."""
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
        return rows_of(self.tables())

    def examples(self) -> Iterator[Row]:
        return rows_of(self.labelled())

    def texts(self) -> Iterator[str]:
        """The text of every row."""
        return (row[0] for row in dataclasses.replace(self, label="", columns=()).rows())


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """With a space between, unless one is empty."""
    gaps = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", " ")
    return pc.binary_join_element_wise(first, second, gaps)

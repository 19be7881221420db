"""Where rows come from: a file, parallel files, `corpus:split` as in `semeval:2013train+2013dev`, or `tfds:...`."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from lingtext.data import files, parallel_files, tfds_sets
from lingtext.data.corpora import CORPORA, PublishedCorpus
from lingtext.errors import UserError
from lingtext.storage import digest, file_digest

log = logging.getLogger(__name__)
T = TypeVar("T")

# The text, the label, and then a cell for each of the source's further columns.
Row = tuple[str, ...]

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    text: Sequence[str] = ("text",)  # a file's text columns, which are joined
    label: str = "label"  # "" where the rows have none
    columns: Sequence[str] = ()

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
    def _files(self) -> dict[str, Path]:
        if self.corpus or self.name == "-" or self.name.startswith("tfds:"):
            return {}
        if parallel_files.is_parallel(self.name):
            return parallel_files.paths(self.name)
        return {"": _DEMO.get(self.name, Path(self.name))}

    def check_exists(self) -> None:
        for path in self._files.values():
            if not path.exists():
                raise UserError(f"{path}: no such file.")

    def digest(self) -> str:
        """Changes when the rows do. A corpus is pinned by the catalogue, so none of it is read."""
        if corpus := self.corpus:
            return digest([self.name, [file.sha256 for split in self._splits for file in corpus.resources(split)]])
        if self.name == "-":
            raise UserError("Training reads its data more than once, so it needs a file and not standard input.")
        content = {name: file_digest(path) for name, path in self._files.items()} or tfds_sets.digest(self.name)
        return digest([content, "number:" in self.name, list(self.text), self.label])

    def texts(self) -> Iterator[str]:
        """The text of every row."""
        return (row[0] for row in dataclasses.replace(self, label="", columns=()).rows())

    def rows(self) -> Iterator[Row]:
        """Every row, with a label or not."""
        if corpus := self.corpus:
            if set(self.columns) - {"text"}:
                raise UserError(f"{self.name} has only a text and a label, and no column {self.columns[0]!r}.")
            pairs = (pair for split in self._splits for pair in corpus.read(split))
            return ((*pair, pair[0]) for pair in pairs) if self.columns else pairs

        wanted = [*self.text, *filter(None, [self.label]), *self.columns]
        cells: Iterable[Sequence[str]]
        if self.name.startswith("tfds:"):
            cells = tfds_sets.read(self.name, wanted)
        elif parallel_files.is_parallel(self.name):
            cells = parallel_files.read_rows(self.name, wanted)
        else:
            cells = files.read_rows(str(self._files.get("", "-")), wanted, len(self.text))
        texts, others = len(self.text), len(wanted) - len(self.columns)
        return ((" ".join(row[:texts]), row[texts].strip() if self.label else "", *row[others:]) for row in cells)

    def examples(self) -> Iterator[Row]:
        """The rows that have a label."""
        labelled = blank = 0
        for row in self.rows():
            if row[1]:
                labelled += 1
                yield row
            else:
                blank += 1
        if not labelled:
            raise UserError(f"{self.name} has no labelled rows.")
        if blank:
            log.warning("%s: set aside %d rows with a blank label.", self.name, blank)


def in_shards(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(rows)
    while shard := list(itertools.islice(iterator, size)):
        yield shard

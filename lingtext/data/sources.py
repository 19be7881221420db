"""Where rows come from. A source is a file's path, or `corpus:split` as in `semeval:2013train+2013dev`."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from lingtext.data import files
from lingtext.data.corpora import CORPORA, PublishedCorpus
from lingtext.errors import UserError
from lingtext.storage import digest, file_digest

log = logging.getLogger(__name__)
T = TypeVar("T")

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    text: Sequence[str] = ("text",)  # a file's text columns, which are joined
    label: str = "label"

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
    def _splits(self) -> list[str]:
        return self.name.partition(":")[2].split("+")

    @property
    def _file(self) -> str:
        return str(_DEMO.get(self.name, self.name))

    def check_exists(self) -> None:
        if not self.corpus and self.name != "-" and not Path(self._file).exists():
            raise UserError(f"{self.name}: no such file.")

    def digest(self) -> str:
        """Changes when the rows do. A corpus is pinned by the catalogue, so none of it is read."""
        if corpus := self.corpus:
            return digest([self.name, [file.sha256 for split in self._splits for file in corpus.resources(split)]])
        if self.name == "-":
            raise UserError("Training reads its data more than once, so it needs a file and not standard input.")
        return digest([file_digest(Path(self._file)), list(self.text), self.label])

    def texts(self) -> Iterator[str]:
        """The text of every row."""
        if corpus := self.corpus:
            return (text for split in self._splits for text, _ in corpus.read(split))
        return map(" ".join, files.read_rows(self._file, self.text))

    def examples(self) -> Iterator[tuple[str, str]]:
        """The text and label of each row that has a label."""
        if corpus := self.corpus:
            rows = (row for split in self._splits for row in corpus.read(split))
        elif files.is_plain_text(self._file):
            raise UserError(f"{self.name} is plain text, without labels. Give a .csv, .tsv or .jsonl file.")
        else:
            cells = files.read_rows(self._file, [*self.text, self.label])
            rows = ((" ".join(row[:-1]), row[-1].strip()) for row in cells)
        labelled = blank = 0
        for text, label in rows:
            labelled += bool(label)
            blank += not label
            if label:
                yield text, label
        if not labelled:
            raise UserError(f"{self.name} has no labelled rows.")
        if blank:
            log.warning("%s: set aside %d rows with a blank label.", self.name, blank)


def in_shards(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(rows)
    while shard := list(itertools.islice(iterator, size)):
        yield shard

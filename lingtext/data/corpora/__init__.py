"""Readers for the published corpora, by name."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from lingtext.core.storage import digest
from lingtext.data.corpora import emoji, semeval, sentiment140, zhang
from lingtext.data.resources import Resource


class PublishedCorpus(Protocol):
    """The interface of a corpus's reader, which may be a module or an object."""

    @property
    def SPLITS(self) -> Sequence[str]: ...

    @property
    def LABELS(self) -> Sequence[str]: ...

    def resources(self, split: str) -> list[Resource]:
        """Returns the files that `read` would use, without downloading them."""

    def is_sample(self, split: str) -> bool:
        """Returns whether `read` gives only a sample, on which scores do not compare with published ones."""

    def read(self, split: str) -> Iterator[tuple[str, str]]:
        """Yields each row's text and label. The label is "" if the row has none."""


CORPORA: dict[str, PublishedCorpus] = {
    "semeval": semeval,
    "sentiment140": sentiment140,
    "emoji": emoji,
    **{corpus.name: corpus for corpus in zhang.CORPORA},
}


def edition(corpus: PublishedCorpus) -> str:
    """Returns a digest of the files behind all the corpus's splits, which tells a sample from the full corpus."""
    return digest([file.sha256 for split in corpus.SPLITS for file in corpus.resources(split)])

"""Readers for the published corpora, by name."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from lingtext.core.storage import digest
from lingtext.data.corpora import emoji, semeval, sentiment140, zhang
from lingtext.data.resources import Resource


class PublishedCorpus(Protocol):
    """What a reader has, be it a module or an object."""

    @property
    def SPLITS(self) -> Sequence[str]: ...

    @property
    def LABELS(self) -> Sequence[str]: ...

    def resources(self, split: str) -> list[Resource]:
        """The files that `read` would use, without downloading them. Their digests change when the rows do."""

    def is_sample(self, split: str) -> bool:
        """Whether `read` gives only a sample, on which scores do not compare with published ones."""

    def read(self, split: str) -> Iterator[tuple[str, str]]:
        """Each row's text and label, which is "" where it has none."""


CORPORA: dict[str, PublishedCorpus] = {
    "semeval": semeval,
    "sentiment140": sentiment140,
    "emoji": emoji,
    **{corpus.name: corpus for corpus in zhang.CORPORA},
}


def edition(corpus: PublishedCorpus) -> str:
    """A digest of the files that all its splits would be read from."""
    return digest([file.sha256 for split in corpus.SPLITS for file in corpus.resources(split)])

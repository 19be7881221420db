"""Keeps tokenised texts on disk, so that they can be read several times without being held in memory."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from lingtext.core.parallel import in_parallel
from lingtext.core.storage import load_state, save_state
from lingtext.text.corpus import Corpus, Reiterable

T = TypeVar("T")


class Shards(Iterable[Corpus]):
    """Saves one Corpus for each item in `folder`, and loads them one at a time when it is iterated.

    `read` makes the Corpus from an item, and may be left out if the items are corpora. It is not called for a shard
    that an interrupted run has already saved.
    """

    def __init__(self, folder: Path, items: Iterable[T], read: Callable[[T], Corpus] | None = None) -> None:
        def save(numbered: tuple[int, T]) -> Path:
            number, item = numbered
            path = folder / str(number)
            if not (path / "state.json").exists():  # that file is written last
                corpus = read(item) if read else item
                assert isinstance(corpus, Corpus)
                save_state(path, corpus.state())
            return path

        self._paths = list(in_parallel(save, enumerate(items)))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> Corpus:
        return Corpus.from_state(load_state(self._paths[number], mapped=True))

    def __iter__(self) -> Iterator[Corpus]:
        return map(self.__getitem__, range(len(self)))

    def mapped(self, function: Callable[[int, Corpus], Corpus]) -> Iterable[Corpus]:
        """Applies a function to each shard's number and corpus, lazily. The result can be iterated more than once."""
        return Reiterable(lambda number: function(number, self[number]), range(len(self)))

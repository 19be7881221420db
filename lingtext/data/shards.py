"""A tokenised split, to be gone through several times."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from lingtext.storage import load_state, save_state
from lingtext.text.corpus import Corpus

_TOKENS_IN_MEMORY = 20_000_000


class Shards(Iterable[Corpus]):
    """Keeps the first shards in memory and the rest on disk, so that memory does not follow the corpus."""

    def __init__(self, folder: Path, shards: Iterable[Corpus]) -> None:
        self._shards: list[Corpus | Path] = []
        tokens = 0
        for number, corpus in enumerate(shards):
            tokens += len(corpus.ids) + len(corpus)
            if tokens <= _TOKENS_IN_MEMORY:
                self._shards.append(corpus)
            else:
                save_state(folder / str(number), corpus.state())
                self._shards.append(folder / str(number))

    def __len__(self) -> int:
        return len(self._shards)

    def __iter__(self) -> Iterator[Corpus]:
        return (Corpus.from_state(load_state(each)) if isinstance(each, Path) else each for each in self._shards)

"""Tokenised texts that are kept on disk to be gone through several times, so that memory stays flat."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from lingtext.core.parallel import in_parallel
from lingtext.core.storage import load_state, save_state
from lingtext.text.corpus import Corpus


class Shards(Iterable[Corpus]):
    """What `read` makes of each item. A shard that an interrupted run left in the folder is not made again."""

    def __init__(self, folder: Path, items: Iterable[Any], read: Callable[[Any], Corpus] = lambda item: item) -> None:
        def keep(numbered: tuple[int, Any]) -> Path:
            path = folder / str(numbered[0])
            if not (path / "state.json").exists():  # it is written last
                save_state(path, read(numbered[1]).state())
            return path

        self._paths = list(in_parallel(keep, enumerate(items)))

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Corpus]:
        return (Corpus.from_state(load_state(path)) for path in self._paths)

"""Keeps tokenised texts, in memory or else on disk, so that they can be read several times."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from lingtext.core.parallel import in_parallel
from lingtext.core.storage import State, load_state, save_state
from lingtext.text.corpus import Corpus, Reiterable

T = TypeVar("T")

# A shard stays in memory, unless those before it have taken this much, or it took so long that a kill must not lose it.
_MOST_BYTES, _SECONDS_WORTH_SAVING = 200_000_000, 2.0


class Shards(Iterable[Corpus]):
    """Keeps one Corpus for each item. Those that it saves in `folder` are loaded one at a time when it is iterated.

    `read` makes the Corpus from an item, together with any notes on it. It may be left out if the items are corpora,
    and is not called for a shard that an interrupted run has already saved.
    """

    def __init__(
        self, folder: Path, items: Iterable[T], read: Callable[[T], tuple[Corpus, State]] | None = None
    ) -> None:
        def made(numbered: tuple[int, T]) -> tuple[Path, State | None]:
            (number, item), started = numbered, time.monotonic()
            if ((path := folder / str(number)) / "state.json").exists():  # that file is written last
                return path, None
            corpus, notes = read(item) if read else (item, {})
            assert isinstance(corpus, Corpus)
            state = {"corpus": corpus.state(), "notes": notes}
            if held < _MOST_BYTES and time.monotonic() - started < _SECONDS_WORTH_SAVING:
                return path, state
            save_state(path, state)
            return path, None

        self._shards, held = list[Path | State](), 0
        for path, state in in_parallel(made, enumerate(items)):
            self._shards.append(state or path)
            held += _size_of(state)

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, number: int) -> Corpus:
        return Corpus.from_state(self._state(number)["corpus"])

    def __iter__(self) -> Iterator[Corpus]:
        return map(self.__getitem__, range(len(self)))

    def notes(self) -> Iterator[State]:
        return (self._state(number)["notes"] for number in range(len(self)))

    def mapped(self, function: Callable[[int, Corpus], Corpus]) -> Iterable[Corpus]:
        """Applies a function to each shard's number and corpus, lazily. The result can be iterated more than once."""
        return Reiterable(lambda number: function(number, self[number]), range(len(self)))

    def _state(self, number: int) -> State:
        return load_state(shard, mapped=True) if isinstance(shard := self._shards[number], Path) else shard


def _size_of(state: object) -> int:
    return sum(map(_size_of, state.values())) if isinstance(state, dict) else getattr(state, "nbytes", 0)

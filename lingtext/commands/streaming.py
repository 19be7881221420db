"""Groups the rows of a pipe as they arrive, so that a lone row is answered at once and a flood is still batched."""

import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

R = TypeVar("R", bound=Sequence[str | None])

# A batch ends at this many characters, counting `_ROW_COST` more for each row. A few batches are read ahead.
_BATCH_CHARACTERS, _ROW_COST, _BATCHES_AHEAD = 1 << 21, 100, 4
_END: Any = object()


def bursts(rows: Iterable[R]) -> Iterator[Iterator[list[R]]]:
    """Yields bursts of batches. A burst starts when a row arrives, and ends when none is waiting, so it never blocks.

    A thread does the reading. An error that it meets is raised here, after the rows before it.
    """
    arrived: queue.SimpleQueue[R | None] = queue.SimpleQueue()  # None ends a batch
    room, ended, errors = threading.Semaphore(_BATCHES_AHEAD), threading.Event(), list[Exception]()

    def read() -> None:
        size = 0
        try:
            for row in rows:
                arrived.put(row)
                for cell in row:
                    size += len(cell or "") + _ROW_COST
                if size > _BATCH_CHARACTERS:
                    arrived.put(None)
                    room.acquire()
                    size = 0
        except Exception as error:
            errors.append(error)
        arrived.put(_END)

    def burst() -> Iterator[list[R]]:
        batch = []
        while True:
            row = arrived.get()
            if row is _END:
                ended.set()
            elif row is None:
                room.release()
            else:
                batch.append(row)
            if (is_last := arrived.empty()) or row is None:
                yield batch
                batch = []
            if is_last:
                return

    threading.Thread(target=read, name="lingtext input", daemon=True).start()
    while not ended.is_set():
        yield burst()
    if errors:
        raise errors[0]

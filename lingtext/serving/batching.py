"""Joins concurrent requests into batches, since a call of the model costs far more than one more text in it."""

import asyncio
import collections
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from starlette.exceptions import HTTPException

from lingtext.serving.bodies import Limits, Query

_CHARACTERS_A_TEXT = 100  # a text costs about as much as this many more characters
_BATCH_WORK = 50_000  # a batch takes no further request past this
_SECONDS_ON_THE_LOOP = 0.005


class _Waiting(NamedTuple):
    query: Query
    answer: asyncio.Future[bytes]
    deadline: float


def overloaded() -> HTTPException:
    return HTTPException(503, "The server is overloaded. Try again shortly.", {"retry-after": "1"})


class Batcher:
    """Runs one batch at a time. A batch is whatever has arrived meanwhile, so no request waits for it to fill.

    `answer` returns the response body of each query, and `on_batch` is told how many texts each batch had.
    """

    def __init__(
        self, answer: Callable[[Sequence[Query]], list[bytes]], limits: Limits, on_batch: Callable[[int], None]
    ) -> None:
        self._answer, self._limits, self._on_batch = answer, limits, on_batch
        self._queue = collections.deque[_Waiting]()
        self._running: asyncio.Task[None] | None = None
        # Handing a batch to a thread takes longer than a quick model does, so up to this much work stays on the loop.
        self._work_on_the_loop = 0.0

    def time_with(self, query: Query) -> None:
        """Measures how quick the warm model is on a typical batch."""
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            self._answer([query])
            seconds.append(time.perf_counter() - start)
        if min(seconds) < _SECONDS_ON_THE_LOOP:
            self._work_on_the_loop = _work(query) * _SECONDS_ON_THE_LOOP / min(seconds)

    def submit(self, query: Query) -> asyncio.Future[bytes]:
        """Returns the query's response body, as a future. It fails with status 503 if the query waits for too long."""
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._queue.append(_Waiting(query, answer, loop.time() + self._limits.waiting_seconds))
        if self._running is None:
            # The task starts after the handlers of the other requests that have arrived, so they join its batch.
            self._running = loop.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        try:
            while batch := self._next_batch():
                await self._run(batch)
                if self._queue:
                    await asyncio.sleep(0)  # lets the finished responses go out
        finally:
            self._running = None

    def _next_batch(self) -> list[_Waiting]:
        batch, work, now = [], 0, asyncio.get_running_loop().time()
        while self._queue and work < _BATCH_WORK:
            waiting = self._queue.popleft()
            if now <= waiting.deadline:
                batch.append(waiting)
                work += _work(waiting.query)
            elif not waiting.answer.cancelled():
                waiting.answer.set_exception(overloaded())
        return batch

    async def _run(self, batch: list[_Waiting]) -> None:
        queries = [waiting.query for waiting in batch]
        try:
            is_quick = sum(map(_work, queries)) <= self._work_on_the_loop
            bodies = self._answer(queries) if is_quick else await asyncio.to_thread(self._answer, queries)
        except Exception as error:
            if len(batch) > 1:  # one request's bad cell must not fail the others
                await self._run(batch[: len(batch) // 2])
                await self._run(batch[len(batch) // 2 :])
            elif not batch[0].answer.cancelled():
                batch[0].answer.set_exception(error)
            return
        self._on_batch(sum(len(query.rows) for query in queries))
        for waiting, body in zip(batch, bodies, strict=True):
            if not waiting.answer.cancelled():
                waiting.answer.set_result(body)


def _work(query: Query) -> int:
    """Estimates the time that a query takes, as a number of characters."""
    return query.characters + _CHARACTERS_A_TEXT * len(query.rows)

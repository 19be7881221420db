"""Joins concurrent requests into batches, since a call of the model costs far more than one more text in it."""

import asyncio
import bisect
import collections
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from starlette.exceptions import HTTPException

from lingtext.serving.bodies import Limits, Query

_CHARACTERS_A_TEXT = 100  # a text costs about as much as this many more characters
_BATCH_WORK = 50_000  # in characters, as `_work` counts them. A batch with this much takes no further request.
_SECONDS_ON_THE_LOOP = 0.005  # a batch that is expected to take less runs on the event loop, without a thread
_LANE_LIMITS = (_BATCH_WORK, 16 * _BATCH_WORK)  # the most work in a request of each lane but the last


class _Waiting(NamedTuple):
    query: Query
    answer: asyncio.Future[bytes]
    deadline: float


class _Lane:
    """The queue of the requests of one range of sizes, and the thread that runs their slower batches."""

    def __init__(self) -> None:
        self.queue = collections.deque[_Waiting]()
        self.running: asyncio.Task[None] | None = None
        self.thread = ThreadPoolExecutor(1, "lingtext-lane")  # it starts with its first batch, so after any fork


def overloaded() -> HTTPException:
    return HTTPException(503, "The server is overloaded. Try again shortly.", {"retry-after": "1"})


class Batcher:
    """Runs one batch at a time in each lane. A batch is whatever has arrived meanwhile, so none waits to be filled.

    Requests are sorted into lanes by their size, so that a small one never waits behind a large one.

    `answer` returns the response body of each query, and `on_batch` is told how many texts each batch had.
    """

    def __init__(
        self, answer: Callable[[Sequence[Query]], list[bytes]], limits: Limits, on_batch: Callable[[int], None]
    ) -> None:
        self._answer, self._limits, self._on_batch = answer, limits, on_batch
        self._lanes = [_Lane() for _ in range(len(_LANE_LIMITS) + 1)]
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
        answer, lane = loop.create_future(), self._lanes[bisect.bisect_left(_LANE_LIMITS, _work(query))]
        lane.queue.append(_Waiting(query, answer, loop.time() + self._limits.waiting_seconds))
        if lane.running is None:
            # The task starts after the handlers of the other requests that have arrived, so they join its batch.
            lane.running = loop.create_task(self._drain(lane))
        return answer

    async def _drain(self, lane: _Lane) -> None:
        try:
            while batch := self._next_batch(lane):
                await self._run(lane, batch)
                if lane.queue:
                    await asyncio.sleep(0)  # lets the finished responses go out
        finally:
            lane.running = None

    def _next_batch(self, lane: _Lane) -> list[_Waiting]:
        batch, work, now = [], 0, asyncio.get_running_loop().time()
        while lane.queue and work < _BATCH_WORK:
            waiting = lane.queue.popleft()
            if now <= waiting.deadline:
                batch.append(waiting)
                work += _work(waiting.query)
            elif not waiting.answer.cancelled():
                waiting.answer.set_exception(overloaded())
        return batch

    async def _run(self, lane: _Lane, batch: list[_Waiting]) -> None:
        queries = [waiting.query for waiting in batch]
        try:
            if sum(map(_work, queries)) <= self._work_on_the_loop:
                bodies = self._answer(queries)
            else:
                bodies = await asyncio.get_running_loop().run_in_executor(lane.thread, self._answer, queries)
        except Exception as error:
            if len(batch) > 1:  # one request's bad cell must not fail the others
                await self._run(lane, batch[: len(batch) // 2])
                await self._run(lane, batch[len(batch) // 2 :])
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

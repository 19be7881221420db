"""Handles a POST request: checks its token, reads its body, queues it for the model and sends the response.

This is plain ASGI, since Starlette's Request and Response objects would take longer than a quick model does.
"""

import asyncio
import contextlib
import hmac
import logging
import time
from collections.abc import Callable, Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from lingtext.core.errors import UserError
from lingtext.files.table import as_cell
from lingtext.serving.batching import Batcher, overloaded
from lingtext.serving.bodies import Limits, Query, check_size
from lingtext.serving.metrics import Metrics

log = logging.getLogger(__name__)

_BODIES_HELD = 10  # an endpoint holds at most this many times the bytes of the largest body
_BYTES_ON_THE_LOOP = 100_000  # a larger body is parsed on a thread, so that other requests go on
_SECONDS_FOR_A_BODY = 30
_SECONDS_TO_DISCARD = 5


def check_token(scope: Scope, token: bytes) -> None:
    """Raises an HTTPException with status 401 unless the request bears the token, or the server has none."""
    if token:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), token):
            message = "This server needs its token, in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"www-authenticate": "Bearer"})


class Endpoint:
    """The ASGI application of /predict or /explain. Each has its own queue, so that neither holds up the other."""

    def __init__(
        self,
        path: str,
        parse: Callable[[bytes], Query],
        batcher: Batcher,
        limits: Limits,
        metrics: Metrics,
        token: bytes,
    ) -> None:
        self._path, self._parse, self._batcher = path, parse, batcher
        self._limits, self._metrics, self._token = limits, metrics, token
        self._waiting = self._bytes_held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, body = time.perf_counter(), _Body(receive)
        status, headers = 200, dict[str, str]()
        try:
            content = await self._answer(scope, body)
        except Exception as error:
            refusal = _as_refusal(error)
            status, headers = refusal.status_code, dict(refusal.headers or {})
            content = msgspec.json.encode({"error": as_cell(refusal.detail)})
        finally:
            self._bytes_held -= body.size
        self._metrics.count_request(self._path, status, time.perf_counter() - start)
        await _respond(send, status, headers, content, body)

    async def _answer(self, scope: Scope, body: "_Body") -> bytes:
        check_token(scope, self._token)
        check_size("body_bytes", int(dict(scope["headers"]).get(b"content-length", 0)), self._limits.body_bytes)
        content = await self._read(body)
        if self._waiting >= self._limits.waiting_requests:
            raise overloaded()
        self._count_waiting(1)
        try:
            is_small = len(content) <= _BYTES_ON_THE_LOOP
            query = self._parse(content) if is_small else await asyncio.to_thread(self._parse, content)
            return await self._batcher.submit(query)
        finally:
            self._count_waiting(-1)

    async def _read(self, body: "_Body") -> bytes:
        content = self._hold(await body.next(), body)
        if body.is_complete:  # as most are, which spares them a timer
            return content
        chunks = [content]
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                while not body.is_complete:
                    chunks.append(self._hold(await body.next(), body))
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {_SECONDS_FOR_A_BODY} seconds.") from None
        return b"".join(chunks)

    def _hold(self, chunk: bytes, body: "_Body") -> bytes:
        """Counts a chunk towards the limits on one body and on all that are held, and returns it."""
        body.size += len(chunk)
        self._bytes_held += len(chunk)
        check_size("body_bytes", body.size, self._limits.body_bytes)
        if self._bytes_held > _BODIES_HELD * self._limits.body_bytes:
            raise overloaded()
        return chunk

    def _count_waiting(self, change: int) -> None:
        self._waiting += change
        self._metrics.set_waiting(self._path, self._waiting)


class _Body:
    """A request's body, as it arrives."""

    def __init__(self, receive: Receive) -> None:
        self._receive, self.size, self.is_complete = receive, 0, False

    async def next(self) -> bytes:
        """Returns the next chunk. The body of a client that has gone ends there, and so fails to parse."""
        message = await self._receive()
        self.is_complete = not message.get("more_body")
        return message.get("body", b"")


def _as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, UserError):
        return HTTPException(422, str(error))
    log.error("A request failed.", exc_info=error)
    return HTTPException(500, "The model failed on this request. The server's log has the cause.")


async def _respond(send: Send, status: int, headers: Mapping[str, str], content: bytes, body: _Body) -> None:
    fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    fields += [(name.encode(), value.encode()) for name, value in headers.items()]
    if not body.is_complete:
        fields.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": content, "more_body": not body.is_complete})
    if not body.is_complete:
        # A client that is still sending would see a broken pipe, and not the refusal, if the connection closed now.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_DISCARD):
                while not body.is_complete:
                    await body.next()
        await send({"type": "http.response.body"})

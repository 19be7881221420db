"""The server's routes, as a Starlette application. docs/serving.md describes each."""

import base64
import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Sequence

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from lingtext.core.version import __version__
from lingtext.inference.classifier import Classifier
from lingtext.pages.rendering import rendered
from lingtext.serving import answers
from lingtext.serving.batching import Batcher
from lingtext.serving.bodies import ExplainBody, Limits, PredictBody, Query, parse
from lingtext.serving.endpoint import Endpoint, check_token
from lingtext.serving.hosts import for_hosts, for_origins
from lingtext.serving.metrics import Metrics
from lingtext.serving.openapi import openapi
from lingtext.text.parts import split_columns

log = logging.getLogger(__name__)

_SAMPLE = "The café’s 2 new owners weren't very kind, but I love it! Is it open today? :)"


class Application:
    """One model's server. `asgi` answers the requests for `hosts`, once `warm_up` has been called."""

    def __init__(
        self, model: Classifier, token: str, workers: int, hosts: Sequence[str], origins: Sequence[str] = ()
    ) -> None:
        self._model, self.metrics, self._limits = model, Metrics(workers), Limits.from_environment()
        self._token = os.fsencode(token)
        self._batchers: dict[str, Batcher] = {}
        routes = []
        for path, kind, answer in (
            ("/predict", PredictBody, answers.predicted),
            ("/explain", ExplainBody, answers.explained),
        ):
            on_batch = functools.partial(self.metrics.count_batch, path)
            batcher = self._batchers[path] = Batcher(functools.partial(answer, model), self._limits, on_batch)
            read = functools.partial(
                parse, kind=kind, model=model, limits=self._limits, longest=model.limits.text_characters
            )
            endpoint = Endpoint(path, read, batcher, self._limits, self.metrics, self._token)
            routes.append(Route(path, endpoint, methods=["POST"]))
        # A health check has no token, and the page asks for it.
        routes += [
            self._get("/", _page, needs_token=False),
            self._get("/health", lambda: JSONResponse({"status": "ok"}), needs_token=False),
            self._get("/model", lambda: JSONResponse(self._description())),
            self._get("/metrics", lambda: Response(generate_latest(self.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)),
            self._get("/openapi.json", lambda: JSONResponse(openapi(model, needs_token=bool(token)))),
        ]
        routed = Starlette(routes=routes, exception_handlers={HTTPException: _refuse})
        self.asgi = for_hosts(for_origins(routed, origins), hosts)

    def warm_up(self) -> None:
        """Runs the model on made-up texts, so that no request waits for code to compile or tables to be built."""
        model = self._model
        text = _SAMPLE[: model.limits.text_characters]
        others, own = split_columns(model.data_columns)
        row = (text, "", *[""] * len(others), *[text] * len(own))
        one, many = (Query([row] * n, len(text) * n, model.readout()) for n in (1, 32))
        try:
            (answers.explained if model.can_explain else answers.predicted)(model, [one])
            self._batchers["/predict"].time_with(many)
        except Exception as error:
            if not others:
                raise
            log.warning("The first request may be slow, since a row with blank columns failed: %s", error)

    def _get(self, path: str, respond: Callable[[], Response], needs_token: bool = True) -> Route:
        async def endpoint(request: Request) -> Response:
            check_token(request.scope, self._token if needs_token else b"")
            return respond()

        return Route(path, endpoint)

    def _description(self) -> dict[str, object]:
        model = self._model
        return {
            "task": model.settings.task,
            "labels": model.labels,
            "head": model.head,
            "threshold": model.threshold,
            "text_columns": model.settings.data.text,
            "other_columns": split_columns(model.data_columns)[0],
            "can_explain": model.can_explain,
            "limits": dataclasses.asdict(self._limits) | {"text_characters": model.limits.text_characters},
            "version": __version__,
        }


def _page() -> Response:
    """Returns the page, with a policy that lets a browser run no other script and reach no other server."""
    page = rendered("server.html")
    script = page.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
    return HTMLResponse(page, headers={"content-security-policy": f"default-src 'none'; {policy}"})


async def _refuse(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)

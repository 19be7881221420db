"""Runs the HTTP application under uvicorn, in this process or in several that are forked from it."""

import contextlib
import importlib.util
import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence

from lingtext.core.errors import UserError
from lingtext.inference.classifier import Classifier

log = logging.getLogger(__name__)

_PACKAGES = ("msgspec", "prometheus_client", "starlette", "uvicorn")


def serve(
    model: Classifier,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    on_ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
    allow_host: Sequence[str] = (),
    allow_origin: Sequence[str] = (),
) -> None:
    """Answers requests until a signal or `stop` ends it. `lingtext.serve` describes the arguments."""
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise UserError(
            f"The server needs {', '.join(missing)}. Install the extra: pip install '.[serve]', or for the light "
            "install './packaging/predict[serve]'"
        )
    from lingtext.serving.application import Application
    from lingtext.serving.workers import run_workers

    if workers < 1:
        raise UserError(f"workers is {workers}, but must be at least 1.")
    token = os.environ.get("LINGTEXT_TOKEN", "").strip()
    # The port is taken first, so that a clash is reported at once. Early connections wait until the model is warm.
    with contextlib.closing(_listener(host, port)) as listener:
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        names, origins = ([each] if isinstance(each, str) else each for each in (allow_host, allow_origin))
        # Beyond loopback the server has names that it cannot know, unless it is told them.
        application = Application(model, token, workers, [host, *names] if is_local or names else ["*"], origins)
        if not (token or is_local):
            log.warning("Anyone who can reach %s can use the model. Set LINGTEXT_TOKEN to require a token.", host)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        run_workers(application, listener, workers, lambda: (on_ready or _announce)(url), stop or threading.Event())


def _announce(url: str) -> None:
    print(f"Serving at {url}", flush=True)


def _listener(host: str, port: int) -> socket.socket:
    if not host or not 0 <= port < 2**16:
        raise UserError(f"Cannot listen on {host!r}, port {port}. Give an address, and a port from 0 to 65535.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}.") from None
    # Connections inherit this. Without it, a response's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""Refuses a request whose Host header is not one of the server's names, and admits the pages of the sites named.

A web page can point a name of its own at 127.0.0.1, and the browser then lets it read that server's responses. Such a
request differs from the user's own only in that header.
"""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from lingtext.core.errors import UserError


def for_hosts(application: ASGIApp, names: Sequence[str]) -> ASGIApp:
    """Returns an application that answers only to localhost, to loopback addresses and to `names`, at any port."""
    if "*" in names:
        return application
    for name in names:
        if not _host_in(name) or "/" in name or "*" in name:
            raise UserError(f"--allow_host takes names such as models.example.org, or * for all, and not {name!r}.")
    allowed = {"localhost", *map(_host_in, names)}

    @functools.lru_cache(64)
    def is_allowed(header: bytes) -> bool:
        host = _host_in(header.decode("latin-1"))
        with contextlib.suppress(ValueError):
            return host in allowed or ipaddress.ip_address(host).is_loopback
        return False

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        for key, value in scope["headers"]:  # a request without the header is not from a browser
            if key == b"host" and not is_allowed(value):
                message = f"This server does not answer to {value.decode('latin-1')!r}. Add that name to --allow_host."
                return await JSONResponse({"error": message}, 403)(scope, receive, send)
        await application(scope, receive, send)

    return checked


def for_origins(application: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Returns an application whose answers a browser lets the pages of `origins` read."""
    # A browser sends an origin in lower case, without a path or its scheme's usual port.
    spelt = [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each.lower().rstrip("/")) for each in origins]
    for origin in spelt:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[][a-z0-9_.:-]+", origin):
            raise UserError(f"--allow_origin takes sites such as https://example.org, or * for all, not {origin!r}.")
    if not spelt:
        return application
    return CORSMiddleware(application, spelt, ["GET", "POST"], ["authorization"], expose_headers=["retry-after"])


def _host_in(address: str) -> str:
    """Returns the name in `NAME` or `NAME:PORT` in lower case, or "" if there is none."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address).compressed  # IPv6 without its brackets
    with contextlib.suppress(ValueError):
        return (urlsplit(f"//{address}").hostname or "").removesuffix(".")
    return ""

"""Downloads one URL to one file, with retries, resumption and a progress bar."""

from __future__ import annotations

import logging
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.core.version import __version__

if TYPE_CHECKING:
    import requests

log = logging.getLogger(__name__)

# The seconds to wait before each retry. The sequence restarts when an attempt gets further than any before it.
PAUSES = (0.5, 1.0, 2.0)
_LONGEST_PAUSE = 60
_TIMEOUTS = (10, 30)  # in seconds: to connect, and between two reads
_TEMPORARY_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class DownloadError(Exception):
    """The file could not be downloaded. The message says why in a few words."""


class TemporaryError(DownloadError):
    """Another attempt may succeed. `wait` is the number of seconds that the server asked for before a retry."""

    def __init__(self, reason: str, wait: int = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class UnreachableError(TemporaryError):
    """No connection to the host could be opened, so its other URLs would fail too."""


def mirrored(url: str) -> str:
    """Returns the URL to request: the given one, or `$LINGTEXT_MIRROR/HOST/PATH` if that variable is set."""
    if not (mirror := os.environ.get("LINGTEXT_MIRROR")):
        return url
    if not mirror.startswith(("http://", "https://")):
        raise UserError(f"LINGTEXT_MIRROR is {mirror!r}, but must start with http:// or https://.")
    parts = urlsplit(url)
    return f"{mirror.rstrip('/')}/{parts.netloc}{parts.path}"


def download(url: str, path: Path, title: str) -> bool:
    """Writes the URL's content to `path`, and returns whether it was pieced together from several responses.

    The bytes gather in `path` + ".part", which a failure or a killed process leaves for the next call to resume.
    If the remote file changed in between, the result is corrupt, which only the caller's digest check can detect.
    """
    partial = path.with_name(f"{path.name}.part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    furthest, pauses = _size(partial), iter(PAUSES)
    while True:
        try:
            is_pieced = _attempt(url, partial, title)
        except TemporaryError as error:
            if _size(partial) > furthest:
                furthest, pauses = _size(partial), iter(PAUSES)
            if (pause := next(pauses, None)) is None:
                raise
            pause = max(pause, min(error.wait, _LONGEST_PAUSE))
            log.info("%s: %s. Trying again in %g s.", title, error, pause)
            time.sleep(pause)
        else:
            partial.replace(path)
            return is_pieced


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _attempt(url: str, partial: Path, title: str) -> bool:
    """Completes `partial` with one response, and returns whether the bytes that it already had were kept."""
    from urllib3.exceptions import HTTPError

    start = _size(partial)
    with _request(url, start) as response:
        status = response.status_code
        continues = status == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        if start and status in (206, 416) and not continues:
            partial.unlink()
            return _attempt(url, partial, title)
        if status in _TEMPORARY_STATUSES:
            wait = response.headers.get("Retry-After", "")
            raise TemporaryError(f"HTTP status {status}", int(wait) if wait.isdecimal() else 0)
        if status != 200 and not continues:
            raise DownloadError(f"HTTP status {status}")

        start = start if continues else 0  # a server that ignores Range sends the whole file
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else None
        with (
            partial.open("ab" if start else "wb") as file,
            progress(f"Downloading {title}", total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            try:
                # Some servers call a .gz file gzip-encoded. It is stored as sent, since ranges count those bytes.
                for block in response.raw.stream(1 << 16, decode_content=False):
                    bar.update(file.write(block))
            except HTTPError:
                raise TemporaryError("the connection broke") from None
    return start > 0


def _request(url: str, start: int) -> requests.Response:
    """Requests the bytes from `start` on, and replaces the HTTP library's long error messages with short ones."""
    import requests
    from urllib3.exceptions import MaxRetryError

    headers = {"User-Agent": f"lingtext/{__version__}", "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    try:
        return requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS)
    except requests.exceptions.SSLError:
        raise UnreachableError("no secure connection") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        if error.args and isinstance(error.args[0], MaxRetryError):  # urllib3's name for a failure to connect
            raise UnreachableError("no connection") from None
        raise TemporaryError("no answer") from None
    except requests.RequestException as error:
        raise DownloadError(f"the request failed with {type(error).__name__}") from None

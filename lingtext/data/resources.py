"""Published files: found on this machine or downloaded, and checked by digest either way."""

import dataclasses
import functools
import gzip
import logging
import os
import shutil
import tomllib
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from lingtext.cache import cache_dir
from lingtext.errors import UserError
from lingtext.limits import Unpacking
from lingtext.progress import progress
from lingtext.storage import digest, file_digest

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Resource:
    path: str  # under a data folder, where it may also be gzipped; or absolute, for one particular copy
    sha256: str  # of the uncompressed content
    terms: str
    addresses: tuple[str, ...] = ()


@functools.cache
def catalogue() -> dict[str, Resource]:
    groups = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))["group"]
    return {
        path: Resource(path, file["sha256"], group["terms"], tuple(file.get("addresses", ())))
        for group in groups
        for path, file in group["files"].items()
    }


def data_dirs() -> list[Path]:
    named = os.environ.get("LINGTEXT_DATA_DIR")
    return [Path(named).expanduser()] if named else [Path("data"), Path("../shared/data")]


def copies(path: str, folder: Path) -> list[Path]:
    """The plain and gzipped files that a folder has for a resource's path."""
    return [file for file in (folder / path, folder / f"{path}.gz") if file.is_file()]


def find(resource: Resource) -> Path | None:
    """The file, if it is in a data folder or was downloaded before. Its content is not checked."""
    folders = [*data_dirs(), cache_dir() / "data"]
    return next((file for folder in folders for file in copies(resource.path, folder)), None)


def fetch(resource: Resource) -> Path:
    """The checked file, downloaded first if need be."""
    path, own = find(resource), cache_dir() / "data" / resource.path
    if path and not (problem := _mismatch(resource, path)):
        return path
    if path and (path != own or not resource.addresses):
        raise UserError(f"{path} is not the published file: {problem}. Replace it, or remove it to download it.")
    own.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "data.lock"):
        if not own.exists() or _mismatch(resource, own):  # unless another process has just fetched it
            _download(resource, own)
    return own


def _mismatch(resource: Resource, path: Path) -> str | None:
    found = file_digest(path)
    return None if found == resource.sha256.lower() else f"its SHA-256 is {found}, not {resource.sha256.lower()}"


def _download(resource: Resource, target: Path) -> None:
    log.info("Downloading %s. %s", target.name, resource.terms)
    draft = target.with_name(target.name + ".part")
    failures = []
    for address in resource.addresses:
        try:
            _retrieve(address, target.name, draft)
            problem = _mismatch(resource, draft)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, LookupError, UserError) as error:
            problem = _reason(error)
        if problem is None:
            draft.replace(target)
            return
        draft.unlink(missing_ok=True)
        failures.append(f"{address} ({problem})")
    source = (
        f"Could not download {target.name} from {' or '.join(failures)}" if failures else f"{target.name} is missing"
    )
    raise UserError(f"{source}.\nGet it by hand and put it at {(data_dirs()[0] / resource.path).absolute()}")


def _reason(error: Exception) -> str:
    """In a few words: the HTTP library's own messages run to several lines."""
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP status {error.response.status_code}"
    return "no connection" if isinstance(error, requests.RequestException) else str(error)


def _retrieve(address: str, name: str, draft: Path) -> None:
    """Writes the file called `name` to `draft`, unpacked if the address holds it packed."""
    remote = PurePosixPath(urlsplit(address).path).name
    if remote == name or not remote.endswith((".zip", ".gz")):
        _get(address, draft)
        return

    # One archive holds several resources, so a sound one is kept.
    packed = cache_dir() / "downloads" / f"{digest(address)}-{remote}"
    if not zipfile.is_zipfile(packed):
        _get(address, packed)
    try:
        with draft.open("wb") as output, _unpacked(packed, name) as content:
            shutil.copyfileobj(Unpacking(address, content, lambda: packed.stat().st_size), output)
    except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, UserError):
        packed.unlink()
        raise
    if packed.suffix == ".gz":
        packed.unlink()


def _unpacked(packed: Path, name: str) -> Any:
    """A stream of the one file. Nothing is written to the paths that an archive names."""
    if packed.suffix == ".gz":
        return gzip.open(packed)
    with zipfile.ZipFile(packed) as archive:
        for member in archive.namelist():
            if PurePosixPath(member).name in (name, f"{name}.gz"):
                return gzip.open(archive.open(member)) if member.endswith(".gz") else archive.open(member)
    raise LookupError("it is not in the archive")


def _get(address: str, path: Path) -> None:
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    with progress(f"Downloading {path.name.removesuffix('.part')}", total=0, unit="B", unit_scale=True) as bar:
        try:
            pooch.HTTPDownloader(progressbar=bar, timeout=30, chunk_size=1 << 16)(address, str(path), None)
        except OSError:
            path.unlink(missing_ok=True)
            raise

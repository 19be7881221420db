"""Published files: found on this machine or downloaded, and checked by digest either way."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from lingtext.core.cache import cache_dir, make_folder
from lingtext.core.errors import UserError
from lingtext.core.storage import digest, file_digest, file_lock
from lingtext.data.archives import ARCHIVES, open_member
from lingtext.data.downloads import DownloadError, UnreachableError, download, mirrored

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Resource:
    """A published file: where it is kept, its digest, its licence terms, and where to download it."""

    path: str  # under a data folder, where it may also be gzipped; or absolute, for one particular copy
    sha256: str  # of the uncompressed content
    terms: str
    addresses: tuple[str, ...] = ()  # each a URL, or URL#MEMBER for a file in an archive
    encoding: str = ""  # if given, a download that was saved as UTF-8 is converted back to this encoding

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name


@dataclasses.dataclass(frozen=True)
class Address:
    """One place where a resource is published."""

    url: str
    members: tuple[str, ...] = ()  # the file's full path in the archive, after that of each inner archive

    @classmethod
    def all_of(cls, resource: Resource) -> list[Address]:
        """Parses a resource's addresses. An archive that names no member has the file at its top level."""
        addresses = []
        for url, *members in (address.split("#") for address in resource.addresses):
            if not members and cls(url).name.endswith(ARCHIVES) and not resource.name.endswith(ARCHIVES):
                members = [resource.name]
            addresses.append(cls(url, tuple(members)))
        return addresses

    @property
    def name(self) -> str:
        """The name of the remote file."""
        return PurePosixPath(urlsplit(self.url).path).name

    @property
    def is_packed(self) -> bool:
        return bool(self.members) or self.name.endswith(".gz")

    @property
    def download_path(self) -> Path:
        """Where the remote file is kept in the cache."""
        return cache_dir() / "downloads" / f"{digest(self.url)}-{self.name}"

    def __str__(self) -> str:
        return ", member ".join([mirrored(self.url), *self.members])


@functools.cache
def catalogue() -> dict[str, Resource]:
    """Returns every published file that lingtext knows, by its path under a data folder."""
    import tomllib  # prediction does without it

    groups = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))["group"]
    return {
        path: Resource(path, file["sha256"], group["terms"], tuple(file.get("addresses", ())), file.get("encoding", ""))
        for group in groups
        for path, file in group["files"].items()
    }


def data_dirs() -> list[Path]:
    """Returns the folders that are searched for published files before the cache."""
    named = os.environ.get("LINGTEXT_DATA_DIR")
    return [Path(named).expanduser()] if named else [Path("data"), Path("../shared/data")]


def copies(path: str, folder: Path) -> list[Path]:
    """Returns the plain and gzipped files that exist in a folder for a resource's path."""
    return [file for file in (folder / path, folder / f"{path}.gz") if file.is_file()]


def find(resource: Resource) -> Path | None:
    """Returns the file if it is in a data folder or was downloaded before, without checking its content."""
    return next((file for folder in _folders() for file in copies(resource.path, folder)), None)


def fetch(resource: Resource) -> Path:
    """Returns the checked file, which is downloaded first if need be."""
    return fetch_all([resource])[0]


def fetch_all(resources: Iterable[Resource]) -> list[Path]:
    """Returns the checked files. It continues past a failure, so that one UserError names every missing file."""
    paths: list[Path] = []
    problems: dict[str, None] = {}
    with contextlib.closing(_Fetcher()) as fetcher:
        for resource in resources:
            try:
                paths.append(fetcher.fetch(resource))
            except UserError as error:
                problems[str(error)] = None
    if problems:
        heading = [f"{len(problems)} published files are needed and could not be had."] if len(problems) > 1 else []
        raise UserError("\n\n".join([*heading, *problems]))
    return paths


def known_digest(path: Path) -> str:
    """Returns a file's SHA-256, which is cached until the file changes, since the largest file has 1.5 GB."""
    status = path.stat()
    return _digest(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.cache
def _digest(path: Path, version: tuple[int, int, int]) -> str:
    return file_digest(path)


def _folders() -> list[Path]:
    return [*data_dirs(), cache_dir() / "data"]


def _mismatch(resource: Resource, found: str) -> str | None:
    """Describes how the digest `found` differs from the resource's, or returns None if they agree."""
    return None if found == resource.sha256.lower() else f"its SHA-256 is {found}, not {resource.sha256.lower()}"


class _Fetcher:
    """Gets a batch of resources. It remembers what failed, so that a dead URL or host costs its retries only once."""

    def __init__(self) -> None:
        self._failures: dict[str, str] = {}  # the reason, by URL or by host
        self._fresh: set[Path] = set()  # files just downloaded in one piece, which a retry would not change
        self._tried: set[Path] = set()
        self._useful: set[Path] = set()  # downloaded archives that held a wanted file
        self._terms_shown: set[str] = set()

    def fetch(self, resource: Resource) -> Path:
        path, cached = find(resource), cache_dir() / "data" / resource.path
        if path and not (problem := _mismatch(resource, known_digest(path))):
            return path
        if path and (path != cached or not resource.addresses):
            raise UserError(f"{path} is not the published file: {problem}. Replace it, or remove it to download it.")
        make_folder(cached.parent)
        with file_lock(cache_dir() / "data.lock"):
            # Another process may have got it while this one waited.
            if not cached.exists() or _mismatch(resource, known_digest(cached)):
                self._obtain(resource, cached)
        return cached

    def close(self) -> None:
        """Deletes the downloads that gave no file. A useful archive is kept for its other members."""
        if useless := self._tried - self._useful:
            with file_lock(cache_dir() / "data.lock"):
                for path in useless:
                    path.unlink(missing_ok=True)

    def _obtain(self, resource: Resource, target: Path) -> None:
        """Writes `target` from an archive in the file's folder, an earlier download or an address, in that order."""
        addresses, failures = Address.all_of(resource), []
        if addresses and resource.terms not in self._terms_shown:
            self._terms_shown.add(resource.terms)
            log.info("%s", resource.terms)
        archives = [address for address in addresses if address.members]
        for address in archives:
            for path in ((folder / resource.path).with_name(address.name) for folder in _folders()):
                if path.is_file():
                    if not (problem := _install(resource, address, path, target)):
                        return
                    failures.append(f"{path} ({problem})")
        for address in sorted(addresses, key=lambda address: not address.download_path.exists()):
            if not (problem := self._from_address(resource, address, target)):
                return
            failures.append(f"{address} ({problem})")

        lines = [f"Could not get {resource.name} from:" if failures else f"{resource.name} is missing."]
        lines += [f"  {failure}" for failure in failures]
        lines.append(f"Get it by hand and put it at {(data_dirs()[0] / resource.path).absolute()}")
        if archives:
            lines.append(f"or put {' or '.join(dict.fromkeys(archive.name for archive in archives))} in that folder.")
        raise UserError("\n".join(lines))

    def _from_address(self, resource: Resource, address: Address, target: Path) -> str | None:
        """Writes `target` from one address. Returns the reason for a failure, or None on success."""
        path = address.download_path
        self._tried.add(path)
        if not path.exists() and (problem := self._download(address)):
            return problem
        problem = _install(resource, address, path, target)
        if problem and path not in self._fresh:
            # An old download may have been damaged since, and a resumed one may join two versions of the file.
            path.unlink(missing_ok=True)
            problem = self._download(address) or _install(resource, address, path, target)
            self._fresh.add(path)
        if not problem and address.members:
            self._useful.add(path)
        return problem

    def _download(self, address: Address) -> str | None:
        """Returns why the download failed, or None if it succeeded."""
        url, host = mirrored(address.url), urlsplit(address.url).netloc
        if problem := self._failures.get(address.url) or self._failures.get(host):
            return problem
        log.info("Downloading %s", url)
        try:
            if not download(url, address.download_path, address.name):
                self._fresh.add(address.download_path)
        except DownloadError as error:
            log.info("%s: %s.", address.name, error)
            self._failures[host if isinstance(error, UnreachableError) else address.url] = str(error)
            return str(error)
        return None


def _install(resource: Resource, address: Address, path: Path, target: Path) -> str | None:
    """Unpacks and checks the file at `path`, and moves it to `target`. Returns the reason for a failure, or None."""
    draft = target.with_name(f"{target.name}.part")
    try:
        if address.is_packed:
            members = [str(PurePosixPath("/", member)) for member in address.members]
            with open_member(path, members) as content, draft.open("wb") as file:
                shutil.copyfileobj(content, file)
            path = draft
        problem = _mismatch(resource, file_digest(path))
        if problem and resource.encoding:
            with contextlib.suppress(UnicodeError):
                draft.write_bytes(path.read_bytes().decode().encode(resource.encoding))
                if not _mismatch(resource, file_digest(draft)):
                    path, problem = draft, None
        if not problem:
            path.replace(target)
        return problem
    except UserError as error:
        return str(error).replace(str(path), "it").removesuffix(".")
    finally:
        draft.unlink(missing_ok=True)

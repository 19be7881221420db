"""Paths in object stores such as S3, which are read and written through pyarrow's file systems."""

import dataclasses
import functools
import io
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from lingtext.core.errors import UserError

if TYPE_CHECKING:
    from pyarrow import fs

_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
# A `?` starts the options only before `name=`, since it may also be a wildcard.
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://([^/?]*)(.*?)(\?\w+=\S*)?", re.S)
_BUFFER_BYTES = 1 << 20  # each read is a request


class Status(NamedTuple):
    """The fields of `os.stat_result` that a store has too."""

    st_size: int
    st_mtime_ns: int


@dataclasses.dataclass(frozen=True)
class StorePath:
    """A file or a folder in an object store, with the methods of `pathlib.Path` that lingtext needs.

    It is not `os.PathLike`, so it can never be taken for a local path.
    """

    store: str  # as in s3://bucket
    key: PurePosixPath  # from the store's root, as in /corpus/a.csv
    options: str = ""  # as in ?region=eu-west-1
    listed: Status | None = dataclasses.field(default=None, compare=False)  # from a listing, which spares a request

    def __str__(self) -> str:
        return f"{self.store}{self.key}{self.options}"

    def __truediv__(self, name: str | PurePosixPath) -> "StorePath":
        return StorePath(self.store, self.key / name, self.options)

    @property
    def parent(self) -> "StorePath":
        return self / self.key.parent

    name = property(lambda self: self.key.name)
    suffix = property(lambda self: self.key.suffix)
    suffixes = property(lambda self: self.key.suffixes)
    parts = property(lambda self: (self.store, *self.key.parts[1:]))

    def absolute(self) -> "StorePath":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.listed is not None or self._info().is_file

    def is_dir(self) -> bool:
        return self.listed is None and self._info().type.name == "Directory"

    def stat(self) -> Status:
        return self.listed or Status((info := self._info()).size, info.mtime_ns)

    def files(self) -> dict[str, "StorePath"]:
        """Returns every file under this folder, by its relative path."""
        from pyarrow import fs

        system, folder = self._located()
        listing = system.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        found = {info.path[len(folder) :].lstrip("/"): info for info in listing if info.is_file}
        return {
            name: dataclasses.replace(self / name, listed=Status(info.size, info.mtime_ns))
            for name, info in found.items()
        }

    def open(self, mode: str = "rb") -> io.BufferedReader:
        assert mode == "rb"
        system, path = self._located()
        return io.BufferedReader(system.open_input_file(path), _BUFFER_BYTES)

    def upload(self, content: io.BufferedIOBase) -> None:
        """Writes the file. It appears when all of it has arrived."""
        system, path = self._located()
        with system.open_output_stream(path, compression=None) as stream:
            try:
                shutil.copyfileobj(content, stream, _BUFFER_BYTES)
            except BaseException:
                stream.close()  # pyarrow cannot abandon an upload, and would publish the part that was sent
                system.delete_file(path)
                raise

    def write_bytes(self, content: bytes) -> None:
        self.upload(io.BytesIO(content))

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        """Only checks that the store exists, since its folders appear with their files."""
        if not (self / "/").is_dir():
            raise UserError(f"There is no bucket {self.store}.")

    def unlink(self, missing_ok: bool = True) -> None:
        system, path = self._located()
        if self._info().is_file:
            system.delete_file(path)

    def rmtree(self) -> None:
        system, path = self._located()
        system.delete_dir(path)

    def _info(self) -> "fs.FileInfo":
        system, path = self._located()
        return system.get_file_info(path)

    def _located(self) -> tuple["fs.FileSystem", str]:
        system, root = _connection(self.store, self.options, os.getpid())
        return system, f"{root.rstrip('/')}{self.key}".rstrip("/") or "/"


AnyPath = Path | StorePath


@functools.cache
def _connection(store: str, options: str, process: int) -> tuple["fs.FileSystem", str]:
    """Returns a store's file system and the path of its root. A forked process must not use its parent's sockets."""
    from pyarrow import fs

    try:
        return fs.FileSystem.from_uri(f"{store}/{options}")
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{store} cannot be opened: {error}") from None


def path_of(name: str | AnyPath) -> AnyPath:
    """Returns the local path or the path in a store that a name stands for, and refuses any other URL."""
    if not isinstance(name, str):
        return name
    if not (url := _URL.fullmatch(name)):
        return Path(name)
    scheme, host, key, options = url[1].lower(), url[2], url[3], url[4] or ""
    if scheme == "file" and not host:
        return Path(key + options)
    if scheme not in _SCHEMES or not host:
        known = ", ".join(f"{known}://" for known in _SCHEMES)
        raise UserError(f"{name}: lingtext cannot open {scheme}://{host}. Give a local path, or a bucket in {known}.")
    return StorePath(f"{scheme}://{host}", PurePosixPath("/", key.lstrip("/")), options)


def exists(name: str | AnyPath) -> bool:
    """Returns whether there is such a file or folder. Unlike `Path.exists`, it accepts a name that is too long."""
    return path.exists() if isinstance(path := path_of(name), StorePath) else os.path.exists(path)


def is_folder(name: str | AnyPath) -> bool:
    return path.is_dir() if isinstance(path := path_of(name), StorePath) else os.path.isdir(path)


def is_inside(path: AnyPath, folder: AnyPath) -> bool:
    """Returns whether `path` is `folder` or is under it, once links are followed."""
    outer = folder.resolve().parts
    return path.resolve().parts[: len(outer)] == outer


def remove_folder(folder: AnyPath) -> None:
    """Deletes a folder and all that is in it, if it exists."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.is_dir():
        folder.rmtree()

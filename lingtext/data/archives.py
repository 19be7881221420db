"""Reads one file out of a zip or tar archive. Nothing is written to the paths that an archive names."""

import contextlib
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from lingtext.core.errors import UserError
from lingtext.core.limits import Unpacking
from lingtext.core.storage import unpacked

ARCHIVES = (".zip", ".tgz", ".tar.gz", ".tar")


@contextlib.contextmanager
def open_member(packed: Path, members: Sequence[str]) -> Iterator[IO[bytes]]:
    """Opens one file inside `packed`, and decompresses it if its name says that it is compressed.

    `members` has the file's path in the archive, after the path of each inner archive that holds it. A path that starts
    with a slash is from the archive's top, and any other may be in any folder. Without members, `packed` is only
    decompressed. No layer may grow to more than the allowed multiple of the size of `packed`.
    """
    size, stack = packed.stat().st_size, contextlib.ExitStack()

    def content_of(name: Path, stream: IO[bytes]) -> IO[bytes]:
        stream = stack.enter_context(unpacked(name, stream, "gzip" if name.suffix == ".tgz" else None))
        return io.BufferedReader(Unpacking(packed, stream, lambda: size), 1 << 16)

    try:
        with stack:
            file = stack.enter_context(packed.open("rb"))
            name, stream = packed, file if packed.suffix == ".zip" else content_of(packed, file)  # a zip needs to seek
            for member in members:
                find = _zip_member if name.suffix == ".zip" else _tar_member
                if (found := find(stack, stream, member)) is None:
                    raise UserError(f"{packed} does not hold {member.lstrip('/')}.")
                name = packed / member.lstrip("/")
                stream = content_of(name, found)
            yield stream
    # zipfile raises a RuntimeError for a member that is encrypted or packed by a method that it lacks.
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, RuntimeError) as error:
        raise UserError(f"{packed} is a damaged archive: {error}.") from None


def _zip_member(stack: contextlib.ExitStack, stream: IO[bytes], member: str) -> IO[bytes] | None:
    archive = stack.enter_context(zipfile.ZipFile(stream))
    names = (name for name in archive.namelist() if PurePosixPath("/", name).match(member))
    return next(map(archive.open, names), None)


def _tar_member(stack: contextlib.ExitStack, stream: IO[bytes], member: str) -> IO[bytes] | None:
    archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    entries = (entry for entry in archive if entry.isfile() and PurePosixPath("/", entry.name).match(member))
    return next(map(archive.extractfile, entries), None)

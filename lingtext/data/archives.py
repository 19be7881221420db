"""Takes one file out of a zip, tar or gzip file. Nothing is written to the paths that an archive names."""

import contextlib
import io
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from lingtext.core.errors import UserError
from lingtext.core.limits import Unpacking
from lingtext.core.storage import GZIP_ERRORS, gunzipped

ARCHIVES = (".zip", ".tgz", ".tar.gz", ".tar")


def unpack(packed: Path, members: Sequence[str], target: Path) -> None:
    """Writes one member of `packed` to `target`, and gunzips it if its name ends in .gz.

    `members` has the member's full path in the archive, after the path of each inner archive that holds it.
    It is empty for a file that is only gzipped. No layer may unpack to more than the allowed
    multiple of the size of `packed`. An error's message is a phrase, for the caller to put after the file's name.
    """
    size = packed.stat().st_size

    def limited(stream: IO[bytes]) -> IO[bytes]:
        return io.BufferedReader(Unpacking("it", stream, lambda: size), 1 << 16)

    try:
        with contextlib.ExitStack() as stack:
            name = packed.name
            stream: IO[bytes] = stack.enter_context(packed.open("rb"))
            for member in members:
                if name.endswith((".tgz", ".gz")):
                    stream = limited(gunzipped("it", stream))
                open_member = _zip_member if name.endswith(".zip") else _tar_member
                if (content := open_member(stack, stream, member)) is None:
                    raise UserError(f"it does not hold {member}")
                name, stream = member, limited(content)
            if name.endswith(".gz"):
                stream = limited(gunzipped("it", stream))
            shutil.copyfileobj(stream, stack.enter_context(target.open("wb")))
    # zipfile raises a RuntimeError for a member that is encrypted or packed by a method that it lacks.
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, RuntimeError, *GZIP_ERRORS):
        raise UserError("it is damaged, or is not an archive") from None


def _zip_member(stack: contextlib.ExitStack, stream: IO[bytes], member: str) -> IO[bytes] | None:
    archive = stack.enter_context(zipfile.ZipFile(stream))
    return stack.enter_context(archive.open(member)) if member in archive.namelist() else None


def _tar_member(stack: contextlib.ExitStack, stream: IO[bytes], member: str) -> IO[bytes] | None:
    archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    matches = (entry for entry in archive if entry.isfile() and entry.name.removeprefix("./") == member)
    return next(map(archive.extractfile, matches), None)

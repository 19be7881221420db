"""What the readers of Parquet and xlsx share: both formats are compressed, and are parsed by a library."""

import contextlib
from collections.abc import Iterator
from typing import IO

from lingtext.core.errors import UserError
from lingtext.core.storage import open_bytes
from lingtext.core.stores import exists, path_of


@contextlib.contextmanager
def opened(name: str, kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, and reports any failure to parse it as a UserError."""
    if not exists(name):
        raise UserError(f"{name}: no such file.")
    with open_bytes(path_of(name)) as file:
        try:
            yield file
        except UserError:
            raise
        except Exception as error:  # a damaged file fails anywhere in these libraries
            raise UserError(f"{name} is damaged, or is not {kind}: {' '.join(str(error).split())[:200]}") from None

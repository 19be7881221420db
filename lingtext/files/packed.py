"""What the readers of Parquet and xlsx share: both formats are compressed, and are parsed by a library."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from lingtext.core.errors import UserError
from lingtext.core.storage import open_bytes


@contextlib.contextmanager
def opened(name: str, kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, and reports any failure to parse it as a UserError."""
    if not os.path.exists(name):  # also if the name is too long for the system
        raise UserError(f"{name}: no such file.")
    with open_bytes(Path(name)) as file:
        try:
            yield file
        except UserError:
            raise
        except Exception as error:  # a damaged file fails anywhere in these libraries
            raise UserError(f"{name} is damaged, or is not {kind}: {' '.join(str(error).split())[:200]}") from None

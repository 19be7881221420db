"""Names that users choose: whether a file can have one, and how a message lists many."""

import re
from collections.abc import Sequence
from pathlib import Path

from lingtext.core.errors import UserError

# File systems allow 255 bytes in a name, and lingtext adds endings such as `.values.bin` and `_seed2`.
LONGEST_NAME = 240


def check_file_name(what: str, path: str | Path, longest: int = 255) -> None:
    """Raises a UserError, which starts with `what`, if `path` is a URL or any of its names is too long."""
    # A Path has already made one slash of the two. In a string, `upos:/data` is a format and a local path.
    start = r"(?:\w+:)?([a-zA-Z][\w+.-]*)://" if isinstance(path, str) else r"([a-zA-Z][\w+.-]*):/"
    if url := re.match(start, str(path)):
        raise UserError(f"{what} must be on this machine, and not at {url[1]}://. Give a local path.")
    for name in Path(path).parts:
        if (size := len(name.encode(errors="replace"))) > longest:
            raise UserError(f"{what}: the name {name[:40]}... has {size:,} bytes, and the most is {longest}.")


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names for a message, shortens any long one, and says how many more there are."""
    shown = ", ".join(name if len(name) <= 60 else f"{name[:57]}..." for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"

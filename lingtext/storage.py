"""Reading and writing files: text, JSON, and state without pickle."""

import contextlib
import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from lingtext.errors import UserError

# NumPy arrays and JSON values, by name.
State = dict[str, Any]


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig", newline: str | None = None) -> Iterator[IO[str]]:
    """Opens a plain or gzipped text file, and names the file in any failure to read it."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, newline=newline) as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not {error.encoding.upper()} text. Save it in that encoding.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}.") from None


def numbered_lines(path: Path, encoding: str = "utf-8-sig") -> Iterator[tuple[int, str]]:
    """Each line without its ending, numbered from 1."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            yield number, line.removesuffix("\n")


def digest(value: Any) -> str:
    """A short fingerprint of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content, uncompressed if it is gzipped."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def write_json(path: Path, value: Any) -> None:
    """Writes the whole file or leaves the old one."""
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n", "utf-8")
    draft.replace(path)


def save_state(folder: Path, state: State) -> None:
    """Each array becomes NAME.npy; the other values go into state.json."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = [name for name, value in state.items() if isinstance(value, np.ndarray)]
    for name in arrays:
        np.save(folder / f"{name}.npy", state[name], allow_pickle=False)
    values = {name: value for name, value in state.items() if name not in arrays}
    write_json(folder / "state.json", {"arrays": arrays, "values": values})


def load_state(folder: Path) -> State:
    """The inverse of `save_state`. Arrays are mapped, so unused ones cost nothing."""
    saved = read_json(folder / "state.json")
    arrays = {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in saved["arrays"]}
    return saved["values"] | arrays

"""Reading and writing files: text, JSON, and state without pickle."""

import contextlib
import gzip
import hashlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib

from lingtext.core.errors import UserError, writing
from lingtext.core.limits import Unpacking
from lingtext.core.parallel import PARSING
from lingtext.core.stores import AnyPath, path_of

# NumPy arrays, Arrow arrays and JSON values, by name, nested as need be.
State = dict[str, Any]

# The codec of each suffix that means compression.
CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}
# What reading a damaged gzip file raises. ISA-L's type stubs declare its error as an instance, and not as a class.
_GZIP_ERRORS = (EOFError, gzip.BadGzipFile, cast(type[Exception], isal_zlib.error))
_LONGEST_NAME = 255  # in bytes, on the usual file systems


def format_suffix(name: str | AnyPath) -> str:
    """Returns the lower-case suffix that gives a file's format, which is `.csv` for both a.CSV and a.csv.gz."""
    path = Path(path_of(name).name.lower())
    return path.with_suffix("").suffix if path.suffix in CODECS else path.suffix


class _Zstd(io.RawIOBase):
    """Decompresses a zstd file with Arrow, whose streams cannot seek. Seeking back starts again from the top."""

    def __init__(self, name: AnyPath, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        borrowed = SimpleNamespace(read=self._file.read, close=lambda: None, closed=False)  # Arrow closes what it wraps
        self._stream, self._position = pa.CompressedInputStream(pa.PythonFile(borrowed, "r"), "zstd"), 0

    def read(self, size: int = -1) -> bytes:
        try:
            data = self._stream.read(size if size >= 0 else None)
        except OSError as error:
            raise UserError(f"{self._name} is a damaged zstd file: {error}.") from None
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if offset < self._position:
            self._rewind()
        while self._position < offset and self.read(min(offset - self._position, 1 << 20)):
            pass
        return self._position

    def tell(self) -> int:
        return self._position


@contextlib.contextmanager
def unpacked(path: AnyPath, file: IO[bytes], codec: str | None = None) -> Iterator[io.BufferedReader]:
    """Yields the content of the open file at `path`, decompressed within the limit on expansion.

    The default `codec` is the one that CODECS has for the path's suffix, if any.
    """
    if not (codec := codec or CODECS.get(path.suffix.lower())):
        yield cast(io.BufferedReader, file)
        return
    try:
        stream = _Zstd(path, file) if codec == "zstd" else igzip.IGzipFile(fileobj=file)
        yield io.BufferedReader(Unpacking(path, cast(IO[bytes], stream), file.tell), 1 << 16)
    except _GZIP_ERRORS as error:
        raise UserError(f"{path} is a damaged gzip file: {error}.") from None


@contextlib.contextmanager
def open_bytes(path: AnyPath) -> Iterator[io.BufferedReader]:
    """Opens a file for reading, and decompresses it if it is gzip or zstd."""
    with path.open("rb") as file, unpacked(path, file) as content:
        yield content


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig", newline: str | None = None) -> Iterator[IO[str]]:
    """Opens a plain or compressed text file, and names the file in any failure to read it."""
    try:
        with open_bytes(path) as file:
            yield io.TextIOWrapper(file, encoding, newline=newline)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not {error.encoding.upper()} text. Save it in that encoding.") from None


def numbered_lines(path: Path, encoding: str = "utf-8-sig") -> Iterator[tuple[int, str]]:
    """Yields each line's number, from 1, and the line without its ending."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            yield number, line.removesuffix("\n")


def digest(value: object) -> str:
    """Returns a short fingerprint of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: AnyPath) -> str:
    """Returns the SHA-256 of a file's content, after decompressing it if need be."""
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    """Returns a fingerprint of the names and contents of all the files under a folder."""
    return digest({str(path.relative_to(folder)): file_digest(path) for path in folder.rglob("*") if path.is_file()})


def read_json(path: Path, object_hook: Callable[[State], object] | None = None) -> Any:
    """Parses a JSON file, and raises a UserError if it is damaged."""
    try:
        return json.loads(path.read_bytes(), object_hook=object_hook)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def read_versioned(path: Path, newest: int) -> State:
    """Reads a JSON object with a "format" number, and raises a UserError if that is above `newest`."""
    saved = read_json(path)
    if not isinstance(saved, dict) or type(saved.get("format")) is not int:
        raise UserError(f"{path} is not lingtext's.")
    if saved["format"] > newest:
        raise UserError(f"{path.parent} has format {saved['format']}; this lingtext reads up to {newest}. Upgrade it.")
    return saved


@contextlib.contextmanager
def replacing(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` only if the block succeeds. A failure names `path`."""
    name = f"{path.name}.part"
    draft = draft or path.with_name(name if len(os.fsencode(name)) <= _LONGEST_NAME else f"{digest(name)}.part")
    try:
        with writing(path, draft):
            yield draft
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_json(
    path: Path, value: object, default: Callable[[object], object] | None = None, indent: int | None = 1
) -> None:
    """Writes a JSON file atomically. `default` and `indent` are as in `json.dumps`."""
    with replacing(path) as draft:
        text = json.dumps(value, default=default, indent=indent, ensure_ascii=False, allow_nan=False)
        draft.write_text(text + "\n", "utf-8")


def save_state(folder: Path, state: State) -> None:
    """Writes state.json, and beside it a numbered file for each array, which the JSON then names."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count()

    def save_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | pa.Array):
            raise UserError(f"State can hold arrays and JSON values, but not a {type(value).__name__}.")
        path = folder / f"{next(numbers)}.{'npy' if isinstance(value, np.ndarray) else 'arrow'}"
        with writing(path):
            if isinstance(value, np.ndarray):
                np.save(path, value, allow_pickle=False)
            else:
                with pa.ipc.new_file(str(path), pa.schema({"values": value.type})) as file:
                    file.write(pa.record_batch({"values": value}))
        return {"$file": path.name}

    write_json(folder / "state.json", state, default=save_array, indent=None)


def are_alike(first: object, second: object) -> bool:
    """Returns whether two loaded states are equal, apart from rounding in their float arrays."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(are_alike(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_alike, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        is_rounded = first.dtype.kind == "f" and first.shape == second.shape
        return np.allclose(first, second, 1e-3, 1e-4, equal_nan=True) if is_rounded else np.array_equal(first, second)
    return first == second


def load_state(folder: Path, mapped: bool = False) -> State:
    """Reads what `save_state` wrote.

    With `mapped`, the arrays are memory-mapped, so unused ones cost nothing. That is only for lingtext's own temporary
    and cached files: writing over a mapped file changes the array, or ends the process.
    """

    def load_array(group: State) -> State | np.ndarray | pa.Array:
        if "$file" not in group:
            return group
        path = folder / Path(group["$file"]).name
        try:
            if path.suffix == ".npy":
                with PARSING:  # NumPy parses the file's header with `ast`
                    return np.asarray(np.load(path, mmap_mode="c" if mapped else None))
            with (pa.memory_map if mapped else pa.OSFile)(str(path)) as file:
                return pa.ipc.open_file(file).get_batch(0).column(0)
        except (ValueError, EOFError):  # NumPy's own message would advise unpickling it
            raise UserError(f"{path} is damaged.") from None

    return read_json(folder / "state.json", object_hook=load_array)


def file_lock(path: str | Path, **options: Any) -> Any:
    """Returns a `FileLock`, which raises a TimeoutError if it gives up. Most predictions take none."""
    from filelock import FileLock

    return FileLock(path, **options)

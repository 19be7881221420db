"""Estimates how many rows files have, so that a progress bar can show the time left."""

from collections.abc import Iterable

import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.storage import format_suffix, unpacked
from lingtext.core.stores import AnyPath
from lingtext.files.locations import WORKBOOKS

_SAMPLED_FILES, _SAMPLED_BYTES = 3, 1 << 19


def estimated_rows(paths: Iterable[AnyPath]) -> int | None:
    """Extrapolates from the start of the largest few files to all of them. Returns None if there is no estimate."""
    try:
        sizes = {path: path.stat().st_size for path in paths if path.is_file()}  # a sample would drain a pipe
        samples = [_sample(path) for path in sorted(sizes, key=sizes.__getitem__)[-_SAMPLED_FILES:]]
    except (UserError, OSError, pa.ArrowException):  # the file's reader will report it
        return None
    rows, size = sum(rows for rows, _ in samples), sum(size for _, size in samples)
    return round(rows * sum(sizes.values()) / size) if rows else None


def _sample(path: AnyPath) -> tuple[int, int]:
    """Returns the number of rows in the start of a file, and the bytes that they take on disk."""
    suffix = format_suffix(path)
    if suffix == ".parquet":
        from pyarrow import parquet

        with path.open("rb") as file:
            return parquet.read_metadata(file).num_rows, path.stat().st_size
    if suffix in WORKBOOKS:
        return 0, 0
    data, size = bytearray(), 0
    with path.open("rb") as file, unpacked(path, file) as content:
        # A decompressor reads ahead, so `size` bytes have all been unpacked only when it reads past them.
        while (chunk := content.read(1 << 14)) and (size < _SAMPLED_BYTES or file.tell() == size):
            data += chunk
            size = file.tell()
    if suffix == ".json":  # the lines of an indented array say nothing of its records
        return data.count(b"}\n{") + data.count(b"}\r\n{"), size
    outside_quotes = b"".join(data.split(b'"')[::2]) if suffix == ".csv" else data
    return outside_quotes.count(b"\n"), size

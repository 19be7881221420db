"""Reads a supervised fastText model, .bin or .ftz, and writes a .bin.

A file holds, end to end and little-endian: its options, its dictionary, its input matrix and its output matrix. The
kernels check no bounds, so every size and index is checked here.
"""

import enum
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError, writing
from lingtext.core.storage import replacing
from lingtext.kernels.fasttext import ENTRY_TAIL, Dictionary, Matrix, read_entries
from lingtext.kernels.hash_table import HashIndex

LABEL_PREFIX = "__label__"
_MAGIC = struct.pack("<i", 793712314)
_VERSIONS = (11, 12)
_SUPERVISED = 3
_CENTROIDS = 256
_LONGEST_NGRAM = 100  # far more than any model has


class Loss(enum.IntEnum):
    HIERARCHICAL = 1
    NEGATIVE_SAMPLING = 2
    SOFTMAX = 3
    ONE_VS_ALL = 4


class FastTextFile(NamedTuple):
    loss: Loss
    labels: list[bytes]  # with their prefix, commonest first
    label_counts: list[int]  # in the training data
    dictionary: Dictionary
    inputs: Matrix
    kernel: np.ndarray  # float32 [width, labels]: the output matrix, transposed and without its norms
    norms: np.ndarray  # float32 [labels], which are 1 unless the output matrix is quantised


def content_of(path: Path) -> np.ndarray:
    """Reads a fastText file's bytes. A memory map would change, or end the process, when the file is written over."""
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise UserError(f"{path} is not a work folder, and does not start as a fastText model does.")
        return np.fromfile(path, np.uint8)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None


def read_fasttext(path: Path, content: np.ndarray | None = None) -> FastTextFile:
    """Parses a file, or its `content` if that is given, without copying it. A damaged file raises a UserError."""
    file = _Reader((content_of(path) if content is None else content)[len(_MAGIC) :], path)
    (version,) = file.numbers("i", "header")
    if version not in _VERSIONS:
        raise UserError(f"{path} is damaged, or has fastText's format {version}. lingtext reads formats 11 and 12.")
    width, _, _, _, _, word_order, loss, kind, buckets, shortest, longest, _, _ = file.numbers("12id", "options")
    if kind in (1, 2):
        raise UserError(f"{path} holds fastText's word vectors, and has no labels. Give a supervised model.")
    longest = max(longest, 0) if version > 11 else 0  # fastText ignores it in the older format
    file.check(kind == _SUPERVISED and loss in list(Loss) and width > 0, "options")
    file.check(max(longest, word_order) <= _LONGEST_NGRAM and buckets >= bool(longest or word_order > 1), "options")

    entries, words, label_count, _, kept = file.numbers("iiiqq", "dictionary")
    file.check(words > 0 and label_count > 0 and entries == words + label_count and kept >= -1, "dictionary")
    index, labels, label_counts = _entries(file, words, label_count)
    # A pruned model keeps rows for only some of the buckets of n-grams.
    kept_buckets, kept_rows = file.array("<i4", (max(kept, 0), 2), "dictionary").T
    file.check(
        ((kept_buckets >= 0) & (kept_buckets < buckets) & (kept_rows >= 0) & (kept_rows < kept)).all(), "dictionary"
    )
    pruned_rows = np.zeros(buckets if kept >= 0 else 0, np.int32)
    pruned_rows[kept_buckets] = words + kept_rows
    dictionary = Dictionary(index.keys, index.slots, words, buckets, pruned_rows, shortest, longest, max(word_order, 1))

    is_quantised = file.flag("input matrix")
    inputs = _matrix(file, words + (kept if kept >= 0 else buckets), width, is_quantised, "input matrix")
    is_quantised &= file.flag("output matrix")
    outputs = _matrix(file, label_count, width, is_quantised, "output matrix")
    if file.left:
        raise UserError(f"{path} is damaged: {file.left:,} bytes follow the end of the model.")
    kernel = outputs.values[outputs.codes[:, outputs.parts], np.arange(width)] if is_quantised else outputs.values
    norms = outputs.norms[outputs.norm_codes] if is_quantised else np.ones(label_count, np.float32)
    file.check(np.isfinite(kernel).all(), "output matrix")
    return FastTextFile(Loss(loss), labels, label_counts, dictionary, inputs, kernel.T.copy(), norms)


def write_fasttext(
    path: Path, loss: Loss, words: list[str], labels: list[str], orders: tuple[int, int, int], rows: np.ndarray
) -> None:
    """Writes a model whose logits are the mean of `rows` [words and then buckets, labels] over a text's features.

    `orders` are fastText's wordNgrams, minn and maxn. Only another fastText file is replaced.
    """
    if path.is_dir() or (path.is_file() and np.fromfile(path, np.uint8, len(_MAGIC)).tobytes() not in (_MAGIC, b"")):
        raise UserError(f"{path} is there already, and is not a fastText model. Export to a new file.")
    (word_order, shortest, longest), width, buckets = orders, len(labels), len(rows) - len(words)
    entries = [(word, 0) for word in words] + [(LABEL_PREFIX + label, 1) for label in labels]
    # The other options are for training, and have fastText's defaults.
    options = width, 5, 5, 1, 5, word_order, loss, _SUPERVISED, buckets, shortest * bool(longest), longest, 100, 1e-4
    with writing(path):
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(_MAGIC + struct.pack("<13id", _VERSIONS[-1], *options))
            file.write(struct.pack("<iiiqq", len(entries), len(words), width, len(entries), -1))
            file.writelines(name.encode() + struct.pack("<xqb", 1, is_label) for name, is_label in entries)
            for matrix in (rows, np.eye(width)):
                file.write(struct.pack("<?qq", False, *matrix.shape))
                file.write(np.ascontiguousarray(matrix, "<f4").data)


class _Reader:
    """Reads a file's bytes in order. Errors name the `part` of the file that was being read."""

    def __init__(self, content: np.ndarray, path: Path) -> None:
        self.rest, self._path = content, path

    @property
    def left(self) -> int:
        return len(self.rest)

    def take(self, size: int, part: str) -> np.ndarray:
        """Returns the next `size` bytes, without copying them."""
        self.require(size, part)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def numbers(self, layout: str, part: str) -> tuple:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}"), part).tobytes())

    def array(self, dtype: str, shape: tuple[int, int], part: str) -> np.ndarray:
        return self.take(shape[0] * shape[1] * np.dtype(dtype).itemsize, part).view(dtype).reshape(shape)

    def flag(self, part: str) -> bool:
        (value,) = self.numbers("B", part)
        self.check(value <= 1, part)
        return bool(value)

    def require(self, size: int, part: str) -> None:
        if size > self.left:
            raise UserError(f"{self._path} is damaged: it ends inside its {part}. It may have been copied in part.")

    def check(self, is_sound: bool | np.bool_, part: str) -> None:
        if not is_sound:
            raise UserError(f"{self._path} is damaged: no fastText model has such values in its {part}.")


def _entries(file: _Reader, words: int, label_count: int) -> tuple[HashIndex, list[bytes], list[int]]:
    """Reads the words and then the labels. Returns an index of both, and each label's name and count."""
    count = words + label_count
    file.require(count * ENTRY_TAIL, "dictionary")
    starts, keys = read_entries(file.rest, count)
    data = file.take(int(starts[-1]) if len(keys) == count else file.left + 1, "dictionary")
    file.check((data[starts[1:] - 1] == (np.arange(count) >= words)).all(), "dictionary")
    entries = [data[start:end].tobytes() for start, end in zip(starts[words:], starts[words + 1 :], strict=False)]
    labels = [entry[:-ENTRY_TAIL] for entry in entries]
    counts = [int.from_bytes(entry[1 - ENTRY_TAIL : -1], "little") for entry in entries]
    file.check(len(set(labels)) == label_count and counts == sorted(counts, reverse=True), "dictionary")
    return HashIndex(keys), labels, counts


def _matrix(file: _Reader, rows: int, width: int, is_quantised: bool, part: str) -> Matrix:
    has_norms = is_quantised and file.flag(part)
    file.check(file.numbers("qq", part) == (rows, width), part)
    if not is_quantised:
        return Matrix(file.array("<f4", (rows, width), part))
    codes = file.take(file.numbers("I", part)[0], part)
    centroids, parts = _quantiser(file, width, part)
    file.check(len(codes) == rows * (int(parts[-1]) + 1), part)
    if has_norms:
        norm_codes, norms = file.take(rows, part), _quantiser(file, 1, part)[0].ravel()
    else:
        norm_codes, norms = np.zeros(rows, np.uint8), np.ones(1, np.float32)
    return Matrix(centroids, codes.reshape(rows, -1), parts, norm_codes, norms)


def _quantiser(file: _Reader, width: int, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Reads a product quantiser, which cuts a row into parts and has 256 centroids for each.

    Returns all the parts' centroids side by side, float32 [256, width], and the part that each column is in.
    """
    saved_width, count, step, last = file.numbers("4i", part)
    file.check(saved_width == width == (count - 1) * step + last and 0 < last <= step, part)
    centroids = np.hstack(
        [file.array("<f4", (_CENTROIDS, min(step, width - at)), part) for at in range(0, width, step)]
    )
    file.check(np.isfinite(centroids).all(), part)
    return centroids, np.arange(width, dtype=np.uint32) // np.uint32(step)

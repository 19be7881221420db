"""Writes and reads a tree of JSON values and arrays as a model's files, which docs/format.md specifies.

The JSON file describes the tree and names each array. `weights.safetensors` holds the arrays.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
import scipy
from isal import isal_zlib

from lingtext.core.errors import UserError, writing
from lingtext.core.storage import State, replacing
from lingtext.core.version import FORMAT

MODEL, WEIGHTS = "model.json", "weights.safetensors"
FEATURES = "features.json"  # stands in place of MODEL where a pipeline is saved by itself
# The JSON file starts with the CRC of all its later bytes.
_START = b'{"crc32": "%08x",'
_START_SIZE = len(_START % 0)
_STRINGS = {"string": pa.string(), "large_string": pa.large_string(), "binary": pa.binary()}
_DTYPES = {"BOOL": "?"} | {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}


def write_tree(folder: Path, tree: State, name: str = MODEL, others: Mapping[str, bytes] | None = None) -> None:
    """Writes the tree's files, and any `others` by name. The JSON file comes last, so it marks a complete folder."""
    folder.mkdir(parents=True, exist_ok=True)
    description, arrays = _taken_apart(tree)
    with writing(folder / WEIGHTS):
        _write_weights(folder / WEIGHTS, arrays)
        files = {WEIGHTS: _digest(np.memmap(folder / WEIGHTS, mode="r"))}
        for file, content in (others or {}).items():
            (folder / file).write_bytes(content)
            files[file] = _digest(content)
    write_description(folder, description | {"files": files}, name)


def _write_weights(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes the arrays without copying them. The library would make the file private, and raise its own errors."""
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path)
    except safetensors.SafetensorError as error:
        if number := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1])), str(path)) from None
        raise
    with contextlib.suppress(OSError):  # some file systems have no permissions
        path.chmod(mode)


def write_description(folder: Path, description: State, name: str = MODEL) -> None:
    """Writes the JSON file alone, as `read_description` returns it."""
    rest = json.dumps({"format": FORMAT} | description, indent=1, ensure_ascii=False, allow_nan=False)[1:] + "\n"
    with replacing(folder / name) as draft:
        draft.write_bytes(_START % isal_zlib.crc32(content := rest.encode()) + content)


def read_description(folder: Path, name: str = MODEL) -> State:
    """Reads the JSON file alone. Raises a UserError if it is damaged, or of a later format."""
    content = (path := folder / name).read_bytes()
    is_sound = content[:_START_SIZE] == _START % isal_zlib.crc32(content[_START_SIZE:])
    if (stated := re.search(rb'"format": *(\d+)', content[:100])) and int(stated[1]) > FORMAT:
        problem = "has" if is_sound else "is damaged, or has"
        raise UserError(f"{path} {problem} format {int(stated[1])}; this lingtext reads up to {FORMAT}. Upgrade it.")
    if not is_sound:
        raise UserError(f"{path} is damaged: it has changed since it was saved.")
    return {key: value for key, value in json.loads(content).items() if key != "crc32"}


def read_tree(folder: Path, name: str = MODEL) -> State:
    """Reads what `write_tree` wrote into memory, after checking every file against its digest."""
    description, contents = read_description(folder, name), {}
    for file, digest in description.pop("files").items():
        if not (path := folder / Path(file).name).is_file():
            raise UserError(f"{folder} is damaged: it has no {path.name}.")
        contents[file] = np.fromfile(path, np.uint8)
        if _digest(contents[file]) != digest:
            raise UserError(f"{path} is damaged: it has changed since it was saved.")
    try:
        arrays = _views_of(contents[WEIGHTS])
        return mapped(description, lambda node: _put_together(node, arrays))
    except (KeyError, ValueError, TypeError) as error:
        raise UserError(f"{folder} is damaged: its files do not fit each other ({error}).") from None


def fingerprint(tree: State) -> str:
    """Returns a digest of a tree's content."""
    description, arrays = _taken_apart(tree)
    return hashlib.sha256(json.dumps([description, _digest(safetensors.numpy.save(arrays))]).encode()).hexdigest()


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Returns a copy of a tree's dicts and lists, with a function applied to every node after its children."""
    if isinstance(tree, Mapping):
        tree = {key: mapped(value, function) for key, value in tree.items()}
    elif isinstance(tree, list | tuple):
        tree = [mapped(value, function) for value in tree]
    return function(tree)


def quantized(node: Any) -> Any:
    """Returns a large float32 matrix, dense or sparse, as one byte for each weight. Other nodes stay as they are."""

    def in_bytes(values: np.ndarray, axis: int) -> State:
        largest = np.abs(values).max(axis=axis, keepdims=True)
        steps = np.where(largest > 0, largest / 127, 1).astype(np.float32)
        return {"$int8": np.round(values / steps).astype(np.int8), "steps": steps}

    if isinstance(node, scipy.sparse.csr_array) and node.nnz > 1000:
        return _sparse_parts(node) | {"$sparse": in_bytes(node.data, 0)}
    if isinstance(node, np.ndarray) and node.dtype == np.float32 and node.ndim > 1 and node.size > 1000:
        # Each row gets its own scale, unless rows are so short that the scales would outweigh them.
        return in_bytes(node, -1 if node.shape[-1] >= 16 else 0)
    return node


def expanded(node: Any) -> Any:
    """Turns a node that stands for a quantised or a sparse matrix into that matrix."""
    if isinstance(node, dict) and "$int8" in node:
        return node["$int8"] * node["steps"]
    if isinstance(node, dict) and "$sparse" in node:
        matrix = scipy.sparse.csr_array((node["$sparse"], node["columns"], node["offsets"]), tuple(node["shape"]))
        matrix.check_format()  # the kernels check no bounds
        return matrix
    return node


def _sparse_parts(matrix: scipy.sparse.csr_array) -> State:
    return {"$sparse": matrix.data, "columns": matrix.indices, "offsets": matrix.indptr, "shape": matrix.shape}


def _views_of(content: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the arrays in the bytes of a safetensors file. The library would take as long again to copy them."""
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return {
        name: content[start:][slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if name != "__metadata__"
    }


def _digest(content: bytes | np.ndarray) -> State:
    return {"bytes": len(content), "crc32": f"{isal_zlib.crc32(content):08x}"}


def _taken_apart(tree: State) -> tuple[State, dict[str, np.ndarray]]:
    """Returns the tree with a name in place of each array, and the arrays by name. A name is the array's path."""
    arrays: dict[str, np.ndarray] = {}

    def stored(array: np.ndarray, name: str) -> State:
        while name in arrays:  # keys with dots in them can give two paths one name
            name += "'"
        arrays[name] = np.asarray(array, order="C")
        return {"$array": name}

    def described(node: object, path: str) -> object:
        if isinstance(node, scipy.sparse.csr_array):
            node = _sparse_parts(node)
        if isinstance(node, Mapping):
            named = {key: f"{path}.{'values' if str(key).startswith('$') else key}".lstrip(".") for key in node}
            return {key: described(value, named[key]) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [described(value, f"{path}.{number}") for number, value in enumerate(node)]
        if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
            return stored(node, path)
        if isinstance(node, np.ndarray) and not node.dtype.hasobject:  # such as a plug-in's strings or dates
            data = stored(np.frombuffer(node.tobytes(), np.uint8), path)
            return {"$bytes": data, "dtype": np.lib.format.dtype_to_descr(node.dtype), "shape": node.shape}
        if isinstance(node, pa.Array) and str(node.type) in _STRINGS and not node.null_count:
            _, offsets, data = pa.concat_arrays([node.cast(pa.large_binary())]).buffers()
            bounds = np.frombuffer(offsets, np.int64)[: len(node) + 1]
            parts = {"$strings": np.frombuffer(data, np.uint8)[: bounds[-1]], "offsets": bounds}
            return described(parts | {"type": str(node.type)}, path)
        if isinstance(node, pa.Array):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), pa.schema({"values": node.type})) as stream:
                stream.write(pa.record_batch({"values": node}))
            return {"$arrow": stored(np.frombuffer(sink.getvalue(), np.uint8), path)}
        if isinstance(node := node.item() if isinstance(node, np.generic) else node, str | int | float | None):
            return node
        raise UserError(f"State can hold arrays and JSON values, but {path} is a {type(node).__name__}.")

    return {key: described(value, key) for key, value in tree.items()}, arrays


def _put_together(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$bytes" in node:
        dtype = node["dtype"] if isinstance(node["dtype"], str) else list(map(tuple, node["dtype"]))
        return np.frombuffer(node["$bytes"], dtype).reshape(node["shape"])
    if "$strings" in node:
        buffers = [None, pa.py_buffer(node["offsets"]), pa.py_buffer(node["$strings"])]
        strings = pa.Array.from_buffers(pa.large_binary(), len(node["offsets"]) - 1, buffers)
        strings.validate(full=True)
        return strings.cast(_STRINGS[node["type"]])
    if "$arrow" in node:
        return pa.ipc.open_stream(pa.py_buffer(node["$arrow"])).read_next_batch().column(0)
    return expanded(node)

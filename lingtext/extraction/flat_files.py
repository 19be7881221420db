"""A split's blocks on disk: one flat file for each array, so that a batch is one gather from each."""

import dataclasses
import itertools
import mmap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.core.parallel import in_parallel
from lingtext.core.storage import read_json, write_json
from lingtext.features.extractor import Extractor
from lingtext.features.values import Features, Ragged, describe_blocks
from lingtext.text.corpus import Corpus


def write_split(
    folder: Path,
    extractors: Mapping[str, Extractor],
    shards: Iterable[Corpus],
    transform: Callable[[Corpus], dict[str, Any]],
) -> None:
    """Appends each shard's lengths, labels and blocks. After an interruption, it goes on from the last whole shard."""
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / "split.json"
    saved: dict[str, Any] = read_json(index) if index.exists() else {"shards": 0, "arrays": {}}

    def append(name: str, array: np.ndarray) -> None:
        dtype, shape = saved["arrays"].setdefault(name, (array.dtype.str, [0, *array.shape[1:]]))
        with (folder / f"{name}.bin").open("ab") as file:
            file.truncate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
            file.write(np.ascontiguousarray(array, dtype).ravel().data)
        shape[0] += len(array)

    def extract(corpus: Corpus) -> tuple[np.ndarray, Any, dict[str, Any]]:
        return corpus.lengths, corpus.labels, transform(corpus.with_(labels=None))

    for lengths, labels, values in in_parallel(extract, itertools.islice(shards, saved["shards"], None)):
        append("lengths", lengths.astype(np.int32))
        append("labels", labels)
        for name, block in values.items():
            if sparse.issparse(block):
                append(f"{name}.sizes", np.diff(block.indptr).astype(np.int32))
                append(f"{name}.ids", block.indices.astype(np.int32, copy=False))
            append(f"{name}.values", block.data if sparse.issparse(block) else block)
        saved["blocks"] = [dataclasses.asdict(block) for block in describe_blocks(extractors, values)]
        saved["shards"] += 1
        write_json(index, saved)


def open_split(folder: Path) -> tuple[list[Block], Features]:
    """Through memory maps."""
    saved = read_json(folder / "split.json")
    arrays = {
        name: np.asarray(np.memmap(folder / f"{name}.bin", dtype, "c", shape=tuple(shape)))
        if all(shape)
        else np.zeros(shape, dtype)
        for name, (dtype, shape) in saved["arrays"].items()
    }
    blocks, values = [Block(**block) for block in saved["blocks"]], dict[str, Any]()
    for block in blocks:
        values[block.name] = arrays[f"{block.name}.values"]
        if block.kind == "sparse":
            offsets = np.concatenate([[0], np.cumsum(arrays[f"{block.name}.sizes"], dtype=np.int64)])
            values[block.name] = Ragged(offsets, arrays[f"{block.name}.ids"], values[block.name])
    return blocks, Features.of(blocks, values, arrays["lengths"], arrays["labels"])


def release(arrays: Any) -> None:
    """Gives back the mapped pages that were read, which would count as this process's memory. It looks into groups."""
    if isinstance(arrays, dict | tuple):
        for each in arrays.values() if isinstance(arrays, dict) else arrays:
            release(each)
    elif isinstance(arrays, np.ndarray):
        release(arrays.base)
    elif isinstance(arrays, mmap.mmap):
        arrays.madvise(mmap.MADV_DONTNEED)

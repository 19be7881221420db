"""Keeps blocks on disk as one flat file for each array, so that a batch is one gather from each file."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from scipy import sparse

from lingtext.core.blocks import Block
from lingtext.core.memory import release
from lingtext.core.parallel import in_parallel
from lingtext.core.storage import State, read_json, write_json
from lingtext.features.extractor import Extractor
from lingtext.features.values import Features, Ragged, describe_blocks
from lingtext.text.corpus import Corpus

# The features of one shard, by block.
_Values = Mapping[str, np.ndarray | sparse.csr_array]
_INDEX, _SECONDS_BETWEEN_RECORDS = "arrays.json", 2.0


def write_features(
    folder: Path,
    extractors: Mapping[str, Extractor],
    shards: Iterable[Corpus],
    transform: Callable[[Corpus], _Values],
) -> None:
    """Transforms each shard, and appends its lengths and blocks. It resumes after the last shard that it recorded."""
    folder.mkdir(parents=True, exist_ok=True)
    index, recorded = folder / _INDEX, time.monotonic()
    saved: State = read_json(index) if index.exists() else {"shards": 0, "arrays": {}}

    def appended(name: str, array: np.ndarray) -> tuple[str, list[int]]:
        """Returns the type and the new shape of the file's array."""
        dtype, shape = saved["arrays"].get(name, (array.dtype.str, [0, *array.shape[1:]]))
        with (folder / f"{name}.bin").open("ab") as file:
            if file.tell() != (size := int(np.prod(shape)) * np.dtype(dtype).itemsize):
                file.truncate(size)  # drops what an interrupted run left
            file.write(np.ascontiguousarray(array, dtype).ravel().data)
        return dtype, [shape[0] + len(array), *shape[1:]]

    def extract(corpus: Corpus) -> tuple[dict[str, np.ndarray], list[Block]]:
        values, arrays = transform(corpus.with_(labels=None)), {"lengths": corpus.lengths.astype(np.int32)}
        for name, block in values.items():
            if isinstance(block, np.ndarray):
                arrays[f"{name}.values"] = block
            else:
                arrays[f"{name}.sizes"] = np.diff(block.indptr).astype(np.int32)
                arrays[f"{name}.ids"], arrays[f"{name}.values"] = block.indices.astype(np.int32, copy=False), block.data
        return arrays, describe_blocks(extractors, values)

    try:
        for arrays, blocks in in_parallel(extract, itertools.islice(shards, saved["shards"], None)):
            sizes = {name: appended(name, array) for name, array in arrays.items()}
            saved = {"shards": saved["shards"] + 1, "arrays": sizes, "blocks": list(map(dataclasses.asdict, blocks))}
            if time.monotonic() - recorded > _SECONDS_BETWEEN_RECORDS:
                write_json(index, saved)
                recorded = time.monotonic()
    finally:
        write_json(index, saved)


def open_features(folder: Path) -> tuple[list[Block], Features]:
    """Returns the blocks' descriptions, and the features as memory-mapped arrays. They have no labels."""
    saved = read_json(folder / _INDEX)
    arrays = {
        name: np.asarray(np.memmap(folder / f"{name}.bin", dtype, "c", shape=tuple(shape)))
        if all(shape)
        else np.zeros(shape, dtype)
        for name, (dtype, shape) in saved["arrays"].items()
    }
    blocks = [Block(**block) for block in saved["blocks"]]
    values: dict[str, np.ndarray | Ragged] = {}
    for block in blocks:
        values[block.name] = arrays[f"{block.name}.values"]
        if block.kind == "sparse":
            offsets = np.zeros(len(arrays["lengths"]) + 1, np.int64)
            np.cumsum(arrays[f"{block.name}.sizes"], dtype=np.int64, out=offsets[1:])
            values[block.name] = Ragged(offsets, arrays[f"{block.name}.ids"], arrays[f"{block.name}.values"])
    features = Features.of(blocks, values, arrays["lengths"])
    release(arrays)
    return blocks, features

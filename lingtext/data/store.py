"""Extracted features on disk: written a shard at a time, and read through memory maps."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext.blocks import Block
from lingtext.data.batches import Features
from lingtext.data.cache import cached_folder
from lingtext.data.sources import in_shards
from lingtext.data.splits import read_splits, sources
from lingtext.data.tools import Toolbox
from lingtext.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.progress import progress
from lingtext.storage import State, digest, load_state, read_json, save_state, write_json
from lingtext.text.corpus import Corpus

# Part of the key. Raise it when the layout changes, or the features that the same inputs give.
_VERSION = 1


class Store:
    """Every split of one run's data, and the fitted pipeline that made it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index = read_json(folder / "store.json")
        self.labels: list[str] = self._index["labels"]  # those of train, sorted
        self.blocks = [Block(**block) for block in self._index["blocks"]]
        self.splits = {name: self._open(name, split) for name, split in self._index["splits"].items()}

    def labels_of(self, split: str) -> list[str]:
        """The names of a split's label ids: those of train, then any that train lacks."""
        return self._index["splits"][split]["labels"]

    def starting_values(self) -> dict[str, State]:
        """For each block, its columns' statistics on train, or the `table` that its ids start from."""
        return {block.name: load_state(self.folder / "start" / block.name) for block in self.blocks}

    def _open(self, name: str, split: dict[str, Any]) -> Features:
        arrays = {}
        for key, (dtype, shape) in split["arrays"].items():
            path = self.folder / "splits" / name / f"{key}.bin"
            arrays[key] = (
                np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape))) if all(shape) else np.zeros(shape, dtype)
            )
        blocks = {block.name: arrays[f"block-{block.name}"] for block in self.blocks}
        return Features.of(self.blocks, blocks, arrays["lengths"], arrays["labels"])


def input_digests(config: ConfigDict) -> dict[str, str]:
    """A fingerprint of each split's rows, and of each lexicon, tagger and set of vectors."""
    toolbox = Toolbox(config)
    needs = Pipeline(config.text, config.features).needs
    splits = {split: source.digest() for split, source in sources(config.data).items()}
    return splits | {need: toolbox.digest(need) for need in needs}


def open_store(config: ConfigDict, inputs: dict[str, str]) -> Store:
    """The store for a config and its `input_digests`. Seeds, model and training settings all share one."""
    drawing = [config.data[key] for key in ("train_rows", "dev_share", "split_seed")]
    key = digest([_VERSION, inputs, drawing, config.text.to_dict(), config.features.to_dict()])
    return Store(cached_folder("stores", key, lambda folder: _build(config, folder)))


def describe_blocks(pipeline: Pipeline, values: dict[str, np.ndarray]) -> list[Block]:
    return [
        Block(name, "ids" if values[name].ndim == 1 else extractor.kind, len(extractor.columns))
        for name, extractor in pipeline.extractors.items()
    ]


def _build(config: ConfigDict, folder: Path) -> None:
    pipeline = Pipeline(config.text, config.features)
    # The data is read first, so that a fault in it shows before minutes go into word vectors.
    splits = {}
    for name, examples in read_splits(config.data).items():
        splits[name] = _Shards(folder / "tokens" / name)
        for rows in in_shards(progress(f"Tokenising {name}", examples, unit="text"), config.data.shard_rows):
            splits[name].add(pipeline.tokenizer([text for text, _ in rows]), [label for _, label in rows])
    labels = sorted(splits["train"].labels)
    if len(labels) < 2:
        raise UserError(f"Every training row has the label {labels[0]!r}. A classifier needs at least two.")

    toolbox = Toolbox(config)
    tools = {need: toolbox.build(need) for need in pipeline.needs}
    pipeline.fit(splits["train"], tools)
    pipeline.save(folder / "pipeline")

    index: dict[str, Any] = {"labels": labels, "splits": {}}
    statistics = {name: _Statistics() for name in pipeline.extractors}
    for name, shards in splits.items():
        names = labels + sorted(set(shards.labels) - set(labels))
        position = {label: i for i, label in enumerate(names)}
        renumber = np.array([position[label] for label in shards.labels], np.int32)
        writer = _Writer(folder / "splits" / name)
        for corpus, label_ids in progress(f"Extracting {name}", shards.labelled(), total=shards.count, unit="shard"):
            values = pipeline.transform(corpus)
            writer.append("lengths", corpus.lengths.astype(np.int32))
            writer.append("labels", renumber[label_ids])
            for block, array in values.items():
                writer.append(f"block-{block}", array)
                if name == "train" and array.ndim == 2:
                    statistics[block].add(array)
        index["splits"][name] = {"labels": names, "arrays": writer.arrays}

    blocks = describe_blocks(pipeline, values)
    for each in blocks:
        table = pipeline.extractors[each.name].starting_table(tools)
        save_state(
            folder / "start" / each.name, {"table": table} if each.kind == "ids" else statistics[each.name].state()
        )
    write_json(folder / "store.json", index | {"blocks": [dataclasses.asdict(block) for block in blocks]})
    shutil.rmtree(folder / "tokens")


class _Shards(Iterable[Corpus]):
    """A tokenised split, kept on disk so that only one shard is in memory at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0
        self.labels: dict[str, int] = {}  # numbered as they appear

    def add(self, corpus: Corpus, labels: list[str]) -> None:
        ids = np.array([self.labels.setdefault(label, len(self.labels)) for label in labels], np.int32)
        save_state(self.folder / str(self.count), corpus.state() | {"labels": ids})
        self.count += 1

    def labelled(self) -> Iterator[tuple[Corpus, np.ndarray]]:
        for number in range(self.count):
            state = load_state(self.folder / str(number))
            labels = state.pop("labels")
            yield Corpus.from_state(state), labels

    def __iter__(self) -> Iterator[Corpus]:
        return (corpus for corpus, _ in self.labelled())


class _Writer:
    """Appends each shard's arrays to one flat file apiece, so that a batch is one gather per block."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.arrays: dict[str, tuple[str, list[int]]] = {}  # dtype and shape

    def append(self, name: str, array: np.ndarray) -> None:
        dtype, shape = self.arrays.setdefault(name, (array.dtype.str, [0, *array.shape[1:]]))
        shape[0] += len(array)
        with (self.folder / f"{name}.bin").open("ab") as file:
            file.write(np.ascontiguousarray(array, dtype).tobytes())


class _Statistics:
    """Running statistics of a block's columns."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: Any = 0.0
        self.squares: Any = 0.0
        self.largest: Any = 0.0

    def add(self, values: np.ndarray) -> None:
        self.rows += len(values)
        self.sums += values.sum(axis=0, dtype=np.float64)
        self.squares += np.einsum("ij,ij->j", values, values, dtype=np.float64)
        self.largest = np.maximum(self.largest, np.abs(values).max(axis=0, initial=0))

    def state(self) -> State:
        rows = max(self.rows, 1)
        return {"mean": self.sums / rows, "mean_square": self.squares / rows, "largest": self.largest}

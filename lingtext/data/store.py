"""Extracted features on disk: every split of one run's data, and the fitted pipeline that made them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict

from lingtext.data.cache import cached_folder
from lingtext.data.dataset import Dataset, open_split, write_split
from lingtext.data.labels import Labels
from lingtext.data.shards import Shards
from lingtext.data.sources import Row, in_shards
from lingtext.data.splits import DRAWING, read_splits, sources, training_texts
from lingtext.data.survey import survey
from lingtext.data.tools import Toolbox
from lingtext.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.parallel import in_parallel
from lingtext.plugins import code_digest
from lingtext.progress import progress
from lingtext.storage import digest, file_digest, folder_digest, load_state, read_json, save_state
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.numbers import parse_number

# Part of the key. Raise it when the layout changes, or the features that the same inputs give.
_VERSION = 3


class Store(Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = load_state(folder)
        self.survey: dict[str, Any] = index.pop("survey")
        opened = {name: open_split(folder / "splits" / name) for name in index["unseen"]}
        super().__init__(opened["train"][0], splits={name: each[1] for name, each in opened.items()}, **index)

    def pipeline(self) -> Pipeline:
        return Pipeline.load(self.folder / "pipeline")

    def texts(self, split: str) -> pa.ChunkedArray:
        """Those of a held-out split, for its report."""
        folders = sorted((self.folder / "texts" / split).iterdir())
        return pa.chunked_array([load_state(folder)["texts"] for folder in folders])


def input_digests(config: ConfigDict) -> dict[str, str]:
    """A fingerprint of each split's rows, of each tool, and of every other file that extraction reads."""
    pipeline = Pipeline(config.text, config.features)
    inputs = {split: source.digest() for split, source in sources(config.data).items()}
    files = list(config.plugins)
    if config.start_from:  # its tools come with it
        inputs["start_from"] = folder_digest(Path(config.start_from))
    else:
        inputs |= {need: Toolbox(config).digest(need) for need in pipeline.needs}
        files += [config.text.sentencepiece_model, *(name for e in pipeline.extractors.values() for name in e.files())]
    inputs |= {name: file_digest(Path(name)) for name in files if name}
    if code := code_digest(map(type, [pipeline.tokenizer, *pipeline.extractors.values()])):
        inputs["the plug-ins"] = code
    return inputs


def open_store(config: ConfigDict, inputs: dict[str, str], folder: Path | None = None) -> Store:
    """The store for a config and its `input_digests`. Seeds, heads and training settings all share one.

    It lies in the cache, unless it is to be built in a new `folder`.
    """
    if folder:
        _build(config, folder)
        return Store(folder)
    reading = [config.data[key] for key in (*DRAWING, "weight", "merge_labels", "label_separator")]
    key = digest([_VERSION, config.task, inputs, reading, config.text.to_dict(), config.features.to_dict()])
    return Store(cached_folder("stores", key, lambda draft: _build(config, draft)))


def _build(config: ConfigDict, folder: Path) -> None:
    known: list[str] = []
    if config.start_from:
        pipeline = Pipeline.load(Path(config.start_from, "pipeline"), list(config.features))
        known = read_json(Path(config.start_from, "run.json"))["labels"]
    else:
        pipeline = Pipeline(config.text, config.features)
        pipeline.tokenizer.fit(training_texts(config))
    toolbox = Toolbox(config, pipeline.tokenizer, folder / "scratch")
    taggers = [need for need in pipeline.needs if need.startswith("tags:") and need not in pipeline.annotators]
    pipeline.equip({need: toolbox.build(need) for need in taggers})

    # All the data is read first, so that a fault in it shows before minutes go into word vectors.
    readers = {
        name: _Split(config, name, rows, pipeline, folder)
        for name, rows in read_splits(config.data, config.task, pipeline.data_columns).items()
    }
    classes = sorted(readers["train"].labels.names(known))
    if config.task != "regression" and len(classes) < 2:
        raise UserError(f"The training rows have only the labels {classes}. A classifier needs at least two.")
    names = {name: reader.labels.names(classes) for name, reader in readers.items()}
    shards = {name: reader.labelled(names[name]) for name, reader in readers.items()}

    tools: dict[str, Any] = {}
    if config.start_from:
        pipeline.extend(shards["train"])
    else:
        toolbox.train, toolbox.held_out = shards["train"], [shards[name] for name in shards if name != "train"]
        tools = dict(zip(pipeline.needs, in_parallel(toolbox.build, pipeline.needs), strict=True))
        pipeline.fit(toolbox.train, tools)
    pipeline.save(folder / "pipeline")

    def extract(corpus: Any) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        return corpus.lengths, corpus.labels, pipeline.transform(corpus.with_(labels=None))

    for name, reader in readers.items():
        blocks = progress(f"Extracting {name}", in_parallel(extract, shards[name]), total=len(reader.shards))
        write_split(folder / "splits" / name, pipeline.extractors, blocks, np.concatenate(reader.weights))
    hashes = {name: np.concatenate(reader.hashes) for name, reader in readers.items()}
    index = {
        "labels": classes,
        "unseen": {name: its[len(classes) :] for name, its in names.items()},
        "tables": {name: each.starting_table(tools) for name, each in pipeline.extractors.items() if tools},
        "survey": survey(hashes, open_split(folder / "splits/train")[1].labels, classes),
    }
    save_state(folder, index)
    shutil.rmtree(folder / "scratch", ignore_errors=True)


class _Split:
    """One split, read and tokenised."""

    def __init__(self, config: ConfigDict, name: str, rows: Iterator[Row], pipeline: Pipeline, folder: Path) -> None:
        data, named = config.data, sources(config.data)
        self.name, self._where = name, named.get(name, named["train"]).name
        self.labels = Labels(config, self._where)
        self.weights: list[np.ndarray] = []

        def in_order() -> Iterator[tuple[list[Row], np.ndarray]]:
            for shard in in_shards(progress(f"Reading {name}", rows, unit="text"), data.shard_rows):
                self.weights.append(self._weights(shard) if name == "train" and data.weight else np.ones(len(shard)))
                if name != "train":
                    texts = pa.array([row[0] for row in shard], pa.large_string())
                    save_state(folder / "texts" / name / f"{len(self.weights):06}", {"texts": texts})
                stand_in = "0" if config.task == "regression" else "?"
                yield shard, self.labels.encode([row[1] or stand_in for row in shard])

        def read(shard: tuple[list[Row], np.ndarray]) -> Corpus:
            texts, _, *cells = zip(*shard[0], strict=True)
            corpus = pipeline.read(texts, dict(zip(pipeline.data_columns, cells, strict=False)))
            return corpus.with_(labels=shard[1])

        self.shards = Shards(folder / "scratch" / name, in_parallel(read, in_order()))
        self.hashes = [corpus.text_hashes for corpus in self.shards]

    def labelled(self, names: list[str]) -> Reiterable[Corpus]:
        def finish(corpus: Corpus) -> Corpus:
            return corpus.with_(labels=self.labels.renumber(corpus.labels, names), is_training=self.name == "train")

        return Reiterable(finish, self.shards)

    def _weights(self, shard: list[Row]) -> np.ndarray:
        weights = np.array([parse_number(row[-1], self._where, "weight") for row in shard])
        if weights.min() < 0:
            raise UserError(f"{self._where}: the weight {weights.min():g} is below 0.")
        return weights

"""Extracted features in the cache: every split of one run's data, and the fitted pipeline that made them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext.data.cache import cached_folder
from lingtext.data.dataset import Dataset, open_split, write_split
from lingtext.data.labels import Labels
from lingtext.data.shards import Shards
from lingtext.data.sources import Row, in_shards
from lingtext.data.splits import read_splits, sources, training_texts
from lingtext.data.tools import Toolbox
from lingtext.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.parallel import in_parallel
from lingtext.plugins import code_digest
from lingtext.progress import progress
from lingtext.storage import digest, file_digest, load_state, save_state
from lingtext.text.corpus import Corpus, Reiterable

# Part of the key. Raise it when the layout changes, or the features that the same inputs give.
_VERSION = 2


class Store(Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = load_state(folder)
        opened = {name: open_split(folder / "splits" / name) for name in index["unseen"]}
        super().__init__(opened["train"][0], splits={name: each[1] for name, each in opened.items()}, **index)

    def pipeline(self) -> Pipeline:
        return Pipeline.load(self.folder / "pipeline")


def input_digests(config: ConfigDict) -> dict[str, str]:
    """A fingerprint of each split's rows, of each tool, and of every other file that extraction reads."""
    pipeline = Pipeline(config.text, config.features)
    toolbox = Toolbox(config)
    inputs = {split: source.digest() for split, source in sources(config.data).items()}
    inputs |= {need: toolbox.digest(need) for need in pipeline.needs}
    files = [config.text.sentencepiece_model, *(name for each in pipeline.extractors.values() for name in each.files())]
    inputs |= {name: file_digest(Path(name)) for name in [*files, *config.plugins] if name}
    if code := code_digest(map(type, [pipeline.tokenizer, *pipeline.extractors.values()])):
        inputs["the plug-ins"] = code
    return inputs


def open_store(config: ConfigDict, inputs: dict[str, str]) -> Store:
    """The store for a config and its `input_digests`. Seeds, heads and training settings all share one."""
    drawing = [config.data[key] for key in ("train_rows", "dev_share", "split_seed")]
    key = digest([_VERSION, config.task, inputs, drawing, config.text.to_dict(), config.features.to_dict()])
    return Store(cached_folder("stores", key, lambda folder: _build(config, folder)))


def _build(config: ConfigDict, folder: Path) -> None:
    pipeline, data = Pipeline(config.text, config.features), config.data
    pipeline.tokenizer.fit(training_texts(config))
    toolbox = Toolbox(config, pipeline.tokenizer, folder / "scratch")
    pipeline.equip({need: toolbox.build(need) for need in pipeline.needs if need.startswith("tags:")})

    # All the data is read first, so that a fault in it shows before minutes go into word vectors.
    shards, labels, named = {}, {}, sources(data)
    for name, rows in read_splits(data, config.task, pipeline.data_columns).items():
        labels[name] = Labels(config.task if name != "predict" else "", named.get(name, named["train"]).name)
        rows = progress(f"Reading {name}", rows, unit="text")
        shards[name] = Shards(folder / "scratch" / name, _read(pipeline, rows, labels[name], data.shard_rows))
    classes = sorted(labels["train"].names)
    if len(classes) == 1:
        raise UserError(f"Every training row has the label {classes[0]!r}. A classifier needs at least two.")
    unseen = {name: sorted(set(each.names) - set(classes)) for name, each in labels.items()}

    def labelled(name: str) -> Reiterable[Corpus]:
        def finish(corpus: Any) -> Corpus:
            ids = labels[name].renumber(corpus.labels, classes + unseen[name])
            return corpus.with_(labels=ids, is_training=name == "train")

        return Reiterable(finish, shards[name])

    toolbox.train = labelled("train")
    toolbox.held_out = [each for name, each in shards.items() if name != "train"]
    tools = dict(zip(pipeline.needs, in_parallel(toolbox.build, pipeline.needs), strict=True))
    pipeline.fit(toolbox.train, tools)
    pipeline.save(folder / "pipeline")

    def extract(corpus: Any) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        return corpus.lengths, corpus.labels, pipeline.transform(corpus.with_(labels=None))

    for name in shards:
        blocks = progress(f"Extracting {name}", in_parallel(extract, labelled(name)), total=len(shards[name]))
        write_split(folder / "splits" / name, pipeline.extractors, blocks)
    tables = {name: extractor.starting_table(tools) for name, extractor in pipeline.extractors.items()}
    save_state(folder, {"labels": classes, "unseen": unseen, "tables": tables})
    shutil.rmtree(folder / "scratch", ignore_errors=True)


def _read(pipeline: Pipeline, rows: Iterator[Row], labels: Labels, size: int) -> Iterator[Corpus]:
    def read(shard: tuple[list[Row], np.ndarray]) -> Corpus:
        texts, _, *cells = zip(*shard[0], strict=True)
        return pipeline.read(texts, dict(zip(pipeline.data_columns, cells, strict=True))).with_(labels=shard[1])

    return in_parallel(read, ((shard, labels.encode([row[1] for row in shard])) for shard in in_shards(rows, size)))

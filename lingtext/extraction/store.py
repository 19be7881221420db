"""Extracted features on disk: every split of one run's data, and the fitted pipeline that made them."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from lingtext.core.cache import cached_folder
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.plugins import code_digest
from lingtext.core.progress import progress, rows_progress
from lingtext.core.settings import DistilSettings, Settings, Task
from lingtext.core.storage import digest, file_digest, folder_digest, load_state, read_json, save_state
from lingtext.data.splits import DRAWING, read_splits, sources, training_texts
from lingtext.data.survey import survey
from lingtext.evaluation.labels import Labels
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.flat_files import open_split, write_split
from lingtext.extraction.outside import Outside, outside_sources
from lingtext.extraction.preflight import fetch_inputs
from lingtext.extraction.shards import Shards
from lingtext.extraction.teacher import teacher_digest
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline
from lingtext.inference.backend import Backend
from lingtext.kernels.hashing import hash_runs
from lingtext.text.cells import parse_number
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import hash_strings

# Part of the key. Raise it when the layout changes, or the features that the same inputs give.
_VERSION = 6


class Store(Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = load_state(folder)
        self.survey: dict[str, Any] = index.pop("survey")
        self.text_digests: dict[str, str] = index.pop("text_digests")  # of the held-out splits
        weights, self._teacher_logits, noisy = index.pop("weights"), index.pop("teacher_logits"), index.pop("pretrain")
        opened = {name: open_split(folder / "splits" / name) for name in index["unseen"]}
        super().__init__(opened["train"][0], splits={name: each[1] for name, each in opened.items()}, **index)
        self.splits |= {name: self.splits[name]._replace(weights=its) for name, its in weights.items()}
        self.pretraining: Dataset | None = None
        if noisy is not None:
            splits = {"train": open_split(folder / "splits/pretrain")[1]}
            self.pretraining = Dataset(self.blocks, noisy, splits, self.tables)

    def weigh_teacher(self, distil: DistilSettings) -> Store:
        """These settings act after extraction, so that all their values share a store."""
        if taught := self.survey["outside"].get("distil", {}).get("rows"):
            train = self.splits["train"]
            weights = np.concatenate([train.weights[:-taught], train.weights[-taught:] * np.float32(distil.weight)])
            self.splits["train"] = train._replace(weights=weights / weights.mean())
            if self._teacher_logits is not None:
                certain = train.labels[:-taught, None] == np.arange(len(self.labels))
                self.targets = np.vstack([certain, special.softmax(self._teacher_logits / distil.temperature, axis=1)])
        return self

    def pipeline(self, backend: Backend | None = None) -> Pipeline:
        return Pipeline.load(self.folder / "pipeline", backend=backend)

    def cells(self, split: str, rows: np.ndarray) -> list[pa.Array]:
        """For the report: the text of some held-out rows, and then their other columns."""
        shards = [load_state(folder)["cells"] for folder in sorted((self.folder / "cells" / split).iterdir())]
        columns = [pa.chunked_array(parts) for parts in zip(*shards, strict=True)]
        return [pa.array([column[row].as_py() for row in rows.tolist()], pa.string()) for column in columns]


def input_digests(settings: Settings) -> dict[str, str]:
    """A fingerprint of each split's rows, of each tool, and of every other file that extraction reads."""
    pipeline = Pipeline(settings.text, settings.features)
    inputs = {split: source.digest() for split, source in sources(settings).items()}
    for group, its in outside_sources(settings).items():
        inputs[f"the {group} rows"] = digest([getattr(settings, group).rows, [source.digest() for source in its]])
    if settings.distil.teacher:
        inputs["the teacher"] = teacher_digest(settings.distil)
    files = list(settings.plugins)
    if settings.start_from:  # its tools come with it
        inputs["start_from"] = folder_digest(Path(settings.start_from))
    else:
        inputs |= {need: Toolbox(settings).digest(need) for need in pipeline.needs}
        files += [
            settings.text.sentencepiece_model,
            *(name for e in pipeline.extractors.values() for name in e.files()),
        ]
    inputs |= {name: file_digest(Path(name)) for name in files if name}
    if code := code_digest(map(type, [pipeline.tokenizer, *pipeline.extractors.values()])):
        inputs["the plug-ins"] = code
    return inputs


def open_store(settings: Settings, inputs: dict[str, str], backend: Backend, folder: Path | None = None) -> Store:
    """The store for a config and its `input_digests`. Seeds, heads and training settings all share one.

    It lies in the cache, unless it is to be built in a new `folder`.
    """
    if folder:
        _build(settings, backend, folder)
        return Store(folder).weigh_teacher(settings.distil)
    reading = [getattr(settings.data, key) for key in (*DRAWING, "weight", "merge_labels", "label_separator")]
    key = digest([_VERSION, settings.task, inputs, reading, settings.text.to_dict(), settings.features])
    folder = cached_folder("stores", key, lambda draft: _build(settings, backend, draft), resumes=True)
    return Store(folder).weigh_teacher(settings.distil)


def _build(settings: Settings, backend: Backend, folder: Path) -> None:
    """Goes on from the shards that an interrupted build has left. Fitting is done again."""
    fetch_inputs(settings)
    scratch = folder / f"scratch-{settings.data.shard_rows}"
    if not scratch.exists():
        shutil.rmtree(folder, ignore_errors=True)
        scratch.mkdir(parents=True)
    known: list[str] = []
    if settings.start_from:
        pipeline = Pipeline.load(Path(settings.start_from, "pipeline"), list(settings.features), backend)
        known = read_json(Path(settings.start_from, "run.json"))["labels"]
    else:
        pipeline = Pipeline(settings.text, settings.features, backend)
        if not (scratch / "tokenizer/state.json").exists():
            pipeline.tokenizer.fit(training_texts(settings))
            save_state(scratch / "tokenizer", pipeline.tokenizer.state)
        pipeline.tokenizer.state = load_state(scratch / "tokenizer")
    toolbox = Toolbox(settings, pipeline.tokenizer, scratch / "tools")
    taggers = [need for need in pipeline.needs if need.startswith("tags:") and need not in pipeline.annotators]
    pipeline.equip({need: toolbox.build(need) for need in taggers})

    # All the data is read first, so that a fault in it shows before minutes go into word vectors.
    splits = read_splits(settings, pipeline.data_columns, scratch)
    outside = Outside(settings, splits, pipeline.data_columns, scratch, backend)
    readers = {
        name: _Split(settings, name, tables, pipeline, folder, scratch) for name, tables in outside.splits.items()
    }
    weights = _weights(readers)
    classes = sorted(readers["train"].labels.names(known))
    if settings.task != Task.REGRESSION and len(classes) < 2:
        raise UserError(f"The training rows have only the labels {classes}. A classifier needs at least two.")
    names = {name: reader.labels.names(() if name == "pretrain" else classes) for name, reader in readers.items()}
    if settings.task != Task.REGRESSION and len(names.get("pretrain", classes)) < 2:
        raise UserError(f"The rows of pretrain.data have only the labels {names['pretrain']}.")
    shards = {name: reader.labelled(names[name]) for name, reader in readers.items()}

    tools: dict[str, Any] = {}
    if settings.start_from:
        pipeline.extend(shards["train"])
    else:
        toolbox.train, toolbox.held_out = shards["train"], [shards[name] for name in splits if name != "train"]
        tools = dict(zip(pipeline.needs, in_parallel(toolbox.build, pipeline.needs), strict=True))
        pipeline.fit(toolbox.train, tools)
        if "pretrain" in shards:
            pipeline.extend(shards["pretrain"])
    _save_pipeline(pipeline, folder, scratch)

    for name, reader in readers.items():
        bar = progress(f"Extracting {name}", shards[name], total=len(reader.shards))
        write_split(folder / "splits" / name, pipeline.extractors, bar, pipeline.transform)
    hashes = {name: np.concatenate(reader.hashes) for name, reader in readers.items()}
    _save_seen(folder, [hashes[name] for name in ("train", "dev", "pretrain") if name in hashes], settings.start_from)
    index = {
        "labels": classes,
        "weights": weights,
        "unseen": {name: names[name][len(classes) :] for name in splits},
        "pretrain": names.get("pretrain"),
        "teacher_logits": outside.teacher_logits(classes),
        "text_digests": {name: readers[name].text_digest() for name in splits if name != "train"},
        "tables": {name: each.starting_table(tools) for name, each in pipeline.extractors.items() if tools},
        "survey": survey(hashes, open_split(folder / "splits/train")[1].labels, classes, outside.counts),
    }
    save_state(folder, index)
    shutil.rmtree(scratch.rename(folder / "spent"))  # half a scratch folder must not be resumed


def _save_seen(folder: Path, hashes: list[np.ndarray], start_from: str) -> None:
    """The hashes of every text that the model learns from, so that a student can check it against its tests."""
    if start_from and not Path(start_from, "seen.npy").exists():
        return  # an export does not tell
    np.save(
        folder / "seen.npy", np.concatenate(hashes + ([np.load(Path(start_from, "seen.npy"))] if start_from else []))
    )


def _save_pipeline(pipeline: Pipeline, folder: Path, scratch: Path) -> None:
    """Shards from before an interruption stay only if fitting has given the same pipeline again."""
    shutil.rmtree(draft := scratch / "pipeline", ignore_errors=True)
    pipeline.save(draft)
    if not (folder / "pipeline").exists() or folder_digest(draft) != folder_digest(folder / "pipeline"):
        for name in ("pipeline", "splits"):
            shutil.rmtree(folder / name, ignore_errors=True)
        draft.rename(folder / "pipeline")


class _Split:
    """One split, read and tokenised."""

    def __init__(
        self, settings: Settings, name: str, tables: Iterable[pa.Table], pipeline: Pipeline, folder: Path, scratch: Path
    ) -> None:
        named = sources(settings)
        self.name, self._where = name, "pretrain.data" if name == "pretrain" else named.get(name, named["train"]).name
        self.labels = Labels(settings, self._where)
        self.weights: list[np.ndarray] = []
        self._texts: list[np.ndarray] = []

        def in_order() -> Iterator[tuple[list[pa.Array], np.ndarray]]:
            for number, table in enumerate(rows_progress(f"Tokenising {name}", tables)):
                text, labels, *cells = (column.combine_chunks() for column in table.columns)
                if len(cells) > len(pipeline.data_columns):
                    self.weights.append(self._parse_weights(cells.pop()))
                if name not in ("train", "pretrain"):
                    self._texts.append(hash_strings(text))
                    save_state(folder / "cells" / name / f"{number:06}", {"cells": [text, *cells]})
                if name == "predict":
                    labels = pa.repeat("0" if settings.task == Task.REGRESSION else "?", len(text))
                yield [text, *cells], self.labels.encode(labels)

        def read(shard: tuple[list[pa.Array], np.ndarray]) -> Corpus:
            (text, *cells), labels = shard
            corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
            return corpus.with_(labels=labels, text_hashes=corpus.text_hashes)

        self.shards = Shards(scratch / "splits" / name, in_order(), read)
        self.hashes = [np.array(corpus.text_hashes) for corpus in self.shards]

    def labelled(self, names: list[str]) -> Reiterable[Corpus]:
        def finish(corpus: Corpus) -> Corpus:
            return corpus.with_(labels=self.labels.renumber(corpus.labels, names), is_training=self.name == "train")

        return Reiterable(finish, self.shards)

    def text_digest(self) -> str:
        """Equal for held-out splits with the same texts in the same order, whatever their tokenizer."""
        hashes = np.concatenate(self._texts)
        return f"{hash_runs(hashes, np.array([0, len(hashes)]))[0]:016x}"

    def _parse_weights(self, cells: pa.Array) -> np.ndarray:
        weights = np.array([parse_number(cell, self._where, "weight") for cell in cells.to_pylist()])
        if weights.min() < 0:
            raise UserError(f"{self._where}: the weight {weights.min():g} is below 0.")
        return weights


def _weights(readers: dict[str, _Split]) -> dict[str, np.ndarray]:
    """float32 [rows] for the splits that have any. Train's have a mean of 1, and dev's its scale, for `refit`."""
    found = {name: np.concatenate(reader.weights) for name, reader in readers.items() if reader.weights}
    if found and not found["train"].any():
        raise UserError("Every training row has the weight 0.")
    return {name: (weights / found["train"].mean()).astype(np.float32) for name, weights in found.items()}

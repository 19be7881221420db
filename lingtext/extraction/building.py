"""Builds a store: reads and tokenises every split, fits the pipeline on train, and extracts the features to disk."""

import functools
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from lingtext.core.dealing import inner_turns
from lingtext.core.errors import UserError
from lingtext.core.memory import return_free_memory
from lingtext.core.overrides import changed
from lingtext.core.progress import Passes, progress, rows_progress
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State, folder_digest, load_state, save_state
from lingtext.data.leaks import HELD_OUT_BYTES, TRAIN_BYTES, Sample
from lingtext.data.relatives import units_for_inner_folds
from lingtext.data.splits import read_splits, sources, training_texts
from lingtext.data.survey import describe, survey
from lingtext.evaluation.labels import Labels
from lingtext.evaluation.scored import Kinship
from lingtext.extraction.flat_files import write_split
from lingtext.extraction.outside import Outside
from lingtext.extraction.preflight import fetch_inputs
from lingtext.extraction.shards import Shards
from lingtext.extraction.tools import Toolbox
from lingtext.features.learned import TrainBlock
from lingtext.features.pipeline import Pipeline
from lingtext.inference.loading import pipeline_of, run_of
from lingtext.kernels.hashing import hash_runs
from lingtext.text.cells import parse_number
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.identity import RowKeys
from lingtext.text.tokenizers import fit_tokenizer
from lingtext.workdir.folder import Workdir

log = logging.getLogger(__name__)


def build_store(settings: Settings, train_block: TrainBlock, folder: Path, parts: np.ndarray | None = None) -> None:
    """Fills `folder` with a store. After an interruption it reuses the finished shards, but fits the pipeline again."""
    fetch_inputs(settings)
    scratch = _open_scratch(folder, settings.data.shard_rows)
    pipeline = _start_pipeline(settings, scratch, parts)
    toolbox = Toolbox(settings, pipeline.tokenizer, scratch / "tools")
    pipeline.add_taggers(toolbox.build)

    # All the data is read before any fitting, so that a fault in it shows before minutes go into word vectors.
    inherited = Workdir(settings.start_from).record() if settings.start_from else None

    def is_seen(table: pa.Table) -> np.ndarray:
        assert inherited is not None
        corpus = pipeline.tokenizer(table["text"].combine_chunks())
        return _keys_of(table, corpus, pipeline.data_columns).are_known(inherited)

    columns = pipeline.data_columns
    tables = read_splits(settings, columns, scratch, parts=parts, is_seen=None if inherited is None else is_seen)
    return_free_memory()
    outside = Outside(settings, tables, columns, scratch)
    splits = {name: _Split(settings, name, rows, pipeline, folder, scratch) for name, rows in outside.splits.items()}
    weights = _scaled_weights(splits)
    classes, label_names = _name_labels(splits, settings.task, settings.start_from)
    labels, keys = splits["train"].label_ids(label_names["train"]), {name: split.keys for name, split in splits.items()}
    units = units_for_inner_folds(keys["train"], labels if labels.dtype == np.int32 else None)
    turns = functools.cache(lambda: inner_turns(units, labels, settings.data.split_seed))  # few extractors ask
    shards = {name: split.labelled(label_names[name], turns) for name, split in splits.items()}

    samples = {name: split.sample for name, split in splits.items()}
    found = survey(settings.task, keys, samples, labels, classes, outside.counts)
    log.info("%s", "\n".join(describe(found, may_quote=True)))

    return_free_memory()
    starting_tables: State = {}
    if settings.start_from:
        pipeline.extend(shards["train"])
    else:
        starting_tables = _fit(pipeline, toolbox, shards, len(splits["train"].shards), train_block)
    _save_pipeline(pipeline, folder, scratch)

    for name, split in splits.items():
        bar = progress(f"Extracting {name}", shards[name], total=len(split.shards))
        write_split(folder / "splits" / name, pipeline.extractors, bar, pipeline.transform)

    scored = [name for name in tables if name not in ("train", "predict")]
    digests = {name: splits[name].text_digest() for name in tables if name != "train"}

    def record(but: str = "") -> np.ndarray:
        """Returns the keys of all that the model learns from, itself or through another model, except one split."""
        own = [keys[name].for_record() for name in ("train", "dev", "pretrain") if name in keys and name != but]
        taught = outside.teacher and outside.teacher.record(digests["dev"] if but == "dev" else None)
        return np.sort(np.concatenate([*own, *(each for each in (inherited, taught) if each is not None)]))

    if inherited is not None or not settings.start_from:  # an export keeps no record, so this one would be incomplete
        np.save(Workdir(folder).seen, record())
    index = {
        "labels": classes,
        "weights": weights,
        "unseen": {name: label_names[name][len(classes) :] for name in tables},
        "pretrain": label_names.get("pretrain"),
        "teacher_logits": outside.teacher_logits(classes),
        "text_digests": digests,
        "tables": starting_tables,
        "survey": found,
        "parts": tables.parts,
        "units": units,
        "is_dev_drawn": tables.is_dev_drawn,
        "kinship": {name: Kinship.of(keys[name], record(but=name)) for name in scored},
        "seen_before": {name: int(keys[name].are_known(inherited).sum()) for name in scored if inherited is not None},
    }
    save_state(folder, index)
    shutil.rmtree(scratch.rename(folder / "spent"))  # renamed first, so that a half-deleted folder is never resumed


class _Split:
    """One split, which the constructor reads and tokenises into shards in the scratch folder."""

    def __init__(
        self, settings: Settings, name: str, tables: Iterable[pa.Table], pipeline: Pipeline, folder: Path, scratch: Path
    ) -> None:
        named = sources(settings)
        self._name = name
        self._source_name = "pretrain.data" if name == "pretrain" else named.get(name, named["train"]).name
        # The rows to pretrain on have labels of their own.
        unnamed = {"data.label_names": ()} if name == "pretrain" else {}
        self.labels = Labels(changed(settings, unnamed), self._source_name)
        self.weights: list[np.ndarray] = []  # for each shard, if the split has a weight column
        self._raw_hashes: list[np.ndarray] = []  # for each shard of a held-out split, of the texts as written
        self.sample = Sample(TRAIN_BYTES if name == "train" else HELD_OUT_BYTES)
        self._encoded: list[np.ndarray] = []  # for each shard, its provisional label ids

        def scan() -> Iterator[tuple[int, pa.Table, np.ndarray]]:
            """Yields each shard's number, rows and label ids. This runs in one thread, since it numbers the labels."""
            for number, table in enumerate(rows_progress(f"Tokenising {name}", tables)):
                text, labels, *cells = (column.combine_chunks() for column in table.columns[:width])
                self.sample.add(text)
                if "weight" in table.column_names:
                    self.weights.append(self._parse_weights(table["weight"].combine_chunks()))
                if name not in ("train", "pretrain"):
                    self._raw_hashes.append(hash_strings(text))
                    save_state(folder / "cells" / name / f"{number:06}", {"cells": [text, *cells]})
                if name == "predict":  # it has no labels, so every row gets a placeholder
                    labels = pa.repeat("0" if settings.task == Task.REGRESSION else "?", len(text))
                self._encoded.append(self.labels.encode(labels))
                yield number, table, self._encoded[-1]

        def tokenise(shard: tuple[int, pa.Table, np.ndarray]) -> Corpus:
            number, table, labels = shard
            text, _, *cells = (column.combine_chunks() for column in table.columns[:width])
            corpus = pipeline.read(text, dict(zip(pipeline.data_columns, cells, strict=True)))
            # The keys are saved, since a build that resumes does not tokenise its finished shards again.
            save_state(key_folder / str(number), _keys_of(table, corpus, pipeline.data_columns)._asdict())
            return corpus.with_(labels=labels)

        width, key_folder = 2 + len(pipeline.data_columns), scratch / "keys" / name
        self.shards = Shards(scratch / "splits" / name, scan(), tokenise)
        self.keys = RowKeys.joined(RowKeys(**load_state(key_folder / str(i))) for i in range(len(self.shards)))

    def label_ids(self, label_names: Sequence[str]) -> np.ndarray:
        """Returns the labels of all the rows, as positions in `label_names`."""
        return np.concatenate([self.labels.renumber(encoded, label_names) for encoded in self._encoded])

    def labelled(self, label_names: Sequence[str], turns: Callable[[], np.ndarray]) -> Iterable[Corpus]:
        """Returns the shards, with their labels as positions in `label_names`. `turns` deals the training rows."""
        starts = np.cumsum([0, *map(len, self._encoded)])

        def renumber(number: int, corpus: Corpus) -> Corpus:
            assert corpus.labels is not None
            corpus = corpus.with_(labels=self.labels.renumber(corpus.labels, label_names))
            own = slice(starts[number], starts[number + 1])
            return corpus.with_(is_training=True, turns=lambda: turns()[own]) if self._name == "train" else corpus

        return self.shards.mapped(renumber)

    def text_digest(self) -> str:
        """Returns a fingerprint of a held-out split's texts and their order, which no tokenizer affects."""
        hashes = np.concatenate(self._raw_hashes)
        return f"{hash_runs(hashes, np.array([0, len(hashes)]))[0]:016x}"

    def _parse_weights(self, cells: pa.Array) -> np.ndarray:
        weights = np.array([parse_number(cell, self._source_name, "weight") for cell in cells.to_pylist()])
        if weights.min() < 0:
            raise UserError(f"{self._source_name}: the weight {weights.min():g} is below 0.")
        return weights


def _open_scratch(folder: Path, shard_rows: int) -> Path:
    """Returns the folder for work in progress. Earlier work is deleted unless its shards have the same size."""
    scratch = folder / f"scratch-{shard_rows}"
    if not scratch.exists():
        shutil.rmtree(folder, ignore_errors=True)
        scratch.mkdir(parents=True)
    return scratch


def _start_pipeline(settings: Settings, scratch: Path, parts: np.ndarray | None) -> Pipeline:
    """Returns the pipeline of the model in `start_from`, or else a new one in which only the tokenizer is fitted."""
    if settings.start_from:
        return pipeline_of(Path(settings.start_from))
    pipeline = Pipeline(settings.text, settings.features)
    if not (scratch / "tokenizer/state.json").exists():
        fit_tokenizer(pipeline.tokenizer, training_texts(settings, pipeline.data_columns, parts))
        save_state(scratch / "tokenizer", pipeline.tokenizer.state)
    pipeline.tokenizer.state = load_state(scratch / "tokenizer")
    return pipeline


def _scaled_weights(splits: Mapping[str, _Split]) -> dict[str, np.ndarray]:
    """Returns float32 [rows] for each split that has row weights, divided by the mean training weight.

    Dev shares train's scale, so that a head can be refitted on both.
    """
    raw = {name: np.concatenate(split.weights) for name, split in splits.items() if split.weights}
    if raw and not raw["train"].any():
        raise UserError("Every training row has the weight 0.")
    return {name: (weights / raw["train"].mean()).astype(np.float32) for name, weights in raw.items()}


def _name_labels(splits: Mapping[str, _Split], task: Task, start_from: str) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the model's classes, and the names of each split's label ids.

    A split's names are the classes followed by any labels that train lacks. The pretraining rows have their own.
    """
    inherited = run_of(Path(start_from))["labels"] if start_from else []
    classes = sorted(splits["train"].labels.names(inherited))
    if task != Task.REGRESSION and len(classes) < 2:
        raise UserError(f"The training rows have only the labels {classes}. A classifier needs at least two.")
    names = {name: split.labels.names(() if name == "pretrain" else classes) for name, split in splits.items()}
    if task != Task.REGRESSION and len(names.get("pretrain", classes)) < 2:
        raise UserError(f"The rows of pretrain.data have only the labels {names['pretrain']}.")
    return classes, names


def _fit(
    pipeline: Pipeline,
    toolbox: Toolbox,
    shards: Mapping[str, Iterable[Corpus]],
    train_shards: int,
    train_block: TrainBlock,
) -> State:
    """Builds the tools and fits the extractors. Returns each block's initial weights, such as word vectors, or None."""
    toolbox.train = shards["train"]
    toolbox.held_out = [shards[name] for name in shards if name not in ("train", "pretrain")]
    tools = toolbox.build_all(pipeline.needs)
    pipeline.fit(Passes("Fitting features", shards["train"], train_shards), tools, train_block)
    if "pretrain" in shards:
        pipeline.extend(shards["pretrain"])
    return {name: extractor.starting_table(tools) for name, extractor in pipeline.extractors.items() if tools}


def _save_pipeline(pipeline: Pipeline, folder: Path, scratch: Path) -> None:
    """Saves the pipeline. If it differs from that of an interrupted build, that build's features are deleted."""
    shutil.rmtree(draft := scratch / "pipeline", ignore_errors=True)
    pipeline.save(draft)
    if not (folder / "pipeline").exists() or folder_digest(draft) != folder_digest(folder / "pipeline"):
        for name in ("pipeline", "splits"):
            shutil.rmtree(folder / name, ignore_errors=True)
        draft.rename(folder / "pipeline")


def _keys_of(table: pa.Table, corpus: Corpus, columns: Sequence[str]) -> RowKeys:
    text, _, *cells = (column.combine_chunks() for column in table.columns)
    group = table["group"].combine_chunks() if "group" in table.column_names else None
    return RowKeys.of(text, corpus.text_hashes, dict(zip(columns, cells, strict=False)), group)

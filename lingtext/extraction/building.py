"""Builds a store: reads and tokenises every split, fits the pipeline on train, and extracts the features to disk."""

import functools
import itertools
import logging
import operator
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.core.dealing import inner_turns
from lingtext.core.errors import UserError, notice
from lingtext.core.memory import reusing_large_arrays
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import Passes, progress
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State, folder_digest, load_state, save_state
from lingtext.data.relatives import units_for_inner_folds
from lingtext.data.splits import read_splits, training_texts
from lingtext.data.survey import describe, survey
from lingtext.evaluation.labels import position_of
from lingtext.evaluation.scored import Kinship
from lingtext.extraction.flat_files import write_features
from lingtext.extraction.outside import Outside
from lingtext.extraction.preflight import fetch_inputs
from lingtext.extraction.tokenised_split import TokenisedSplit, keys_of
from lingtext.extraction.tools import Toolbox
from lingtext.features.learned import TrainBlock
from lingtext.features.pipeline import Pipeline
from lingtext.inference.loading import pipeline_of, run_of
from lingtext.text.corpus import Corpus
from lingtext.text.tokenizers import fit_tokenizer
from lingtext.workdir.folder import Workdir

log = logging.getLogger(__name__)


@reusing_large_arrays()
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
        return keys_of(table, corpus, pipeline.data_columns).are_known(inherited)

    columns = pipeline.data_columns
    tables = read_splits(settings, columns, scratch, parts=parts, is_seen=None if inherited is None else is_seen)
    outside = Outside(settings, tables, columns, scratch)
    splits = {
        name: TokenisedSplit(settings, name, rows, pipeline, folder, scratch) for name, rows in outside.splits.items()
    }
    weights = _scaled_weights(splits)
    classes, label_names = _name_labels(splits, settings)
    labels, keys = splits["train"].label_ids(label_names["train"]), {name: split.keys for name, split in splits.items()}
    learnt_labels = splits["train"].by_piece(labels)
    units = units_for_inner_folds(splits["train"].keys_of_pieces(), learnt_labels if labels.dtype == np.int32 else None)
    turns = functools.cache(lambda: inner_turns(units, learnt_labels, settings.data.split_seed))  # few extractors ask
    shards = {name: split.labelled(label_names[name], turns) for name, split in splits.items()}

    # Each of these two keeps only one core busy.
    samples = {name: split.sample for name, split in splits.items()}
    surveying = functools.partial(survey, settings.task, keys, samples, labels, classes, outside.counts)
    recording = functools.partial(_record_rows, settings, splits, list(tables), outside, inherited, folder)
    found, recorded = in_parallel(operator.call, list[Callable[[], Any]]([surveying, recording]))
    log.info("%s", "\n".join(describe(found, may_quote=True)))

    starting_tables: State = {}
    if settings.start_from:
        pipeline.extend(shards["train"])
    else:
        starting_tables = _fit(pipeline, toolbox, shards, len(splits["train"].shards), train_block)
    _save_pipeline(pipeline, folder, scratch)

    # Dev follows train in the files, so that a head can learn from both without a copy.
    order = sorted(splits, key=lambda name: (name != "train", name != "dev"))
    every = itertools.chain.from_iterable(shards[name] for name in order)
    bar = progress("Extracting", every, total=sum(len(split.shards) for split in splits.values()))
    write_features(folder / "features", pipeline.extractors, bar, pipeline.transform)
    gold = {
        name: learnt_labels if name == "train" else splits[name].labels_of_texts(label_names[name]) for name in order
    }
    learnt = {name: splits[name] for name in ("train", "dev") if name in splits}
    probabilities = {name: split.probabilities(label_names[name], classes) for name, split in learnt.items()}
    index = {
        "labels": classes,
        "gold": gold,
        "weights": weights,
        "probabilities": {name: table for name, table in probabilities.items() if table is not None},
        "unseen": {name: label_names[name][len(classes) :] for name in tables},
        "pretrain": label_names.get("pretrain"),
        "teacher_logits": outside.teacher_logits(classes),
        "tables": starting_tables,
        "survey": found,
        "parts": tables.parts,
        "units": units,
        "pieces": {name: split.offsets for name, split in splits.items() if settings.data.chunk},
        "is_dev_drawn": tables.is_dev_drawn,
    }
    save_state(folder, index | recorded)
    shutil.rmtree(scratch.rename(folder / "spent"))  # renamed first, so that a half-deleted folder is never resumed


def _record_rows(
    settings: Settings,
    splits: Mapping[str, TokenisedSplit],
    given: list[str],
    outside: Outside,
    inherited: np.ndarray | None,
    folder: Path,
) -> State:
    """Saves the record of the rows that are learnt from, and returns how the `given` splits are related to those."""
    keys = {name: split.keys for name, split in splits.items()}
    scored = [name for name in given if name not in ("train", "predict")]
    digests = {name: splits[name].text_digest() for name in given if name != "train"}

    @functools.cache
    def record(with_dev: bool) -> np.ndarray:
        """Returns the keys of all that the model learns from, itself or through another model."""
        own = [keys[name].for_record() for name in ("train", "pretrain", *["dev"] * with_dev) if name in keys]
        taught = outside.teacher and outside.teacher.record(None if with_dev else digests["dev"])
        return np.sort(np.concatenate([*own, *(each for each in (inherited, taught) if each is not None)]))

    if inherited is not None or not settings.start_from:  # an export keeps no record, so this one would be incomplete
        np.save(Workdir(folder).seen, record(True))
    return {
        "text_digests": digests,
        "kinship": {name: Kinship.of(keys[name], record(name != "dev")) for name in scored},
        "seen_before": {name: int(keys[name].are_known(inherited).sum()) for name in scored if inherited is not None},
    }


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


def _scaled_weights(splits: Mapping[str, TokenisedSplit]) -> dict[str, np.ndarray]:
    """Returns float32 [rows] for each split that has row weights, divided by the mean training weight.

    Dev shares train's scale, so that a head can be refitted on both.
    """
    raw = {name: split.by_piece(np.concatenate(split.weights)) for name, split in splits.items() if split.weights}
    if raw and not raw["train"].any():
        raise UserError("Every training row has the weight 0.")
    return {name: (weights / raw["train"].mean()).astype(np.float32) for name, weights in raw.items()}


def _name_labels(splits: Mapping[str, TokenisedSplit], settings: Settings) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the model's classes, and the names of each split's label ids.

    A split's names are the classes followed by any labels that train lacks. The pretraining rows have their own.
    """
    task, none = settings.task, settings.data.none_label
    inherited = run_of(Path(settings.start_from))["labels"] if settings.start_from else []
    classes = sorted(splits["train"].labels.names(inherited))
    if task != Task.REGRESSION and len(classes) < 2:
        raise UserError(f"The training rows have only the labels {classes}. A classifier needs at least two.")
    if none and position_of(none, classes) is None:
        if not settings.data.fold:
            notice(
                f"No row of train has the label {none!r}. It will be given to texts that are unlike all the classes."
            )
        classes = sorted([*classes, none])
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
        for name in ("pipeline", "features"):
            shutil.rmtree(folder / name, ignore_errors=True)
        draft.rename(folder / "pipeline")

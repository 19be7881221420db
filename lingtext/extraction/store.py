"""The store: the extracted features of every split of a run, and the fitted pipeline that made them, on disk."""

from __future__ import annotations

import hashlib
import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from lingtext.core.cache import cached_folder
from lingtext.core.memory import return_free_memory
from lingtext.core.plugins import code_digest
from lingtext.core.settings import DistilSettings, Settings
from lingtext.core.storage import digest, file_digest, folder_digest, load_state
from lingtext.data.class_names import read_classes
from lingtext.data.splits import DRAWING, sources
from lingtext.data.survey import describe
from lingtext.evaluation.results import Survey
from lingtext.evaluation.scored import Kinship
from lingtext.extraction.building import build_store
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.flat_files import open_features
from lingtext.extraction.outside import outside_sources
from lingtext.extraction.teacher import teacher_digest
from lingtext.extraction.tools import Toolbox
from lingtext.features.learned import TrainBlock
from lingtext.features.pipeline import Pipeline
from lingtext.files.path_names import PATH_COLUMNS
from lingtext.text.cells import folded

log = logging.getLogger(__name__)

# Part of the cache key. Raise it when the layout changes, or when the same inputs would give different features.
_VERSION = 18


class Store(Dataset):
    """A finished store, opened as a Dataset whose arrays are memory-mapped.

    Attributes:
        survey: The counts of rows, classes, duplicates and overlap.
        text_digests: A fingerprint of the texts of each held-out split.
        parts: The split of each labelled row of data.train, or None if none was held out.
        is_dev_drawn: Whether there is a dev set whose rows lingtext picked, and not the user.
        seen_before: By held-out split, its rows whose text or group the model in `start_from` is known to have seen.
        pretraining: The rows of pretrain.data, with their own labels, or None.
    """

    def __init__(self, folder: Path) -> None:
        index = load_state(folder, mapped=True)
        (blocks, whole), first, found = open_features(folder / "features"), 0, {}
        for name, gold in index["gold"].items():
            found[name], first = whole.part(first, first + len(gold))._replace(labels=gold), first + len(gold)
        splits = {name: found[name] for name in index["unseen"]}
        splits |= {name: splits[name]._replace(weights=weights) for name, weights in index["weights"].items()}
        super().__init__(blocks, index["labels"], splits, index["tables"], index["unseen"], index["probabilities"])
        self.folder, self.parts, self.units = folder, index["parts"], index["units"]
        self.pieces, self.whole = index["pieces"], whole
        self.kinship = {name: Kinship(*fields) for name, fields in index["kinship"].items()}
        self.survey: Survey = index["survey"]
        self.text_digests: dict[str, str] = index["text_digests"]
        self.seen_before: dict[str, int] = index["seen_before"]
        self.is_dev_drawn: bool = index["is_dev_drawn"]
        self._pipeline: Pipeline | None = None
        self._teacher_logits = index["teacher_logits"]
        self.pretraining: Dataset | None = None
        if index["pretrain"] is not None:
            self.pretraining = Dataset(blocks, index["pretrain"], {"train": found["pretrain"]}, self.tables)

    def weigh_teacher(self, distil: DistilSettings) -> Store:
        """Applies distil.weight and distil.temperature to the rows that a teacher labelled, and returns the store.

        They are applied in memory, so that runs which differ only in these settings share one store.
        """
        if taught := self.survey["outside"].get("distil", {}).get("rows"):
            train = self.splits["train"]
            weights = np.concatenate([train.weights[:-taught], train.weights[-taught:] * np.float32(distil.weight)])
            self.splits["train"] = train._replace(weights=weights / weights.mean())
            if self._teacher_logits is not None:
                own = self.probabilities.get("train", train.labels[:, None] == np.arange(len(self.labels)))[:-taught]
                taught_rows = special.softmax(self._teacher_logits / distil.temperature, axis=1)
                self.probabilities["train"] = np.vstack([own, taught_rows], dtype=np.float32)
        return self

    def pipeline(self) -> Pipeline:
        """Returns the fitted pipeline that made the features, which is read at the first call."""
        self._pipeline = self._pipeline or Pipeline.load(self.folder / "pipeline")
        return self._pipeline

    def cells(self, split: str, rows: np.ndarray) -> list[pa.Array]:
        """Returns some texts of a held-out split as they were written, or some pieces, and then each extra column."""
        shards = [load_state(path, mapped=True)["cells"] for path in sorted((self.folder / "cells" / split).iterdir())]
        columns = [pa.chunked_array(parts) for parts in zip(*shards, strict=True)]
        return [pa.array([column[row].as_py() for row in rows.tolist()], pa.string()) for column in columns]


def input_digests(settings: Settings) -> dict[str, str]:
    """Returns a fingerprint of each split's rows, of each tool, and of every other file that extraction reads."""
    pipeline = Pipeline(settings.text, settings.features)
    inputs = {split: source.digest() for split, source in sources(settings).items()}
    for group, group_sources in outside_sources(settings).items():
        inputs[f"the {group} rows"] = digest(
            [getattr(settings, group).rows, [source.digest() for source in group_sources]]
        )
    if settings.distil.teacher:
        inputs["the teacher"] = teacher_digest(settings.distil)
    if settings.data.classes:
        inputs["the classes"] = digest(list(read_classes(settings).items()))
    files = list(settings.plugins)
    if settings.start_from:  # that model already holds its tools
        inputs["start_from"] = folder_digest(Path(settings.start_from))
    else:
        inputs |= {need: Toolbox(settings).digest(need) for need in pipeline.needs}
        files += [
            settings.text.sentencepiece_model,
            *(name for extractor in pipeline.extractors.values() for name in extractor.files()),
        ]
    inputs |= {name: file_digest(Path(name)) for name in files if name}
    if code := code_digest(map(type, [pipeline.tokenizer, *pipeline.extractors.values()])):
        inputs["the plug-ins"] = code
    return inputs


def open_store(
    settings: Settings,
    inputs: dict[str, str],
    train_block: TrainBlock,
    folder: Path | None = None,
    parts: np.ndarray | None = None,
) -> Store:
    """Opens the store for these settings, and builds it first if the cache lacks it.

    Runs that differ only in their seed, heads or training settings share one store. The data check is logged, and in
    a build that comes before any fitting.

    Args:
        settings: The run's settings.
        inputs: The result of `input_digests(settings)`.
        train_block: Trains the small network behind a learned block.
        folder: A new folder to build the store in, in place of the cache.
        parts: The split of each row of data.train, in place of a new draw.
    """
    if folder:
        build_store(settings, train_block, folder, parts)
        return Store(folder).weigh_teacher(settings.distil)
    reading = [getattr(settings.data, key) for key in (*DRAWING, "weight", "merge_labels", "label_separator")]
    reading.append(None if parts is None else hashlib.sha256(parts.tobytes()).hexdigest())
    reading += [*settings.data.label_names, settings.data.none_label, settings.data.chunk]
    if {folded(getattr(settings.data, role)) for role in ("group", "split", "date")} & set(PATH_COLUMNS):
        # The digests of tables do not cover their names.
        reading += [part.relative for source in sources(settings).values() for part in source.parts()]
    key = digest([_VERSION, settings.task, inputs, reading, settings.text.to_dict(), settings.features])
    built: list[Path] = []

    def build(draft: Path) -> None:
        build_store(settings, train_block, draft, parts)
        built.append(draft)
        return_free_memory()

    store = Store(cached_folder("stores", key, build, resumes=True))
    if not built:
        log.info("%s", "\n".join(describe(store.survey, may_quote=True)))
    return store.weigh_teacher(settings.distil)

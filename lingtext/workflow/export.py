"""Exports one head to a self-contained folder, with no pickle, no optimizer state and no paths to other files."""

import dataclasses
import logging
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.names import check_file_name
from lingtext.core.settings import Options, Tree
from lingtext.core.storage import digest, quantized, save_state, write_json
from lingtext.core.version import FORMAT
from lingtext.data.tool_files import terms_of
from lingtext.evaluation.thresholds import save_threshold, saved_threshold
from lingtext.features.ngrams import NgramBag
from lingtext.features.pipeline import Pipeline
from lingtext.heads import HEADS, heads_of
from lingtext.inference.ensemble_model import EnsembleModel, HeadModel
from lingtext.inference.saved import open_head
from lingtext.inference.workdir import Run, Workdir
from lingtext.training.backend import JaxBackend

log = logging.getLogger(__name__)

# The extractors' options that may name a file. The saved pipeline already holds what was read from it.
_FILE_OPTIONS = ("lexicons", "emoticons", "tagger", "of", "texts_of", "arpa", "texts", "source", "load", "model")


def export(workdir: Workdir, run: Run, head: str, step: int | None, target: Path, prune: float, quantize: bool) -> None:
    """Writes the head to `target`, which is replaced only once the export is complete."""
    if not 0 <= prune < 1:
        raise UserError(f"prune is {prune}, but must be a share from 0 to below 1.")
    check_file_name("The export", target)
    _check_target(target)
    model = open_head(workdir, run, head, JaxBackend(), step if workdir.head(head).checkpoints.is_dir() else None)
    pipeline = Pipeline.load(workdir.pipeline, [block.name for block in model.blocks])
    if prune:
        _prune(model, pipeline, prune)
    terms, restricted = _terms(pipeline)
    pipeline = _without_paths(pipeline)
    description = _describe(run, head, model, pipeline)

    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.absolute().parent) as scratch:
        draft = Workdir(Path(scratch, "model"))
        _save(draft, head, model, pipeline, quantize)
        if (threshold := saved_threshold(workdir.head(head).model)) is not None:
            save_threshold(draft.head(head).model, threshold)
        write_json(draft.run_file, description)
        (draft.path / "TERMS.txt").write_text(terms or "This model embeds no lexicon or tagger.\n", "utf-8")
        shutil.rmtree(target, ignore_errors=True)
        draft.path.rename(target)
    if restricted:
        log.warning("This model embeds %s, which may not be redistributed. See its TERMS.txt.", ", ".join(restricted))


def _terms(pipeline: Pipeline) -> tuple[str, list[str]]:
    """Returns a line of terms for each tool that the model embeds, and the tools that may not be redistributed."""
    lines, restricted = "", []
    for need in pipeline.needs:
        kind, _, name = need.partition(":")
        if text := "See its model card." if kind in ("encoder", "static_vectors") else terms_of(need):
            lines += f"{kind} {Path(name).name}: {text}\n"
            restricted += [name] if "redistribute" in text else []
    return lines, restricted


def _check_target(target: Path) -> None:
    """Refuses to replace anything but an empty folder or an earlier export."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        is_export = (target / "TERMS.txt").is_file() and (target / "run.json").is_file()
        if not is_export or {path.name for path in target.iterdir()} - {"TERMS.txt", "run.json", "pipeline", "heads"}:
            raise UserError(f"{target} holds other files. Export to a new folder, or over an earlier export.")


def _describe(run: Run, head: str, model: HeadModel, pipeline: Pipeline) -> Tree:
    """Returns the export's run.json, whose config names no data and no other head."""
    settings: Tree = run.settings.to_dict() | pipeline.settings | {"start_from": "", "pretrain": {}, "distil": {}}
    settings["plugins"] = [Path(name).name for name in run.settings.plugins]
    settings["data"] |= {"train": "", "dev": "", "test": "", "predict": "", "more_tests": {}}
    settings["vectors"] |= {"source": "random", "texts": []}
    settings["model"]["blocks"] = {k: v for k, v in settings["model"]["blocks"].items() if k in pipeline.extractors}
    settings["train"] |= {"rates": {}, "freeze": ()}
    settings["heads"] = _heads_for(run, head, list(pipeline.extractors))
    return {
        "format": FORMAT,
        "config": configs.resolve(settings, import_plugins=False).to_dict(),
        "inputs": {Path(name).name: run.inputs[name] for name in run.settings.plugins},
        "labels": run.labels,
        "blocks": [dataclasses.asdict(b) | {"width": pipeline.extractors[b.name].width} for b in model.blocks],
    }


def _save(draft: Workdir, head: str, model: HeadModel, pipeline: Pipeline, quantize: bool) -> None:
    members = model.members if isinstance(model, EnsembleModel) else {}
    for name, part in {head: model, **members}.items():
        state = part.state()
        save_state(draft.head(name).model, state | {"weights": quantized(state["weights"])} if quantize else state)
    if quantize:
        for extractor in pipeline.extractors.values():
            extractor.state = quantized(extractor.state)
    pipeline.save(draft.pipeline)


def _heads_for(run: Run, head: str, blocks: list[str]) -> dict[str, Options]:
    """Returns the config's `heads` group for this head and any members. They name only the exported `blocks`."""
    heads = heads_of(run.settings)
    group: dict[str, Options] = {}
    for name in (head, *getattr(heads[head], "members", ())):
        options = dataclasses.asdict(heads[name]) | {"head": HEADS.name_of(type(heads[name]))}
        options["blocks"] = [block for block in options["blocks"] if block in blocks]
        group[name] = options | ({"joblib": ""} if "joblib" in options else {})
    return group


def _prune(model: HeadModel, pipeline: Pipeline, share: float) -> None:
    """Drops the n-grams that move the outputs least."""
    forward_passes = model.forward_passes()
    if isinstance(model, EnsembleModel):
        raise UserError("An ensemble cannot be pruned. Export one of its members with --head, or leave out --prune.")
    bags = {name: e for name, e in pipeline.extractors.items() if isinstance(e, NgramBag) and "names" in e.state}
    if not (forward_passes and bags):
        raise UserError("Pruning drops n-grams from a vocabulary, and this model has none to drop.")
    for reader in (reader for reader in forward_passes[0].block_inputs if reader.block.name in bags):
        bag, sizes = bags[reader.block.name], np.zeros(reader.block.width)
        sizes[slice(None) if reader.kept is None else reader.kept] = np.sqrt((reader.kernels[0] ** 2).sum(axis=1))
        # A column's values grow with its IDF, and about exp(-IDF) of the texts have it.
        idf = bag.state.get("idf", 1)
        importance = sizes * reader.scaling["scale"] * idf * np.exp(-idf / 2)
        columns = np.sort(np.argsort(-importance, kind="stable")[: max(1, round(len(importance) * (1 - share)))])
        bag.keep_columns(columns)
        model.keep_columns(reader.block.name, columns)


def _without_paths(pipeline: Pipeline) -> Pipeline:
    """Returns a copy of the pipeline in which each path is replaced by its file name and a short digest."""

    def without_path(value: Any) -> Any:
        if not isinstance(value, str):
            return [without_path(item) for item in value]
        name = re.sub(r"^((?:\w\w+:)*).*[/\\]", r"\1", value)
        # The digest tells apart two files with the same name.
        return value if name == value else f"{name}#{digest(value.rpartition(':')[2])[:4]}"

    def options(name: str, given: Options) -> Options:
        extractor = pipeline.extractors[name]
        ours = type(extractor).__module__.startswith("lingtext.")
        files = [key for key, value in given.items() if (key in _FILE_OPTIONS if ours else value in extractor.files())]
        return {**given, **{key: without_path(given[key]) for key in files}}

    text = dataclasses.replace(pipeline.text, sentencepiece_model=without_path(pipeline.text.sentencepiece_model))
    renamed = Pipeline(text, {name: options(name, given) for name, given in pipeline.settings["features"].items()})
    renamed.tokenizer.state = pipeline.tokenizer.state
    for name, extractor in renamed.extractors.items():
        extractor.state = pipeline.extractors[name].state
        for new, old in zip(renamed.needs_of[name], pipeline.needs_of[name], strict=True):
            if old in pipeline.annotators:
                renamed.annotators[new] = pipeline.annotators[old]
                if new.startswith("language_model:"):
                    renamed.annotators[new].of = extractor.of  # type: ignore[attr-defined]
    return renamed

"""Exports a model: without paths to other files, with the terms of what it embeds, and perhaps made smaller."""

import copy
import dataclasses
import logging
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.model_files import MODEL, WEIGHTS, mapped, quantized, write_tree
from lingtext.core.names import check_file_name
from lingtext.core.settings import Tree
from lingtext.core.storage import State, digest
from lingtext.data.tool_files import terms_of
from lingtext.features.extractor import Extractor
from lingtext.features.pipeline import Pipeline
from lingtext.features.readability import Readability
from lingtext.features.style import WordFrequency
from lingtext.features.stylometry import MaskedNgrams
from lingtext.inference import released
from lingtext.inference.forward import BlockInput, Typical
from lingtext.inference.networks import Networks
from lingtext.inference.other_runtimes import character_tables, export_fasttext
from lingtext.inference.saved_model import SavedModel
from lingtext.text.needs import NeedKind

log = logging.getLogger(__name__)

# The extractors' options that may name a file. The saved pipeline already holds what was read from it.
_FILE_OPTIONS = ("lexicons", "emoticons", "tagger", "of", "texts_of", "arpa", "texts", "source", "load", "model")
_TERMS = "TERMS.txt"
_WORDFREQ = "Word frequencies from wordfreq, by Robyn Speer. CC BY-SA 4.0."
_CMUDICT = "Syllables from the CMU Pronouncing Dictionary, copyright Carnegie Mellon University. BSD licence."
_NORMS: dict[type, str] = {WordFrequency: _WORDFREQ, MaskedNgrams: _WORDFREQ, Readability: _CMUDICT}


def export(model: SavedModel, target: Path, prune: float, quantize: bool, format: str) -> None:
    """Writes the model to `target`, which is replaced only once the export is complete."""
    if not 0 <= prune < 1:
        raise UserError(f"prune is {prune}, but must be a share from 0 to below 1.")
    check_file_name("The export", target)
    _check_format(target, format, bool(prune or quantize))
    if format == "fasttext":
        return export_fasttext(model, target)
    _check_target(target)
    terms, restricted = _terms(model.pipeline)
    model = dataclasses.replace(model, pipeline=_without_paths(model.pipeline))
    if prune:
        model.networks = _pruned(model.networks, model.pipeline, prune)
    model.config, model.plugins = _config_of(model), {Path(name).name: own for name, own in model.plugins.items()}
    state = model.state()
    state["tokenizer"] |= character_tables()
    if quantize:
        state |= {key: mapped(state[key], quantized) for key in ("blocks", "networks")}
    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.absolute().parent) as scratch:
        notes = {_TERMS: (terms or "This model embeds no lexicon or tagger.\n").encode()}
        write_tree(draft := Path(scratch, "model"), state, others=notes)
        shutil.rmtree(target, ignore_errors=True)
        draft.rename(target)
    if restricted:
        log.warning("This model embeds %s, which may not be redistributed. See its TERMS.txt.", ", ".join(restricted))


def _terms(pipeline: Pipeline) -> tuple[str, list[str]]:
    """Returns a line of terms for each tool that the model embeds, and the tools that may not be redistributed."""
    lines, restricted = "", []
    for need in pipeline.needs:
        if text := terms_of(need):
            lines += f"{need.kind} {Path(need.name).name}: {text}\n"
            restricted += [need.name] if "redistribute" in text else []
    for name, extractor in pipeline.extractors.items():
        if "keys" in extractor.state and (credit := _NORMS.get(type(extractor))):
            lines += f"block {name}: {credit}\n"
    return lines, restricted


def _check_format(target: Path, format: str, is_made_smaller: bool) -> None:
    ending = target.suffix.lower()
    if format not in ("lingtext", "fasttext"):
        raise UserError(f"format is {format!r}, but must be lingtext or fasttext.")
    if ending == ".onnx":
        raise UserError("lingtext writes no ONNX. docs/elsewhere.md has the ways to run a model without Python.")
    if format == "lingtext" and ending in (".bin", ".ftz"):
        raise UserError(f"{target} would be a folder. For fastText's file, give --format=fasttext and a name in .bin.")
    if format == "fasttext" and (ending == ".ftz" or is_made_smaller):
        raise UserError("Export a whole .bin file. fastText's own quantize then makes a small .ftz of it.")


def _check_target(target: Path) -> None:
    """Refuses to replace anything but an empty folder or an earlier export."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        names = {path.name for path in target.glob("*")}
        if not (names - {_TERMS} == {MODEL, WEIGHTS} or released.is_export(names)):
            raise UserError(f"{target} holds other files. Export to a new folder, or over an earlier export.")


def _config_of(model: SavedModel) -> Tree:
    """Returns the record of an export's training, which names no file, no other head and no other block."""
    config, saved = model.settings.to_dict(), model.pipeline.state()
    config |= {"start_from": "", "pretrain": {}, "distil": {}, "text": model.pipeline.text.to_dict()}
    config["features"] = {
        name: each["options"] | {"extractor": each["extractor"]} for name, each in saved["blocks"].items()
    }
    config["plugins"] = [Path(name).name for name in config["plugins"]]
    config["data"] |= {"train": "", "dev": "", "test": "", "predict": "", "classes": "", "more_tests": {}}
    config["vectors"] |= {"source": "random", "texts": []}
    config["model"]["blocks"] = {
        name: own for name, own in config["model"]["blocks"].items() if name in saved["blocks"]
    }
    config["train"] |= {"rates": {}, "freeze": ()}
    heads = {name: own for name, own in config["heads"].items() if name in (model.head, *model.networks.members)}
    for options in heads.values():
        options["blocks"] = [block for block in options["blocks"] if block in saved["blocks"]]
        options |= {"joblib": ""} if "joblib" in options else {}
    return config | {"heads": heads}


def _pruned(networks: Networks, pipeline: Pipeline, share: float) -> Networks:
    """Drops the least influential n-grams from the pipeline, and returns the network without their weights."""
    if len(networks.members) > 1:
        raise UserError("An ensemble cannot be pruned. Export one of its members with --head, or leave out --prune.")
    bags: dict[str, Any] = {name: each for name, each in pipeline.extractors.items() if hasattr(each, "keep_columns")}
    vocabularies = {name: bag.state.get("bag", bag.state) for name, bag in bags.items()}  # a masked block wraps a bag
    bags = {name: bag for name, bag in bags.items() if bag.kind == "sparse" and "names" in vocabularies[name]}
    ((head, (weight, network)),), inputs = networks.members.items(), []
    if not (networks.passes and bags):
        raise UserError("Pruning drops n-grams from a vocabulary, and this model has none to drop.")
    for reader in network.block_inputs:
        if bag := bags.get(reader.block.name):
            kept = np.arange(reader.block.width) if reader.kept is None else reader.kept
            sizes = np.zeros(reader.block.width)
            sizes[kept] = np.sqrt((reader.kernels[0] ** 2).sum(axis=1))
            # A column's values grow with its IDF, and about exp(-IDF) of the texts have it.
            idf = vocabularies[reader.block.name].get("idf", 1)
            importance = sizes * reader.scaling["scale"] * idf * np.exp(-idf / 2)
            columns = np.sort(np.argsort(-importance, kind="stable")[: max(1, round(len(importance) * (1 - share)))])
            bag.keep_columns(columns)
            if typical := reader.typical:
                is_kept = np.isin(typical.columns, columns)
                places = columns.searchsorted(typical.columns[is_kept]).astype(np.int32)
                typical = Typical(places, typical.values[is_kept], typical.shares[is_kept], typical.term)
            reader = BlockInput(
                dataclasses.replace(reader.block, width=len(columns)),
                reader.layer,
                [reader.kernels[0][np.flatnonzero(np.isin(kept, columns))], *reader.kernels[1:]],
                {key: values[columns] for key, values in reader.scaling.items()},
                None if reader.kept is None else np.flatnonzero(np.isin(columns, kept)),
                typical,
            )
        inputs.append(reader)
    return Networks({head: (weight, dataclasses.replace(network, block_inputs=inputs))}, networks.calibration)


def _without_paths(pipeline: Pipeline) -> Pipeline:
    """Returns a copy of the pipeline in which each path is replaced by its file name and a short digest."""

    def without_path(value: Any) -> Any:
        if not isinstance(value, str):
            return [without_path(item) for item in value]
        name = re.sub(r"^((?:\w\w+:)*).*[/\\]", r"\1", value)
        # The digest tells apart two files with the same name.
        return value if name == value else f"{name}#{digest(value.rpartition(':')[2])[:4]}"

    def options(extractor: Extractor, saved: State) -> State:
        ours, given = type(extractor).__module__.startswith("lingtext."), saved["options"]
        files = [key for key, value in given.items() if (key in _FILE_OPTIONS if ours else value in extractor.files())]
        return given | {key: without_path(given[key]) for key in files} | {"extractor": saved["extractor"]}

    text = dataclasses.replace(pipeline.text, sentencepiece_model=without_path(pipeline.text.sentencepiece_model))
    blocks = pipeline.state()["blocks"]
    renamed = Pipeline(text, {name: options(pipeline.extractors[name], saved) for name, saved in blocks.items()})
    renamed.tokenizer.state, renamed.main_column = pipeline.tokenizer.state, pipeline.main_column
    for name, extractor in renamed.extractors.items():
        extractor.state = dict(pipeline.extractors[name].state)  # a copy, since pruning changes it
        for new, old in zip(renamed.needs_of[name], pipeline.needs_of[name], strict=True):
            if old in pipeline.annotators:
                renamed.annotators[new] = copy.copy(pipeline.annotators[old])
                if new.kind == NeedKind.LANGUAGE_MODEL:
                    renamed.annotators[new].of = extractor.of  # type: ignore[attr-defined]
    return renamed

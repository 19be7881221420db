"""Opens whatever a model's path names: an export, a work folder's head, one of its checkpoints, or a fastText file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.installation import require_jax
from lingtext.core.model_files import FEATURES, MODEL, WEIGHTS, read_description, read_tree
from lingtext.core.plugins import import_files, import_for_model
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State
from lingtext.evaluation.readout import Decision
from lingtext.features.encoders import DTYPES, Pretrained
from lingtext.features.extractor import check_among
from lingtext.features.pipeline import Pipeline
from lingtext.inference import released
from lingtext.inference.forward import Affine
from lingtext.inference.networks import Networks, flax_network
from lingtext.inference.saved_model import SavedModel
from lingtext.workdir.folder import Workdir, is_readable, read_record

if TYPE_CHECKING:
    from lingtext.inference.fasttext_model import FastTextModel


def open_model(
    path: str | Path, step: int | None = None, head: str | None = None, plugins: Sequence[str] = (), dtype: str = ""
) -> "SavedModel | FastTextModel":
    """Opens a model of any kind. The arguments and errors are those of `lingtext.load`."""
    if dtype:
        check_among("encoder_dtype", [dtype], DTYPES)
    path = Path(path)
    if path.is_file() and path.name in (MODEL, WEIGHTS):
        raise UserError(f"{path} is only a part of a model. Give its folder, {path.parent}.")
    if path.is_file() or (path.suffix in (".bin", ".ftz") and not path.exists()):
        from lingtext.inference.fasttext_model import FastTextModel  # no other model waits for its imports

        if step is not None or head not in (None, FastTextModel.head) or plugins:
            raise UserError(f"{path} is a fastText model, so it has no steps, heads or plug-ins to choose from.")
        return FastTextModel(path)
    run, refusal = run_of(path), None
    import_files(plugins)
    try:
        import_for_model(path, {} if plugins else run["plugins"])
    except UserError as error:
        refusal = error  # but the program may have imported them itself, or the head may not need them
    try:
        model = head_of(path, head, step)
    except UserError as error:
        raise (refusal if refusal and str(error).startswith("Unknown ") else error) from None
    for extractor in model.pipeline.extractors.values() if dtype else ():
        if isinstance(extractor, Pretrained):
            extractor.dtype = dtype
    for encoder in (each for part in model.networks.passes if dtype for each in part.encoders.values()):
        encoder.architecture = encoder.architecture | {"dtype": dtype}
    return model


def head_of(path: Path, head: str | None = None, step: int | None = None) -> SavedModel:
    """Opens a head of an export or a work folder, whose plug-ins must be imported already. The default is the best."""
    folder, run = Workdir(path), run_of(path)
    if head is None and folder.results_file.exists():
        head = read_record(folder.results_file)["head"]
    if (head := head or run["heads"][0]) not in run["heads"]:
        raise UserError(f"{path} has no head {head!r}. It has {', '.join(run['heads'])}.")
    own = folder.head(head)
    if model := _finished(folder, head):
        if step in (None, model.step) and (step is None or own.checkpoints.is_dir()):
            return model
    elif own.results_file.exists() and not own.checkpoints.is_dir():
        raise UserError(f"The head {head} is for comparison only, and was not saved. See {own.predictions}.")
    if own.checkpoints.is_dir():
        return _at_checkpoint(folder, head, step, model.decision.threshold if model else None)
    if model:
        raise UserError(f"{path} keeps no checkpoints of the head {head}, so there is no step to choose.")
    raise UserError(f"The head {head} has not been trained yet: {path} has no checkpoint or model of it.")


def run_of(path: Path) -> State:
    """Returns the "config", the "labels", the "heads" and the "plugins" of an export or a work folder.

    A work folder also has its "blocks" and the digests of its "inputs".
    """
    if not (path / MODEL).is_file():
        return released.with_heads(Workdir(path))
    saved = read_description(path)
    heads = dict.fromkeys([saved["training"]["head"], *(network["head"] for network in saved["networks"])])
    return {"config": saved["training"]["config"], "heads": list(heads)} | {
        key: saved[key] for key in ("labels", "plugins")
    }


def pipeline_of(path: Path) -> Pipeline:
    """Returns the fitted tokenizer, tools and extractors of an export, or of all the heads of a work folder."""
    if (path / MODEL).is_file():
        return Pipeline.from_state(read_tree(path))
    folder = Workdir(path).pipeline
    return Pipeline.load(folder) if (folder / FEATURES).exists() else released.pipeline_in(folder)


def recorded_parts(folder: Workdir, settings: Settings) -> np.ndarray | None:
    """Returns the split of each row of data.train in a folder's run, or None if it has no run or drew nothing."""
    if folder.parts.exists():
        return read_record(folder.parts)
    return released.parts_of(folder, settings) if folder.pipeline.exists() else None


def _finished(folder: Workdir, head: str) -> SavedModel | None:
    place = folder.path if (folder.path / MODEL).is_file() else folder.head(head).model
    results = folder.head(head).results_file
    if not ((place / MODEL).is_file() or (is_readable(results) and read_record(results).get("is_saved"))):
        return released.model_of(folder, head)
    model = SavedModel.from_state(read_tree(place) if place == folder.path else read_record(place))
    if head == model.head:
        return model
    member = model.networks.alone(head)  # of an exported ensemble
    networks = Networks({head: (1.0, dataclasses.replace(member, calibration=Affine()))}, member.calibration)
    pipeline = Pipeline.from_state(model.pipeline.state([block.name for block in member.blocks]))
    return dataclasses.replace(model, head=head, pipeline=pipeline, networks=networks, decision=Decision())


def _at_checkpoint(folder: Workdir, head: str, step: int | None, threshold: float | None) -> SavedModel:
    require_jax("Opening a checkpoint, as for a run that has not finished,")
    from lingtext.workdir.checkpoints import read_checkpoint

    run = run_of(folder.path)
    settings, (step, weights, reading) = (
        Settings.from_saved(run["config"]),
        read_checkpoint(folder.head(head).checkpoints, step),
    )
    network = flax_network(weights, [Block(**block) for block in run["blocks"]], settings.model, reading)
    pipeline = Pipeline.from_state(pipeline_of(folder.path).state([block.name for block in network.blocks]))
    networks, decision = (
        Networks({head: (1.0, network)}, Affine.of(reading)),
        Decision(reading.get("offsets", [0.0]), threshold),
    )
    return SavedModel(
        head, Task(settings.task), run["labels"], pipeline, networks, decision, run["config"], run["plugins"], step
    )

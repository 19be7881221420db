"""The converter for formats 1 and 2, which are laid out alike.

Their models were a training config beside numbered NumPy files: `pipeline/` for the features, and `heads/HEAD/model/`
for each head. An export was a work folder with one head. Opening one converts it in memory, and changes no file.
Only training on in such a folder rewrites it.
"""

import dataclasses
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.blocks import Block
from lingtext.core.model_files import expanded, mapped, write_tree
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import State, load_state, read_json
from lingtext.evaluation.readout import Decision
from lingtext.evaluation.results import RunResults, over_folds
from lingtext.features.columns import Numbers
from lingtext.features.examples import HEADS
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features
from lingtext.inference.forward import Affine, BlockInput
from lingtext.inference.networks import HeadScores, Network, Networks, flax_network, linear_network
from lingtext.inference.saved_model import SavedModel
from lingtext.text.hashing import among, hash_strings
from lingtext.text.needs import Need, NeedKind
from lingtext.workdir.folder import FOLDS, Workdir, read_record

_LINEAR_HEADS = ("stack.v1", "logistic_regression.v1", "liblinear.v1", "scikit_mlp.v1")


def with_heads(folder: Workdir) -> State:
    """Returns a folder's run.json, with the names of its heads and the digests of its plug-ins if it lacks them."""
    if (run := folder.saved())["format"] > 2:
        return run
    config = run["config"]
    ensembles = [name for name, options in config["heads"].items() if options["head"] == "ensemble.v1"]
    singles = [name for name in config["heads"] if name not in ensembles]
    singles = singles or ["regression" if config["task"] == Task.REGRESSION else "softmax"]
    heads = [*singles, *ensembles] if config["data"]["train"] else [*ensembles, *singles]  # the default comes first
    heads += sorted({path.name for path in folder.path.glob("heads/*")} - set(heads))  # an ensemble's further seeds
    return run | {"heads": heads, "plugins": {name: run["inputs"][name] for name in config["plugins"]}}


def pipeline_in(folder: Path, blocks: Sequence[str] = ()) -> Pipeline:
    """Returns the pipeline in a folder, with only the extractors of `blocks` if any are named."""
    saved = read_json(folder / "pipeline.json")
    text = saved["text"]
    state = {"tokenizer": {"name": text.pop("tokenizer"), "options": text, "state": _state(folder / "tokenizer")}}
    state["tools"] = {need: _state(folder / "tools" / str(number)) for number, need in enumerate(saved["tools"])}
    state["blocks"] = {}
    for name in dict.fromkeys(blocks or saved["features"]):
        options, own = saved["features"][name], _state(folder / "extractors" / name)
        state["blocks"][name] = {"extractor": options.pop("extractor"), "options": options, "state": own}
    return Pipeline.from_state(state)


def model_of(folder: Workdir, head: str) -> SavedModel | None:
    """Returns a finished head, or None if the folder holds none of that name in these formats."""
    if not (place := folder.head(head).model).joinpath("state.json").exists():
        return None
    run, saved = with_heads(folder), _state(place)
    if "entries" in saved or "columns" in saved:
        members = {head: (1.0, _network(run, head, saved))}
    else:  # an ensemble, whose weights are those of its members
        members = {}
        for name, weight in saved["weights"].items():
            own = _state(folder.head(name).model)
            members[name] = weight, dataclasses.replace(_network(run, name, own), calibration=Affine.of(own["reading"]))
    pipeline = pipeline_in(folder.pipeline, [block.name for _, each in members.values() for block in each.blocks])
    for _, network in members.values():
        network.block_inputs = [_with_means(each, pipeline) for each in network.block_inputs]
    networks = Networks(members, Affine.of(saved["reading"]))
    threshold = read_json(place / "threshold.json")["threshold"] if (place / "threshold.json").exists() else None
    task, decision = Task(run["config"]["task"]), Decision(threshold=threshold)
    return SavedModel(
        head, task, run["labels"], pipeline, networks, decision, run["config"], run["plugins"], saved.get("step")
    )


def _with_means(reader: BlockInput, pipeline: Pipeline) -> BlockInput:
    """These formats kept no typical text, but a block of numbers has their means in train."""
    if not (isinstance(extractor := pipeline.extractors[reader.block.name], Numbers) and reader.kernels):
        return reader
    means = np.pad(extractor.state["means"], (0, len(extractor.names)))[None].astype(np.float32)
    return reader.measured_on(Features.of([reader.block], {reader.block.name: means}, np.zeros(1, np.int32)))


def results_of(folder: Workdir, results: RunResults) -> RunResults:
    """Returns a finished run's results in the present form. These formats had cross-validation for the run alone."""
    if (run := folder.saved())["format"] > 2:
        return results
    folds = [read_record(path) for path in sorted(folder.path.glob(f"{FOLDS}/*/results.json"))]
    for name, own in results["heads"].items():
        if "cross_validation" in results and len(folds) == run["config"]["data"]["folds"]:
            own["cross_validation"] = over_folds([fold["heads"][name]["splits"]["test"] for fold in folds])
        if "dev" in own["splits"] and run["config"]["heads"].get(name, {}).get("refit"):
            own["splits"]["dev"]["before_refit"] = True
    return results


def incomparable_inputs(config: State, names: Iterable[str]) -> set[str]:
    """Returns those of a saved run's inputs whose digests cannot be computed again: word vectors that gensim trained.

    The run is still recognised by its settings and its data, on which those vectors depend.
    """
    # Only releases that had gensim had `threads`. It was their default trainer, and in format 1 their only one.
    if "threads" not in config["vectors"] or config["vectors"].get("trainer") == "lingtext":
        return set()
    needs = [Need(name) for name in names if name.partition(":")[0] == NeedKind.VECTORS]
    return {need for need in needs if (config["vectors"] | need.options)["source"] == "skipgram"}


def is_export(names: set[str]) -> bool:
    """Returns whether a folder with these entries is an export, which a new one may replace."""
    return names == {"TERMS.txt", "run.json", "pipeline", "heads"}


def upgrade(folder: Workdir) -> None:
    """Readies a work folder for its run to go on in the present format. It does nothing to one that is in it."""
    if (run := with_heads(folder))["format"] > 2:
        return
    for head in run["heads"]:
        if model := model_of(folder, head):
            write_tree(folder.head(head).model, model.state())  # beside the old files, which it takes precedence over
    shutil.rmtree(folder.path / FOLDS, ignore_errors=True)  # its folds would overlap those that are drawn now


def _state(folder: Path) -> State:
    return mapped(load_state(folder), expanded)


def _network(run: State, head: str, saved: State) -> Network:
    blocks, settings = [Block(**block) for block in run["blocks"]], Settings.from_saved(run["config"])
    if "entries" in saved:
        return flax_network(saved["weights"], blocks, settings.model, saved["reading"])
    inputs = [
        BlockInput(block, 0, [], **saved["columns"][block.name]) for block in blocks if block.name in saved["columns"]
    ]
    options, state = dict(settings.heads.get(head) or settings.heads[head.rpartition("_seed")[0]]), saved["weights"]
    if (name := options.pop("head")) not in _LINEAR_HEADS:
        plugin = HEADS.build(name, options)
        plugin.state = state
        return HeadScores(plugin, inputs, len(run["labels"]), settings.task)
    for block, kernel in state["kernels"].items():
        if isinstance(kernel, dict):  # a sparse one
            parts = {"$sparse": kernel["weights"].ravel(), "columns": kernel["outputs"]}
            state["kernels"][block] = expanded(kernel | parts)
    return linear_network(state, inputs)


def parts_of(folder: Workdir, settings: Settings) -> np.ndarray | None:
    """Returns the split of each row of data.train, of which these formats kept no record, or None if none was drawn.

    It repeats the draw of those releases exactly, faults included. Nothing new is drawn with it.
    """
    from lingtext.data.drawing import DEV, TEST, TRAIN, UNUSED
    from lingtext.data.splits import is_drawn, rows_and_keys

    data, task = settings.data, settings.task
    if folder.saved()["format"] > 2 or not is_drawn(data):
        return None
    rows, keys = rows_and_keys(settings)

    def folded(column: str) -> pa.Array:
        return pc.utf8_trim_whitespace(pc.utf8_lower(rows[column].combine_chunks()))

    names = pc.if_else(pc.equal(folded("group"), ""), folded("text"), folded("group")) if data.group else folded("text")
    _, units = np.unique(hash_strings(names) if keys.dates is None else keys.dates, return_inverse=True)
    strata = np.zeros(len(units), np.uint64)
    if task == Task.CLASSIFICATION and not data.date:
        cells = rows["label"].combine_chunks().dictionary_encode()
        labels = [" ".join(unicodedata.normalize("NFKC", x).casefold().split()) for x in cells.dictionary.to_pylist()]
        strata = hash_strings(pa.array([re.sub(r"^(-?\d+)\.0+$", r"\1", label) for label in labels]))[cells.indices]
    parts = np.full(len(units), TRAIN, np.int8) if keys.given is None else keys.given.astype(np.int8)
    random, drawable = np.random.default_rng(data.split_seed), parts == TRAIN
    sizes = np.bincount(units[drawable], minlength=units.max() + 1)
    if settings.start_from and (record := folder.path / "seen_before.npy").exists():
        hashes = pipeline_in(folder.pipeline).tokenizer(rows["text"].combine_chunks()).text_hashes
        new = drawable & ~np.isin(units, units[among(hashes, np.sort(read_record(record)))])
        if 2 * len(np.unique(strata[new])) > len(np.unique(strata[drawable])) and new.sum() >= 50:
            drawable = new

    def by_stratum() -> list[np.ndarray]:
        candidates = np.flatnonzero((parts == TRAIN) & drawable)
        left, firsts = np.unique(units[candidates], return_index=True)
        own = strata[candidates[firsts]]
        return [left[::-1] if data.date else random.permutation(left[own == stratum]) for stratum in np.unique(own)]

    def move(selected: Sequence[np.ndarray], part: int) -> None:
        moved = np.isin(units, np.concatenate([units[:0], *selected])) & (parts == TRAIN)
        lost = np.setdiff1d(strata[moved], strata[~moved & (parts == TRAIN)])
        parts[moved & ~np.isin(units, units[np.isin(strata, lost)])] = part

    def share_of(members: np.ndarray, share: float) -> np.ndarray:
        nearest = np.abs(np.cumsum(sizes[members]) - share * sizes[members].sum()).argmin() + 1
        return members[: min(nearest, len(members) - 1)]

    if data.fold:
        parts[parts == TEST] = UNUSED
        dealt = np.concatenate(by_stratum())
        fold = np.array_split(dealt, data.folds)[data.fold - 1] if data.date else dealt[data.fold - 1 :: data.folds]
        move([fold], TEST)
    elif data.test_share and not (parts == TEST).any():
        move([share_of(members, data.test_share) for members in by_stratum()], TEST)
    if data.dev_share and not data.dev and not (parts == DEV).any():
        move([share_of(members, min(data.dev_share, 50_000 / len(units))) for members in by_stratum()], DEV)
    return parts

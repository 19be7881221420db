"""One run, from a config to its results. The command line, the experiments and the tests all enter here."""

import copy
import dataclasses
import logging
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from lingtext.config import settings_of, tokenizer_as_in
from lingtext.core import hosts
from lingtext.core.clock import Clock
from lingtext.core.errors import naming, new_job
from lingtext.core.installation import require_jax
from lingtext.core.names import check_file_name
from lingtext.core.settings import HostsSettings, Settings
from lingtext.core.storage import digest, read_json, write_json
from lingtext.data.layout import spelt_out
from lingtext.data.splits import sources
from lingtext.evaluation.metrics import higher_is_better, metric_of
from lingtext.evaluation.results import HeadResults, RunResults, SplitInfo
from lingtext.extraction.store import Store, input_digests, open_store
from lingtext.heads import Ensemble, heads_of
from lingtext.inference.loading import recorded_parts
from lingtext.report.run_report import write_report
from lingtext.training.learned_blocks import train_block
from lingtext.workdir.folder import FOLDS, Workdir, is_readable
from lingtext.workflow.abstaining import add_thresholds
from lingtext.workflow.checks import check, check_against_store
from lingtext.workflow.claiming import check_free_for, claimed, finished_results
from lingtext.workflow.cross_validation import add_cross_validation
from lingtext.workflow.environment import environment
from lingtext.workflow.folds import train_folds, warnings_only
from lingtext.workflow.head_run import reported_split, train_head
from lingtext.workflow.naming import with_classes
from lingtext.workflow.notices import warn_about_scores, warn_of_ignored_settings
from lingtext.workflow.relearning import Tuning, wants_to_relearn, without_dev
from lingtext.workflow.teaching import with_teacher

log = logging.getLogger(__name__)


@new_job()
def prepare(config: ConfigDict | Settings) -> Store:
    """Downloads and extracts all that training will read, and trains any teacher.

    Args:
        config: A config, such as `lingtext.config.load` returns.

    Returns:
        The extracted features of every split. They stay in the cache, where training finds them.

    Raises:
        UserError: The config or the data cannot be used.
    """
    settings = ready(config)
    return open_store(settings, input_digests(settings), train_block)


def ready(config: ConfigDict | Settings) -> Settings:
    """Returns a config's settings, complete and checked. A teacher that is named by its config is trained first."""
    require_jax("Training")
    settings = with_classes(settings_of(config))
    check(settings)
    return with_teacher(spelt_out(settings), run)


@new_job()
def train_and_evaluate(
    config: ConfigDict | Settings, workdir: str | Path, store_folder: Path | None = None, dev_only: bool = False
) -> RunResults:
    """Trains or resumes each head, scores it on every held-out split, and saves it.

    Args:
        config: A config, such as `lingtext.config.load` returns.
        workdir: The run's folder. If it holds the same run already, that run is resumed or its results are returned.
        store_folder: A folder to extract the features into, instead of the cache.
        dev_only: Skips the test scores, cross-validation, any threshold and the report, as a sweep's trials do.

    Returns:
        A dict of what results.json holds.

    Raises:
        UserError: The config or the data cannot be used, the folder holds another run, or training diverges.
    """
    settings = with_classes(settings_of(config))
    check(settings)
    warn_of_ignored_settings(settings)
    return run(settings, workdir, store_folder, dev_only)


def run(
    config: ConfigDict | Settings,
    workdir: str | Path,
    store_folder: Path | None = None,
    dev_only: bool = False,
    *,
    always_relearn: bool = False,
) -> RunResults:
    """Does `train_and_evaluate` for settings that lingtext derived, which get no notice of those that go unread.

    With `always_relearn`, as in a run that cross-validates, a dev set that is drawn from train is learnt in the end.
    """
    check_file_name("The work folder", workdir)
    clock, folder = Clock(), Workdir(workdir)
    started, teacher = time.perf_counter(), config.distil.teacher  # `ready` replaces a config with its trained folder
    settings = _join_hosts(ready(config), folder)
    settings = settings_of(settings, {"text.tokenizer": tokenizer_as_in(folder.path, settings.text.tokenizer)})
    has_folds = bool(settings.data.folds and not (settings.data.fold or dev_only))
    with clock("prepare"):
        inputs, finished = _inspect_folder(settings, folder)
        if finished:
            log.info("This run has already finished.")
            warn_about_scores(settings, finished)
            return finished
        # A folder that was begun without a second training, as by an earlier release, goes on without one.
        may_relearn = not dev_only and (folder.tuning.path.exists() or not folder.run_file.exists())
        store = _extract(settings, inputs, store_folder, folder.tuning if may_relearn else folder)
    if dev_only:
        settings = dataclasses.replace(settings, log=dataclasses.replace(settings.log, report=False))
    tuning = None
    if may_relearn and wants_to_relearn(settings, store, always_relearn or has_folds):
        tuning = _tune(settings, inputs, store, folder, clock)
        log.info("Training again, on the rows of dev too.")
        with clock("prepare"), warnings_only():
            store = _extract(without_dev(settings), inputs, store_folder and store_folder / "all rows", folder)

    with claimed(folder, settings, inputs, store) as folder:
        by_head = _train_heads(settings, store, folder, clock, dev_only, tuning)
        data = _describe_splits(settings, store, inputs)
        if tuning:
            data = {"train": data["train"], "dev": tuning.results["data"]["dev"]} | data
        if has_folds:
            with clock("cross_validation"):
                # Each fold is a run of its own, so that its features and any teacher are fitted without its test rows.
                untaught = settings_of(settings, {"distil.teacher": teacher})
                folds = train_folds(untaught, settings.data.folds, folder.shared / FOLDS, run, is_kept=True)
                data[FOLDS] = add_cross_validation(settings, folds, by_head, store.labels, folder)
        if not dev_only:
            add_thresholds(settings, by_head, store, folder, run)
        results = _summarise(settings, by_head, data, tuning.store if tuning else store)
        if settings.log.report:
            with clock("report"):
                _report(settings, results, tuning.store if tuning else store, folder)
        results["seconds"] = {**clock.seconds, "total": time.perf_counter() - started}
        write_json(folder.results_file, results)
    if not settings.data.fold:
        warn_about_scores(settings, results)
    return results


def _tune(settings: Settings, inputs: dict[str, str], store: Store, folder: Workdir, clock: Clock) -> Tuning:
    """Does the first training of a run that is to be trained again."""
    trial = copy.copy(store)
    with claimed(folder.tuning, settings, inputs, trial) as own:
        by_head = _train_heads(settings, trial, own, clock, dev_only=True)
        results = _summarise(settings, by_head, _describe_splits(settings, trial, inputs), trial)
    return Tuning(folder.tuning, store, results)


def _join_hosts(settings: Settings, folder: Workdir) -> Settings:
    """Connects to the job's other hosts. Returns the settings without `hosts`, which describes only this process."""
    hosts.join(settings.hosts)
    hosts.agree_on("their work folder", str(folder.path.absolute()))
    return dataclasses.replace(settings, hosts=HostsSettings())


def _inspect_folder(settings: Settings, folder: Workdir) -> tuple[dict[str, str], RunResults | None]:
    """Refuses a folder that holds another run. Returns the digests of the inputs, and any finished results."""
    with hosts.together():
        inputs = input_digests(settings)
        check_free_for(folder, settings, inputs)
        results = finished_results(folder, settings)
    hosts.agree_on("the digest of their settings and data", digest([settings.to_dict(), inputs]))
    hosts.agree_on("seeing results in the work folder, which they must share", bool(results))
    log.info("Work folder: %s", folder.path)
    return inputs, results


def _extract(settings: Settings, inputs: dict[str, str], store_folder: Path | None, folder: Workdir) -> Store:
    """Returns the store. If `folder` holds an earlier run, its splits have the rows that they had in that run."""
    with hosts.together():
        is_damaged = folder.parts.exists() and not is_readable(folder.parts)
        parts = None if is_damaged else recorded_parts(folder, settings)
        store = open_store(settings, inputs, train_block, store_folder)
        if parts is not None and not np.array_equal(parts, store.parts):
            store = open_store(settings, inputs, train_block, store_folder, parts)
        check_against_store(settings, store)
    return store


def _train_heads(
    settings: Settings, store: Store, folder: Workdir, clock: Clock, dev_only: bool, tuning: Tuning | None = None
) -> dict[str, HeadResults]:
    if dev_only:
        store.splits = {name: store.splits[name] for name in ("train", "dev") if name in store.splits}
    heads, by_head = heads_of(settings), {}
    for name, head in heads.items():
        if len(heads) > 1:
            log.info("Head: %s", name)
        with naming(f"heads.{name}" if settings.heads else ""):
            choices = tuning.choices(name) if tuning else None
            by_head[name] = train_head(settings, name, head, store, folder, clock, choices, not dev_only)
        if tuning:
            tuning.hand_over(name, by_head[name], folder)
    return by_head


def _describe_splits(settings: Settings, store: Store, inputs: Mapping[str, str]) -> dict[str, SplitInfo]:
    named, data = sources(settings), dict[str, SplitInfo]()
    for split in store.splits:
        origin = split if split in named else "train"  # a split without a source was drawn from train
        data[split] = {"rows": len(store.gold(split)), "digest": inputs[origin], "sample": named[origin].is_sample}
        if split != "train":
            data[split]["texts"] = store.text_digests[split]
        if split in store.seen_before:
            data[split]["seen"] = store.seen_before[split]
    return data


def _summarise(
    settings: Settings, by_head: dict[str, HeadResults], data: dict[str, SplitInfo], store: Store
) -> RunResults:
    """Returns the run's results: those of its best head, with every head's and a description of the data."""
    best = _best_head(settings, by_head)
    return {
        **by_head[best],
        "head": best,
        "metric": metric_of(settings),
        "data": data,
        "check": store.survey,
        "heads": by_head,
        "environment": environment(),
    }


def _best_head(settings: Settings, by_head: dict[str, HeadResults]) -> str:
    """Returns the best in the folds or on dev, or else the first, of the named heads that can be loaded."""
    heads = heads_of(settings)
    seeds = {name for head in heads.values() if isinstance(head, Ensemble) for name in head.further_seeds}
    named = [name for name in heads if name not in seeds]
    candidates = [name for name in named if heads[name].can_be_saved] or named
    split = next((split for split in (FOLDS, "dev") if split in by_head[candidates[0]]["splits"]), None)
    if split is None:
        return candidates[0]
    metric = metric_of(settings)
    return max(candidates, key=lambda name: higher_is_better(by_head[name]["splits"][split][metric], metric))


def _report(settings: Settings, results: RunResults, store: Store, folder: Workdir) -> None:
    head, split = folder.head(results["head"]), reported_split(store)
    scored = folder.scored(results["head"], split, results["splits"][split]) if split else None
    analysis = read_json(head.analysis_file) if head.analysis_file.exists() else None
    write_report(folder.report, settings, results, store, split, scored, analysis)

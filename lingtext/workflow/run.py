"""One run, from a config to its results. The command line, the experiments and the tests all enter here."""

import dataclasses
import functools
import logging
import statistics
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from lingtext.config import settings_of
from lingtext.core.errors import naming
from lingtext.core.names import check_file_name
from lingtext.core.settings import HostsSettings, Settings, Tree
from lingtext.core.storage import digest, read_json, write_json
from lingtext.data.seen import inherit_record
from lingtext.data.splits import sources
from lingtext.evaluation.metrics import METRICS, Metric, higher_is_better, metric_of
from lingtext.evaluation.results import FoldScores, HeadResults, RunResults, SplitInfo
from lingtext.extraction.store import Store, input_digests, open_store
from lingtext.heads import Ensemble, heads_of
from lingtext.inference.workdir import Workdir
from lingtext.report.run_report import write_report
from lingtext.training import hosts
from lingtext.training.backend import JaxBackend, require_jax
from lingtext.training.clock import Clock
from lingtext.training.continuing import seen_rows
from lingtext.workflow.abstaining import add_thresholds
from lingtext.workflow.checks import check, check_against_store
from lingtext.workflow.claiming import claimed
from lingtext.workflow.environment import environment
from lingtext.workflow.head_run import reported_split, train_head
from lingtext.workflow.notices import warn_about_scores, warn_of_ignored_settings
from lingtext.workflow.preloading import extract_while_importing
from lingtext.workflow.teaching import with_teacher

log = logging.getLogger(__name__)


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
    return open_store(settings, input_digests(settings), JaxBackend(settings.task))


def ready(config: ConfigDict | Settings) -> Settings:
    """Returns a config's settings, complete and checked. A teacher that is named by its config is trained first."""
    require_jax("Training")
    settings = settings_of(config)
    check(settings)
    return with_teacher(settings, run)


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
    settings = settings_of(config)
    check(settings)
    warn_of_ignored_settings(settings)
    return run(settings, workdir, store_folder, dev_only)


def run(
    config: ConfigDict | Settings, workdir: str | Path, store_folder: Path | None = None, dev_only: bool = False
) -> RunResults:
    """Does `train_and_evaluate` for settings that lingtext derived, which get no notice of those that go unread."""
    check_file_name("The work folder", workdir)
    started, clock, folder = time.perf_counter(), Clock(), Workdir(workdir)
    teacher = config.distil.teacher  # as it was named, since `ready` replaces a config with its trained folder
    settings = _join_hosts(ready(config), folder)
    with clock("prepare"):
        inputs, finished = _inspect_folder(settings, folder)
        if finished:
            log.info("This run has already finished.")
            warn_about_scores(settings, finished)
            return finished
        store = _extract(settings, inputs, store_folder)
    if dev_only:
        settings = dataclasses.replace(settings, log=dataclasses.replace(settings.log, report=False))

    with claimed(folder, settings, inputs, store) as folder:
        inherit_record(settings, folder.path)
        if dev_only:
            store.splits = {name: store.splits[name] for name in ("train", "dev") if name in store.splits}
        by_head = _train_heads(settings, store, folder, clock)
        if not dev_only:
            add_thresholds(settings, by_head, store, folder, run)
        results = _summarise(settings, by_head, store, inputs)
        if settings.data.folds and not (settings.data.fold or dev_only):
            with clock("cross_validation"):
                results["cross_validation"] = _cross_validate(settings, teacher, folder)
        if settings.log.report:
            with clock("report"):
                _report(settings, results, store, folder)
        results["seconds"] = {**clock.seconds, "total": time.perf_counter() - started}
        write_json(folder.results_file, results)
    warn_about_scores(settings, results)
    return results


def _join_hosts(settings: Settings, folder: Workdir) -> Settings:
    """Connects to the job's other hosts. Returns the settings without `hosts`, which describes only this process."""
    hosts.join(settings.hosts)
    hosts.agree_on("their work folder", str(folder.path.absolute()))
    return dataclasses.replace(settings, hosts=HostsSettings())


def _inspect_folder(settings: Settings, folder: Workdir) -> tuple[dict[str, str], RunResults | None]:
    """Refuses a folder that holds another run. Returns the digests of the inputs, and any finished results."""
    with hosts.together():
        inputs = input_digests(settings)
        folder.check_free_for(settings, inputs)
        results = folder.finished_results(settings)
    hosts.agree_on("the digest of their settings and data", digest([settings.to_dict(), inputs]))
    hosts.agree_on("seeing results in the work folder, which they must share", bool(results))
    log.info("Work folder: %s", folder.path)
    return inputs, results


def _extract(settings: Settings, inputs: dict[str, str], store_folder: Path | None) -> Store:
    runner = functools.partial(extract_while_importing, settings)
    with hosts.together():
        store = open_store(settings, inputs, JaxBackend(settings.task), store_folder, runner)
        check_against_store(settings, store)
    return store


def _train_heads(settings: Settings, store: Store, folder: Workdir, clock: Clock) -> dict[str, HeadResults]:
    heads, by_head = heads_of(settings), {}
    for name, head in heads.items():
        if len(heads) > 1:
            log.info("Head: %s", name)
        with naming(f"heads.{name}" if settings.heads else ""):
            by_head[name] = train_head(settings, name, head, store, folder.head(name), clock)
    return by_head


def _summarise(
    settings: Settings, by_head: dict[str, HeadResults], store: Store, inputs: Mapping[str, str]
) -> RunResults:
    """Returns the run's results: those of its best head, with every head's and a description of the data."""
    best, named = _best_head(settings, by_head), sources(settings)
    data: dict[str, SplitInfo] = {}
    for split, features in store.splits.items():
        origin = split if split in named else "train"  # a split without a source was drawn from train
        data[split] = {"rows": len(features.labels), "digest": inputs[origin], "sample": named[origin].is_sample}
        if split != "train":
            data[split]["texts"] = store.text_digests[split]
        is_scored = split not in ("train", "predict")
        if settings.start_from and is_scored and (seen := seen_rows(settings, store, split)) is not None:
            data[split]["seen"] = seen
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
    """Returns the best on dev among the heads that the config names and that can be loaded, or else the first."""
    heads = heads_of(settings)
    seeds = {name for head in heads.values() if isinstance(head, Ensemble) for name in head.further_seeds}
    named = [name for name in heads if name not in seeds]
    candidates = [name for name in named if getattr(heads[name], "can_be_saved", True)] or named
    if "dev" not in by_head[candidates[0]]["splits"]:
        return candidates[0]
    metric = metric_of(settings)
    return max(candidates, key=lambda name: higher_is_better(by_head[name]["splits"]["dev"][metric], metric))


def _cross_validate(settings: Settings, teacher: str, folder: Workdir) -> dict[Metric, FoldScores]:
    """Runs each fold as a separate run, so that its features and any teacher are fitted without its test rows."""
    changes: Tree = {"data.test": "", "data.more_tests": {}, "data.predict": "", "distil.teacher": teacher}
    changes |= {"log.report": False, "log.tensorboard": False}
    scores = [
        run(settings_of(settings, changes | {"data.fold": fold}), folder.shared / "folds" / str(fold))["splits"]["test"]
        for fold in range(1, settings.data.folds + 1)
    ]
    by_metric = {metric: [fold[metric] for fold in scores] for metric in METRICS[settings.task]}
    return {
        metric: {"mean": statistics.mean(values), "deviation": statistics.stdev(values), "folds": values}
        for metric, found in by_metric.items()
        if len(values := [value for value in found if value is not None]) == len(scores)
    }


def _report(settings: Settings, results: RunResults, store: Store, folder: Workdir) -> None:
    head, split = folder.head(results["head"]), reported_split(store)
    outputs = np.load(head.predictions / f"{split}.npy") if split else None
    analysis = read_json(head.analysis_file) if head.analysis_file.exists() else None
    write_report(folder.report, settings, results, store, split, outputs, analysis)

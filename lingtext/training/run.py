"""One run, from a config to its results. The command line, the experiments and the tests all enter here."""

import contextlib
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.checks import check, check_against_store
from lingtext.data import survey
from lingtext.data.splits import sources
from lingtext.data.store import Store, input_digests, open_store
from lingtext.errors import UserError, naming
from lingtext.heads import Ensemble, heads_of
from lingtext.report.pages import write_report
from lingtext.storage import digest, read_json, write_json
from lingtext.training import hosts
from lingtext.training.clock import Clock
from lingtext.training.environment import environment
from lingtext.training.head_run import reported_split, train_head
from lingtext.training.metrics import METRICS, merit, metric_of
from lingtext.training.teaching import with_teacher
from lingtext.training.workdir import Workdir

log = logging.getLogger(__name__)


def prepare(config: ConfigDict) -> Store:
    """Downloads and extracts all that training will read."""
    config = ready(config)
    return open_store(config, input_digests(config))


def ready(config: ConfigDict) -> ConfigDict:
    """A copy that is complete and checked, and whose teacher, if it has one, is trained."""
    config = configs.resolve(config.to_dict())
    check(config)
    return with_teacher(config, train_and_evaluate)


def train_and_evaluate(
    config: ConfigDict, workdir: str | Path, store_folder: Path | None = None, dev_only: bool = False
) -> dict[str, Any]:
    """Trains or resumes each head, scores it on every held-out split, and returns what results.json holds.

    With a `store_folder`, the features are extracted there and not into the cache.
    `dev_only` is for a sweep: no test scores, cross-validation or report.
    """
    started, clock, folder = time.perf_counter(), Clock(), Workdir(workdir)
    teacher, config = config.distil.teacher, ready(config)
    hosts.join(config.hosts)
    config.hosts = configs.defaults().hosts  # they are this process's, not the run's
    hosts.agree_on("their work folder", str(folder.path.absolute()))
    with clock("prepare"):
        with hosts.together():
            inputs = input_digests(config)
            folder.check_free_for(config, inputs)
            results = folder.finished_results(config)
        hosts.agree_on("the digest of their settings and data", digest([config.to_dict(), inputs]))
        hosts.agree_on("seeing results in the work folder, which they must share", bool(results))
        log.info("Work folder: %s", folder.path)
        if results:
            log.info("This run has already finished.")
            return results
        with hosts.together():
            store = open_store(config, inputs, store_folder)
            log.info("%s", "\n".join(survey.describe(store.survey)))
            check_against_store(config, store)
    config.log.report &= not dev_only

    with _claimed(folder, config, inputs, store) as folder:
        if dev_only:
            store.splits = {name: store.splits[name] for name in ("train", "dev") if name in store.splits}
        heads, by_head = heads_of(config), {}
        for name, head in heads.items():
            if len(heads) > 1:
                log.info("Head: %s", name)
            with naming(f"heads.{name}" if config.heads else ""):
                by_head[name] = train_head(config, name, head, store, folder.head(name), clock)

        # The run's own results are those of its best head on dev, among the config's own that can be loaded.
        seeds = {name for head in heads.values() if isinstance(head, Ensemble) for name in head.further_seeds}
        own = [name for name in heads if name not in seeds]
        saved = [name for name in own if getattr(heads[name], "can_be_saved", True)] or own
        best, named, metric = saved[0], sources(config), metric_of(config)
        if "dev" in store.splits:
            best = max(saved, key=lambda name: merit(by_head[name]["splits"]["dev"], metric))
        data = {}
        for split, features in store.splits.items():
            origin = split if split in named else "train"  # one that was drawn from train
            data[split] = {"rows": len(features.labels), "digest": inputs[origin], "sample": named[origin].is_sample}
            data[split] |= {"texts": store.text_digests[split]} if split != "train" else {}
        results = by_head[best] | {
            "head": best,
            "metric": metric,
            "data": data,
            "check": store.survey,
            "heads": by_head,
            "environment": environment(),
        }
        if config.data.folds and not (config.data.fold or dev_only):
            with clock("cross_validation"):
                results["cross_validation"] = _cross_validate(config, teacher, folder)
        if config.log.report:
            with clock("report"):
                _report(config, results, store, folder)
        results["seconds"] = {**clock.seconds, "total": time.perf_counter() - started}
        write_json(folder.results_file, results)

    if config.task == "classification" and (dev := results["splits"].get("dev")):
        majority = max(each["examples"] for each in dev["classes"].values()) / dev["examples"]
        if dev["accuracy"] <= majority:
            log.warning("On dev, this model is no more accurate than always giving the majority class.")
    return results


@contextlib.contextmanager
def _claimed(folder: Workdir, config: ConfigDict, inputs: dict[str, str], store: Store) -> Iterator[Workdir]:
    """Every host does the same work, but only the first keeps more of it than checkpoints."""
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.index == 0:
                stack.enter_context(folder.claim(config, inputs, store))
        with hosts.together():
            if not folder.run_file.exists():
                raise UserError(f"{folder.path} must be on a file system that all the hosts share.")
        yield Workdir(stack.enter_context(tempfile.TemporaryDirectory()), folder.path) if hosts.index else folder


def _cross_validate(config: ConfigDict, teacher: str, folder: Workdir) -> dict[str, Any]:
    """Each fold is a whole run of its own, so that its features and any teacher are fitted without its test rows."""
    scores = []
    for fold in range(1, config.data.folds + 1):
        data = {"data.fold": fold, "data.test": "", "data.more_tests": {}, "data.predict": ""}
        data["distil.teacher"] = teacher
        own = configs.resolve(config.to_dict(), data | {"log.report": False, "log.tensorboard": False})
        scores.append(train_and_evaluate(own, folder.shared / "folds" / str(fold))["splits"]["test"])
    by_metric = {metric: [each[metric] for each in scores] for metric in METRICS[config.task]}
    return {
        metric: {"mean": statistics.mean(values), "deviation": statistics.stdev(values), "folds": values}
        for metric, values in by_metric.items()
        if None not in values
    }


def _report(config: ConfigDict, results: dict[str, Any], store: Store, folder: Workdir) -> None:
    place, split = folder.head(results["head"]), reported_split(store)
    outputs = np.load(place.predictions / f"{split}.npy") if split else None
    analysis = read_json(place.analysis_file) if place.analysis_file.exists() else None
    write_report(folder.report, config, results, store, split, outputs, analysis)

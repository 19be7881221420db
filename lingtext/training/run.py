"""One run, from a config to its results. The command line, the experiments and the tests all enter here."""

import logging
import time
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.checks import check, check_against_store
from lingtext.data.store import Store, input_digests, open_store
from lingtext.storage import write_json
from lingtext.training.clock import Clock
from lingtext.training.workdir import Workdir

log = logging.getLogger(__name__)


def prepare(config: ConfigDict) -> Store:
    """Downloads and extracts all that training will read."""
    config = configs.resolve(config.to_dict())
    check(config)
    return open_store(config, input_digests(config))


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, scores the best epoch on every held-out split, and returns what results.json holds."""
    started, clock, folder = time.perf_counter(), Clock(), Workdir(workdir)
    config = configs.resolve(config.to_dict())
    check(config)
    with clock("prepare"):
        inputs = input_digests(config)
        folder.check_free_for(config, inputs)
        log.info("Work folder: %s", folder.path)
        if results := folder.finished_results(config):
            log.info("This run has already finished.")
            return results
        store = open_store(config, inputs)
        check_against_store(config, store)

    # Imported late: JAX, Flax and Orbax take seconds that a refusal or a finished run should not.
    from lingtext.training.checkpoints import best_epoch
    from lingtext.training.devices import cache_compilations
    from lingtext.training.loop import Loop

    cache_compilations()
    loop = Loop(config, store, clock)
    with folder.claim(config, inputs, store):
        weights, history = loop.fit(folder)
        best = best_epoch(history)
        results = {
            "splits": {name: loop.evaluate(weights, name) for name in store.splits if name != "train"},
            "best": {"epoch": best["epoch"], "step": best["step"], "metric": config.train.metric},
            "seconds": {**clock.seconds, "total": time.perf_counter() - started},
            "examples_per_second": loop.schedule.examples * len(history) / sum(each["seconds"] for each in history),
            "devices": loop.devices.describe(),
            "data": {
                name: {"rows": len(split.labels), "digest": inputs.get(name, inputs["train"])}
                for name, split in store.splits.items()
            },
            "history": history,
        }
        write_json(folder.results_file, results)

    dev = results["splits"]["dev"]
    if dev["accuracy"] <= max(each["examples"] for each in dev["classes"].values()) / dev["examples"]:
        log.warning("On dev, this model is no more accurate than always giving the majority class.")
    return results

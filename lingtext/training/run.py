"""One run, from a config to its results. The command line, the experiments and the tests all enter here."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.checks import check, check_against_store
from lingtext.data.splits import sources
from lingtext.data.store import Store, input_digests, open_store
from lingtext.errors import naming
from lingtext.heads import Head, MatrixHead, NetworkHead, heads_of
from lingtext.storage import read_json, write_json
from lingtext.training.clock import Clock
from lingtext.training.inputs import rank_columns
from lingtext.training.matrices import MatrixModel
from lingtext.training.metrics import merit, metric_of, score_outputs
from lingtext.training.workdir import Workdir

log = logging.getLogger(__name__)


def prepare(config: ConfigDict) -> Store:
    """Downloads and extracts all that training will read."""
    config = configs.resolve(config.to_dict())
    check(config)
    return open_store(config, input_digests(config))


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes each head, scores it on every held-out split, and returns what results.json holds."""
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

    with folder.claim(config, inputs, store):
        heads, by_head = heads_of(config), {}
        for name, head in heads.items():
            if len(heads) > 1:
                log.info("Head: %s", name)
            with naming(f"heads.{name}" if config.heads else ""):
                by_head[name] = _train_head(config, name, head, store, folder, clock)

        # The run's own results are those of its best head on dev, among those that can be loaded.
        saved = [name for name, head in heads.items() if getattr(head, "can_be_saved", True)] or list(heads)
        best, named = saved[0], sources(config.data)
        if "dev" in store.splits:
            best = max(saved, key=lambda name: merit(by_head[name]["splits"]["dev"], metric_of(config)))
        data = {}
        for split, features in store.splits.items():
            origin = split if split in named else "train"  # a dev set that was drawn from train
            data[split] = {"rows": len(features.labels), "digest": inputs[origin], "sample": named[origin].is_sample}
        seconds = {**clock.seconds, "total": time.perf_counter() - started}
        results = by_head[best] | {"head": best, "seconds": seconds, "data": data, "heads": by_head}
        write_json(folder.results_file, results)

    if classes := (dev := results["splits"].get("dev", {})).get("classes"):
        majority = max(each["examples"] for each in classes.values()) / dev["examples"]
        if dev["accuracy"] <= majority:
            log.warning("On dev, this model is no more accurate than always giving the majority class.")
    return results


def _train_head(config: ConfigDict, name: str, head: Head, store: Store, folder: Workdir, clock: Clock) -> dict:
    """One head's results. It leaves its model and its outputs for each held-out split in the folder."""
    place = folder.head(name)
    if isinstance(head, MatrixHead) and place.results_file.exists():
        return read_json(place.results_file)
    started, ranking = time.perf_counter(), None
    results: dict[str, Any] = {"splits": {}}
    if head.rank:
        with clock("rank"):
            blocks = head.blocks_among(store.blocks, config.model)
            ranking = rank_columns(store.splits["train"], blocks, head.rank, config.seed)
        results["ranking"] = list(zip(ranking.columns.tolist(), ranking.scores.tolist(), strict=True))

    def evaluate(model: Any, split: str) -> None:
        with clock("evaluate"):
            outputs = model.outputs(store.splits[split])
        place.predictions.mkdir(parents=True, exist_ok=True)
        np.save(place.predictions / f"{split}.npy", outputs)
        if split != "predict":
            results["splits"][split] = score_outputs(store.splits[split].labels, outputs, store.labels_of(split))

    model: Any
    if isinstance(head, NetworkHead):
        # Imported late: JAX, Flax and Orbax take seconds that a refusal or a matrix head should not.
        from lingtext.training.checkpoints import best_epoch
        from lingtext.training.loop import Loop

        loop = Loop(config, head, store, clock, ranking)
        model, history = loop.fit(place.checkpoints, place.tensorboard)
        best = best_epoch(history)
        results |= {
            "best": {"epoch": best["epoch"], "step": best["step"], "metric": metric_of(config)},
            "chosen": head.candidates[model.reading.candidate],
            "examples_per_second": loop.schedule.examples * len(history) / sum(each["seconds"] for each in history),
            "devices": loop.devices.describe(),
            "history": history,
        }
    else:
        assert isinstance(head, MatrixHead)
        with clock("train"):
            model = MatrixModel.fit(config, head, store, ranking)
            if head.refit and "dev" in store.splits:
                evaluate(model, "dev")  # now, while dev is still unseen
                model.refit(config, store)
        speed = len(store.splits["train"].labels) / (time.perf_counter() - started)
        results |= {"chosen": head.chosen, "examples_per_second": speed, "devices": "the CPU"}
        if head.can_be_saved:
            model.save(place.model)

    for split in store.splits:
        if split not in ("train", *results["splits"]):
            evaluate(model, split)
    results["seconds"] = {"total": time.perf_counter() - started}
    place.results_file.parent.mkdir(parents=True, exist_ok=True)
    write_json(place.results_file, results)
    return read_json(place.results_file)

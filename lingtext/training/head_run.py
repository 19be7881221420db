"""One head's part of a run."""

import dataclasses
import shutil
import time
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.data.dataset import Dataset
from lingtext.data.store import Store
from lingtext.heads import Ensemble, Head, MatrixHead, NetworkHead
from lingtext.heads.ranking import rank_columns
from lingtext.report.analysis import analyse
from lingtext.storage import read_json, save_state, write_json
from lingtext.training.clock import Clock
from lingtext.training.continuing import Start
from lingtext.training.ensembles import Mix
from lingtext.training.matrices import MatrixModel
from lingtext.training.metrics import metric_of, score_outputs, score_with_intervals
from lingtext.training.workdir import HeadFolder

_MOST_CURVE_ROWS = 4000


def reported_split(data: Dataset) -> str | None:
    return next((name for name in ("test", "dev") if name in data.splits), None)


def train_head(
    config: ConfigDict, name: str, head: Head, store: Store, place: HeadFolder, clock: Clock
) -> dict[str, Any]:
    """Returns its results, and leaves its model and its outputs for each held-out split in its folder."""
    if isinstance(head, MatrixHead) and place.results_file.exists():
        return read_json(place.results_file)
    if isinstance(head, Ensemble):
        return _mix_heads(config, head, store, place)
    started, ranking, metric = time.perf_counter(), None, metric_of(config)
    if head.seed_offset:
        config = configs.resolve(config.to_dict(), {"seed": config.seed + head.seed_offset})
    start = Start.of(config, name, store) if config.start_from else None
    results: dict[str, Any] = {"splits": {}}
    place.predictions.mkdir(parents=True, exist_ok=True)
    if head.rank:
        with clock("rank"):
            blocks = head.blocks_among(store.blocks, config.model)
            ranking = rank_columns(store.splits["train"], blocks, head.rank, config.seed)
        results["ranking"] = list(zip(ranking.columns.tolist(), ranking.scores.tolist(), strict=True))

    def evaluate(model: Any, split: str, outputs: Any = None) -> None:
        features, labels = store.splits[split], store.labels_of(split)
        with clock("evaluate"):
            outputs = model.outputs(features) if outputs is None else outputs
        np.save(place.predictions / f"{split}.npy", outputs)
        with clock("report"):
            if split != "predict":
                results["splits"][split] = score_with_intervals(features.labels, outputs, labels)
            if config.log.report and split == reported_split(store) and (wirings := model.wirings()):
                found = analyse(
                    wirings[0], store, split, config.task, lambda y, out: score_outputs(y, out, labels)[metric]
                )
                write_json(place.analysis_file, found)

    model: Any
    if isinstance(head, NetworkHead):
        # Imported late: JAX, Flax and Orbax take seconds that a refusal or a matrix head should not.
        from lingtext.training.checkpoints import best_epoch
        from lingtext.training.loop import Loop
        from lingtext.training.pretraining import pretrain

        if store.pretraining:
            start, results["pretraining"] = pretrain(config, head, store, place, clock, ranking)
        loop = Loop(config, head, store, clock, ranking, across_hosts=True)
        if start:
            loop.start_from(start)
        shutil.rmtree(place.model, ignore_errors=True)  # from before the epoch limit was raised
        model, history = loop.fit(place)
        with clock("checkpoint"):
            save_state(place.model, model.state())
        if "dev" in store.splits:
            evaluate(model, "dev", loop.best_on_dev)
        best = best_epoch(history)
        results |= {
            "best": {"epoch": best["epoch"], "step": best["step"], "metric": metric},
            "chosen": head.candidates[model.reading.candidate],
            "examples_per_second": loop.schedule.examples * len(history) / sum(each["seconds"] for each in history),
            "devices": loop.devices.describe(),
            "seconds_for_input": loop.seconds_for_input,
            "history": history,
        }
    else:
        assert isinstance(head, MatrixHead)
        with clock("train"):
            model = MatrixModel.fit(config, head, store, ranking, start)
        speed = len(store.splits["train"].labels) / (time.perf_counter() - started)
        if "dev" in store.splits:
            evaluate(model, "dev")  # now, while dev is still unseen
            if config.log.report and head.is_quick and not start:
                with clock("report"):
                    last = [len(store.splits["train"].labels), results["splits"]["dev"][metric] or 0.0]
                    results["learning_curve"] = [*_on_fewer_rows(config, head, store), last]
            if head.refit:
                with clock("train"):
                    model.refit(config, store)
        results |= {"chosen": head.chosen, "examples_per_second": speed, "devices": "the CPU"}
        if head.can_be_saved:
            save_state(place.model, model.state())

    for split in store.splits:
        if split not in ("train", *results["splits"]):
            evaluate(model, split)
    results["seconds"] = {"total": time.perf_counter() - started}
    write_json(place.results_file, results)
    return read_json(place.results_file)


def _mix_heads(config: ConfigDict, head: Ensemble, store: Store, place: HeadFolder) -> dict[str, Any]:
    """From what its members have left in their folders, so that none of them runs again."""

    def outputs_on(split: str) -> dict[str, np.ndarray]:
        return {name: np.load(place.beside(name).predictions / f"{split}.npy") for name in head.heads}

    mix = Mix.fit(config, head, store, outputs_on("dev") if "dev" in store.splits else {})
    members = [read_json(place.beside(name).results_file) for name in head.heads]
    results: dict[str, Any] = {"splits": {}, "chosen": mix.weights, "devices": members[0]["devices"]}
    results["examples_per_second"] = 1 / sum(1 / each["examples_per_second"] for each in members)
    results["seconds"] = {"total": sum(each["seconds"]["total"] for each in members)}
    place.predictions.mkdir(parents=True, exist_ok=True)
    for split in (split for split in store.splits if split != "train"):
        np.save(place.predictions / f"{split}.npy", outputs := mix(outputs_on(split)))
        if split != "predict":
            results["splits"][split] = score_with_intervals(store.splits[split].labels, outputs, store.labels_of(split))
    save_state(place.model, mix.state())
    write_json(place.results_file, results)
    return read_json(place.results_file)


def _on_fewer_rows(config: ConfigDict, head: MatrixHead, data: Dataset) -> list[list[float]]:
    """A head without epochs still has a learning curve: its dev score after a sixteenth and a quarter of train."""
    train, dev, curve = data.splits["train"], data.splits["dev"], []
    ranks = np.random.default_rng(0).permutation(len(train.labels))
    most = min(len(ranks) // 4, _MOST_CURVE_ROWS)
    for rows in (size for size in (most // 4, most) if size >= 10):
        part = Dataset(data.blocks, data.labels, {"train": train.take(ranks < rows)})
        outputs = MatrixModel.fit(config, dataclasses.replace(head), part, None).outputs(dev)
        curve.append([rows, score_outputs(dev.labels, outputs, data.labels_of("dev"))[metric_of(config)] or 0.0])
    return curve

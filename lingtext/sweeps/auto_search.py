"""The search behind `auto`. It runs as a process of its own, which `auto.py` kills when the time is up.

A candidate is announced as the best only once its whole run is on disk, so the search can end at any moment.
"""

import json
import logging
import logging.handlers
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lingtext import config as configs
from lingtext.core.errors import UserError, import_extra
from lingtext.core.settings import Options, Settings, Tree
from lingtext.evaluation.metrics import higher_is_better, metric_of, score_outputs
from lingtext.evaluation.results import RunResults
from lingtext.files.rows import Row
from lingtext.inference.model import Model
from lingtext.sweeps.auto import Attempt
from lingtext.sweeps.auto_candidates import Candidate, Glance, configs_for, variations
from lingtext.training.backend import JaxBackend
from lingtext.workflow.folds import Folds, can_cross_validate
from lingtext.workflow.run import run

# With fewer dev rows than this, folds are trained until they have scored twice as many.
_ENOUGH_ROWS = 2000
# Each fold trains every candidate once more. Their number is cut so that this many runs like the first would fit.
_RUNS_A_FOLD = 12
_LEAST_GAIN = 0.002  # relative. A later candidate costs more, so it must do more than draw.
_PROBE_ROWS = 256


class Search:
    """Tries candidates in turn, and passes each `Attempt` to `announce` when it starts and when it ends."""

    def __init__(
        self, overrides: Tree, folder: Path, deadline: float, min_speed: float, announce: Callable[[Attempt], None]
    ) -> None:
        """`overrides` apply to every candidate, and `deadline` is a value of `time.time()`."""
        self._overrides, self._folder, self._deadline, self._min_speed = overrides, folder, deadline, min_speed
        self._announce, self._attempts = announce, dict[str, Attempt]()
        self._best: tuple[float, Candidate, RunResults] | None = None  # its score is signed, so that higher is better
        self._folds: Folds | None = None
        self._fold_count: int | None = None  # decided after the first run; 0 means that dev judges
        self._encoded: set[str] = set()  # the encoders whose vectors the cache now holds
        self._settings = configs.settings_of(configs.load("default", overrides))
        self._data = Glance.at(self._settings)

    def run(self) -> None:
        for candidate in configs_for(self._data, self._min_speed):
            self._attempt(candidate)
        if self._best:
            _, winner, results = self._best
            for name, changes in variations(
                winner.config, self._data, self._settings.task, results["check"]["classes"]
            ):
                if not changes.keys() & self._overrides.keys():
                    self._attempt(self._best[1].varied(name, changes))

    def _attempt(self, candidate: Candidate) -> None:
        started, folder = time.perf_counter(), self._folder / str(len(self._attempts))
        attempt: Attempt = {"name": candidate.name, "config": candidate.config, "changes": candidate.changes}
        self._announce(attempt | {"outcome": "started"})
        try:
            attempt["outcome"] = self._train_and_judge(candidate, folder, attempt)
        except Exception as error:  # no failure of one candidate may stop the others
            reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            attempt |= {"outcome": "failed", "reason": reason}
        attempt["seconds"] = time.perf_counter() - started
        self._announce(attempt)
        if attempt["outcome"] != "best":
            shutil.rmtree(folder, ignore_errors=True)
        else:
            for earlier in self._attempts.values():
                if "folder" in earlier:
                    shutil.rmtree(earlier["folder"], ignore_errors=True)
        self._attempts[candidate.name] = attempt

    def _train_and_judge(self, candidate: Candidate, folder: Path, attempt: Attempt) -> str:
        """Returns the attempt's outcome, and fills in the rest of it."""
        settings = configs.settings_of(configs.load(candidate.config, candidate.changes | self._overrides))
        if reason := self._reason_to_skip(candidate, settings):
            attempt["reason"] = reason
            return "skipped"
        # Only a winner needs a threshold, which may take more runs.
        results = _run_noting_warnings(configs.settings_of(settings, {"train.precision": 0}), folder, attempt)
        self._encoded |= {block["model"] for block in _encoders(settings)}
        if self._min_speed:
            attempt["speed"] = _texts_a_second(folder, self._data.rows)
            if attempt["speed"] < self._min_speed:
                return "too slow"
        attempt["score"], attempt["judged_on"] = self._score(settings, results)
        merit = higher_is_better(attempt["score"], metric_of(settings))
        if self._best and not merit > self._best[0] + _LEAST_GAIN * abs(np.nan_to_num(self._best[0])):
            return "no better"
        if settings.train.precision:
            _run_noting_warnings(settings, folder, attempt)
        self._best, attempt["folder"] = (merit, candidate, results), str(folder)
        return "best"

    def _reason_to_skip(self, candidate: Candidate, settings: Settings) -> str:
        """Returns why a candidate cannot end in time or be fast enough, or else an empty string."""
        if not (base := self._attempts.get(candidate.extends)):
            return ""
        if base["outcome"] not in ("best", "no better"):
            return f"it adds to {base['name']}, which {'is too slow' if 'speed' in base else 'failed'}"
        assert self._best
        seconds = base["training_seconds"] * (1 + (self._fold_count or 0))
        for block in _encoders(settings):
            if block["model"] not in self._encoded and seconds < self._deadline - time.time():
                if (speed := self._encoder_speed(block)) < self._min_speed:
                    return f"its encoder reads only {speed:,.0f} texts a second"
                seconds += sum(split["rows"] for split in self._best[2]["data"].values()) / speed
        return f"it needs about {seconds:,.0f} s" if seconds > self._deadline - time.time() else ""

    def _encoder_speed(self, block: Options) -> float:
        """Times an encoder, in a throwaway model that learns the lengths of a few training texts."""
        _require_within_reach(block["model"])
        sample = self._data.rows[:: 1 + len(self._data.rows) // _PROBE_ROWS]
        shutil.rmtree(folder := self._folder / "probe", ignore_errors=True)
        folder.mkdir()
        lines = (json.dumps({"text": text, "label": len(text)}) + "\n" for text, *_ in sample[:16])
        (folder / "rows.jsonl").write_text("".join(lines), "utf-8")
        data = {"train": str(folder / "rows.jsonl"), "dev_share": 0}
        tree = {"task": "regression", "data": data, "features": {"encoder": block}, "heads": {"stack": {}}}
        run(configs.settings_of(tree), folder / "run", folder / "store", dev_only=True)
        return _texts_a_second(folder / "run", sample)

    def _score(self, settings: Settings, results: RunResults) -> tuple[float | None, str]:
        """Returns a finished run's score on dev or over folds, and the words for which."""
        metric, dev = metric_of(settings), results["splits"].get("dev")
        if self._fold_count is None:
            self._fold_count = self._plan_folds(settings, dev["examples"] if dev else 0, results["seconds"]["total"])
        if not (self._folds and self._fold_count):
            if not dev:
                raise UserError("There is no dev set to compare configs on. Name one with --dev.")
            return dev[metric], f"{dev['examples']:,} dev rows"
        runs = list(self._folds.trained(settings, run, self._fold_count))
        rows, outputs = np.hstack([f.rows for f in runs]), np.vstack([f.outputs(f.best_head) for f in runs])
        scores = score_outputs(self._folds.gold[rows], outputs, self._folds.labels, settings.task)
        return scores[metric], f"{len(rows):,} rows in {len(runs)} folds"

    def _plan_folds(self, settings: Settings, dev_rows: int, run_seconds: float) -> int:
        """Returns the number of folds that judge each candidate: 0 if dev is large enough, or the time too short."""
        affordable = int((self._deadline - time.time()) / (_RUNS_A_FOLD * run_seconds))
        # Dev is the latest rows where there are dates, and random folds would not test what it tests.
        if dev_rows >= _ENOUGH_ROWS or (dev_rows and (affordable < 2 or settings.data.date)):
            return 0
        if not can_cross_validate(settings):
            return 0
        (self._folder / "folds").mkdir(exist_ok=True)
        self._folds = Folds.of_training_rows(settings, self._folder / "folds")
        return min(self._folds.needed_for(2 * _ENOUGH_ROWS), max(affordable, 2))


def _run_noting_warnings(settings: Settings, folder: Path, attempt: Attempt) -> RunResults:
    logger, handler = logging.getLogger("lingtext"), logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        results = run(settings, folder)
    finally:
        logger.removeHandler(handler)
        attempt["warnings"] = [*attempt.get("warnings", ()), *(record.getMessage() for record in handler.buffer)]
    attempt.setdefault("training_seconds", results["seconds"]["total"])
    return results


def _encoders(settings: Settings) -> list[Options]:
    """Returns the options of each block that runs a transformer over every text."""
    return [block for block in settings.features.values() if block["extractor"].startswith("encoder.")]


def _require_within_reach(model: str) -> None:
    """Fails at once if a model must be downloaded and cannot be. The hub's client would retry for half a minute."""
    hub, (repository, _, revision) = import_extra("huggingface_hub"), model.partition("@")
    if not (Path(model).is_dir() or hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)):
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json", revision=revision or None), timeout=3)
        except Exception:  # the hub and its HTTP client raise many kinds
            raise UserError(f"{model} is not on this machine, and the hub cannot be reached.") from None


def _texts_a_second(folder: Path, rows: Sequence[Row]) -> float:
    """Times a model on ever larger batches, until one takes long enough to trust. A first pass compiles each."""
    model, size = Model(folder, backend=JaxBackend()), 32
    while True:
        model.outputs(batch := rows[:size])
        started = time.perf_counter()
        model.outputs(batch)
        if (seconds := time.perf_counter() - started) > 0.25 or size >= len(rows):
            return len(batch) / seconds
        size *= 4


def _main() -> None:
    """Reads the search's arguments from a line of stdin, and writes each attempt to stdout as a JSON line."""
    request, channel = json.loads(sys.stdin.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a plug-in prints must not mix with the attempts
    logging.getLogger("lingtext").addHandler(logging.NullHandler())
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()  # ends with the parent

    def announce(attempt: Attempt) -> None:
        print(json.dumps(attempt), file=channel, flush=True)

    try:
        Search(request["overrides"], Path(request["folder"]), request["deadline"], request["min_speed"], announce).run()
    except (UserError, OSError) as error:
        announce({"name": "reading the data", "outcome": "failed", "reason": str(error)})
    os._exit(0)


if __name__ == "__main__":
    _main()

"""The search behind `auto`. It runs as a process of its own, which `auto.py` kills when the time is up.

A candidate is announced as the best only once its whole run is on disk, so the search can end at any moment.
"""

import json
import logging
import logging.handlers
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.parallel import cores
from lingtext.core.settings import Options, Settings, Tree
from lingtext.core.storage import read_json
from lingtext.data.pretrained import encoder_files, require_within_reach
from lingtext.evaluation.metrics import higher_is_better, metric_of
from lingtext.evaluation.results import RunResults
from lingtext.extraction.tools import Toolbox
from lingtext.files.rows import Row
from lingtext.inference.classifier import Classifier
from lingtext.report.comparing import Scored
from lingtext.sweeps.auto_candidates import Candidate, Glance, configs_for, variations
from lingtext.sweeps.auto_judging import Contender, Judge
from lingtext.text.needs import Need, NeedKind
from lingtext.workflow.folds import COUNT
from lingtext.workflow.run import run

# Judging a candidate by folds may take this share of the time left, or as long as its training if that is more.
_SHARE_FOR_FOLDS = 0.2
_LEAST_GAIN = 0.002  # as a share of the best score. A later candidate costs more, so a tie is not enough.
_VARIATION_MARGIN = 1.0  # in standard errors. Most variations change nothing, and some of those would win by luck.
_PROBE_ROWS = 256
# The time to make an encoder's static vectors is scaled from MiniLM's CPU seconds, by pieces x layers x width squared.
_MINILM_SECONDS, _MINILM_WORK = 25, 30_522 * 6 * 384**2


class Attempt(TypedDict, total=False):
    """One candidate that `auto` tried or passed over."""

    name: str
    config: str  # the shipped config that it starts from
    changes: Tree  # to that config, by dotted key
    outcome: str  # "best" so far, "no better", "too slow", "skipped", "failed" or "out of time"
    reason: str  # why it was skipped, or failed
    score: float | None
    score_to_beat: float | None  # that of the best before it, on the same rows
    judged_on: str  # the rows that gave those scores
    speed: float  # texts a second, measured only with `min_speed`
    seconds: float
    training_seconds: float  # of its one whole run
    warnings: list[str]
    folder: str  # its work folder, until the search ends


class _Best(NamedTuple):
    candidate: Candidate
    results: RunResults
    contender: Contender


class Search:
    """Tries candidates in turn, and passes each `Attempt` to `announce` when it starts and when it ends."""

    def __init__(
        self, overrides: Tree, folder: Path, deadline: float, min_speed: float, announce: Callable[[Attempt], None]
    ) -> None:
        """`overrides` apply to every candidate, and `deadline` is a value of `time.time()`."""
        self._overrides, self._folder, self._deadline, self._min_speed = overrides, folder, deadline, min_speed
        self._announce, self._attempts = announce, dict[str, Attempt]()
        self._best: _Best | None = None
        self._encoded: set[str] = set()  # the encoders whose vectors the cache now holds
        self._reading_seconds = np.inf  # the least that any run has taken to read the data and extract its features
        self._settings = configs.settings_of(configs.load("default", overrides))
        self._data, self._judge = Glance.at(self._settings), Judge(self._settings, folder / "folds")

    def run(self) -> None:
        for candidate in configs_for(self._data, self._min_speed):
            self._attempt(candidate)
        if self._best:
            winner, classes = self._best.candidate, self._best.results["check"]["classes"]
            for name, changes in variations(winner.config, self._data, self._settings.task, classes):
                if not changes.keys() & self._overrides.keys():
                    self._attempt(self._best.candidate.varied(name, changes), _VARIATION_MARGIN)

    def _attempt(self, candidate: Candidate, margin: float = 0.0) -> None:
        """Tries a candidate, which must beat the best so far by `margin` standard errors."""
        started, folder = time.perf_counter(), self._folder / str(len(self._attempts))
        attempt: Attempt = {"name": candidate.name, "config": candidate.config, "changes": candidate.changes}
        self._announce(attempt | {"outcome": "started"})
        try:
            attempt["outcome"] = self._train_and_judge(candidate, folder, attempt, margin)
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

    def _train_and_judge(self, candidate: Candidate, folder: Path, attempt: Attempt, margin: float) -> str:
        """Returns the attempt's outcome, and fills in the rest of it."""
        settings = configs.settings_of(configs.load(candidate.config, candidate.changes | self._overrides))
        if reason := self._reason_to_skip(candidate, settings):
            attempt["reason"] = reason
            return "skipped"
        # Only a winner needs a threshold, which may take more runs.
        results = _run_noting_warnings(configs.settings_of(settings, {"train.precision": 0}), folder, attempt)
        self._encoded |= {block["model"] for block in _blocks(settings, "encoder")}
        if self._min_speed:
            attempt["speed"] = _texts_a_second(folder, self._data.rows)
            if attempt["speed"] < self._min_speed:
                return "too slow"
        contender = self._contender(settings, folder, results)
        if not self._wins(contender, attempt, margin):
            return "no better"
        if settings.train.precision:
            _run_noting_warnings(settings, folder, attempt)
        self._best, attempt["folder"] = _Best(candidate, results, contender), str(folder)
        return "best"

    def _contender(self, settings: Settings, folder: Path, results: RunResults) -> Contender:
        # A fold finds any encodings and static vectors in the cache, so it extracts about as fast as the quickest run.
        seconds = results["seconds"]
        self._reading_seconds = min(self._reading_seconds, seconds["prepare"])
        fold_seconds = seconds["total"] - seconds.get("report", 0) - seconds["prepare"] + self._reading_seconds
        dev, rows = Scored.of(folder, "dev") if "dev" in results["splits"] else None, results["check"]["rows"]
        return Contender(settings, dev, fold_seconds, rows["train"] + (0 if settings.data.dev else rows.get("dev", 0)))

    def _wins(self, contender: Contender, attempt: Attempt, margin: float) -> bool:
        """Returns whether a contender beats the best so far, and notes both scores in its attempt."""
        rivals, left = [self._best.contender] if self._best else [], self._deadline - time.time()
        # A fold that is cut short would lose the whole attempt, and a winner may need folds for its threshold too.
        spare = contender.fold_seconds * (1 + COUNT * bool(self._settings.train.precision))
        allowed = min(max(_SHARE_FOR_FOLDS * left, attempt["training_seconds"]), left - spare)
        scores, attempt["judged_on"], error = self._judge.compare([contender, *rivals], time.time() + allowed)
        attempt["score"] = scores[0]
        if not rivals:
            return True
        attempt["score_to_beat"] = scores[1]
        ours, theirs = (higher_is_better(score, metric_of(self._settings)) for score in scores)
        return ours > theirs + max(_LEAST_GAIN * abs(np.nan_to_num(theirs)), margin * error)

    def _reason_to_skip(self, candidate: Candidate, settings: Settings) -> str:
        """Returns why a candidate cannot end in time or be fast enough, or else an empty string."""
        if not (base := self._attempts.get(candidate.extends)):
            return ""
        if base["outcome"] not in ("best", "no better"):
            return f"it adds to {base['name']}, which {'is too slow' if 'speed' in base else 'failed'}"
        assert self._best
        is_best = self._best.candidate.name == base["name"]
        seconds = self._best.contender.fold_seconds if is_best else base["training_seconds"]
        for block in _blocks(settings, "static_vectors"):
            making = _seconds_to_make_vectors(settings, block["model"])
            if making and making > (self._deadline - time.time()) / 2:  # too little would be left for later candidates
                return f"its static vectors take about {making:,.0f} s to make, the first time"
            seconds += making
        for block in _blocks(settings, "encoder"):
            if block["model"] not in self._encoded and seconds < self._deadline - time.time():
                if (speed := self._encoder_speed(block)) < self._min_speed:
                    return f"its encoder reads only {speed:,.0f} texts a second"
                seconds += sum(split["rows"] for split in self._best.results["data"].values()) / speed
        return f"it needs about {seconds:,.0f} s" if seconds > self._deadline - time.time() else ""

    def _encoder_speed(self, block: Options) -> float:
        """Times an encoder, in a throwaway model that learns the lengths of a few training texts."""
        require_within_reach(block["model"])
        sample = self._data.rows[:: 1 + len(self._data.rows) // _PROBE_ROWS]
        shutil.rmtree(folder := self._folder / "probe", ignore_errors=True)
        folder.mkdir()
        lines = (json.dumps({"text": text, "label": len(text)}) + "\n" for text, *_ in sample[:16])
        (folder / "rows.jsonl").write_text("".join(lines), "utf-8")
        data = {"train": str(folder / "rows.jsonl"), "dev_share": 0}
        tree = {"task": "regression", "data": data, "features": {"encoder": block}, "heads": {"stack": {}}}
        run(configs.settings_of(tree), folder / "run", folder / "store", dev_only=True)
        return _texts_a_second(folder / "run", sample)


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


def _blocks(settings: Settings, extractor: str) -> list[Options]:
    """Returns each block that any version of this extractor makes. A pair's is given as a block of single texts."""
    blocks = [
        {key: value for key, value in block.items() if key != "names"}
        | {"extractor": block["extractor"].removeprefix("pair_")}
        for block in settings.features.values()
    ]
    return [block for block in blocks if block["extractor"].startswith(f"{extractor}.")]


def _seconds_to_make_vectors(settings: Settings, model: str) -> float:
    """Returns a rough time for making an encoder's static vectors, which is 0 once they are in the cache."""
    require_within_reach(model)
    if Toolbox(settings).is_cached(Need.of(NeedKind.STATIC_VECTORS, model)):
        return 0.0
    shape = read_json(encoder_files(model)[0])
    work = shape.get("vocab_size", 30_522) * shape.get("num_hidden_layers", 6) * shape.get("hidden_size", 768) ** 2
    return _MINILM_SECONDS * work / _MINILM_WORK / cores()


def _texts_a_second(folder: Path, rows: Sequence[Row]) -> float:
    """Times a model on ever larger batches, until one takes long enough to trust. A first pass compiles each."""
    model, size = Classifier(folder), 32
    while True:
        model.outputs(batch := rows[:size])
        started = time.perf_counter()
        model.outputs(batch)
        if (seconds := time.perf_counter() - started) > 0.25 or size >= len(rows):
            return len(batch) / seconds
        size *= 4


def search(pipe: Connection, overrides: Tree, folder: Path, deadline: float, min_speed: float) -> None:
    """Runs in the child process: makes the whole search, and sends each attempt through the pipe."""
    os.dup2(2, 1)  # whatever a plug-in prints must not mix with the results on standard output
    # The parent reports the warnings that matter. Without this, a library's handler on the root logger prints them all.
    logger = logging.getLogger("lingtext")
    logger.addHandler(logging.NullHandler())
    logger.propagate = False
    try:
        Search(overrides, folder, deadline, min_speed, pipe.send).run()
    except (UserError, OSError) as error:
        pipe.send({"name": "reading the data", "outcome": "failed", "reason": str(error)})
    pipe.close()

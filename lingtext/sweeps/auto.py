"""`--config=auto`: the best model that a time budget allows. `auto_search.py` does the trying, in another process."""

import json
import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from time import time as now
from typing import TypedDict

from lingtext import config as configs
from lingtext.core.children import Child
from lingtext.core.errors import UserError, new_job
from lingtext.core.names import check_file_name
from lingtext.core.settings import Tree
from lingtext.core.storage import read_json, write_json
from lingtext.data import survey
from lingtext.data.layout import implied
from lingtext.evaluation.metrics import format_score, metric_of
from lingtext.evaluation.results import RunResults
from lingtext.sweeps.auto_search import Attempt, search
from lingtext.workdir.folder import Workdir, read_record
from lingtext.workflow.checks import check
from lingtext.workflow.run import run

log = logging.getLogger(__name__)

_RECORD, _SCRATCH = "auto.json", "auto.part"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
# The search stops this long before the budget ends, which leaves time for the command to start, tidy up and exit.
_SPARE_SECONDS, _SPARE_SHARE = 2.5, 0.01


class AutoResults(TypedDict):
    """What `auto` found."""

    attempts: list[Attempt]  # in the order in which they were tried
    best: Attempt
    results: RunResults  # the best's results.json


@new_job()
def auto(
    overrides: Mapping[str, object], workdir: str | Path, time: str | float = "5m", min_speed: float = 0.0
) -> AutoResults:
    """Tries the configs and settings that suit the data, cheapest first, and keeps the best that ends in time.

    Args:
        overrides: The data and any other settings for every config, by dotted key, as in `{"data.train": "a.csv"}`.
        workdir: The folder for the best model. If it holds the same search already, its results are returned.
        time: The budget, in seconds or as in "90s", "5m" and "2h".
        min_speed: How many texts a second the model must predict on this machine, in batches.

    Returns:
        What was tried, and the best model's results.

    Raises:
        UserError: The settings or the data cannot be used, the folder holds other files, or no config ends in time
            and is fast enough.
    """
    check_file_name("The work folder", workdir)
    started, budget, folder = now(), _seconds(time), Workdir(workdir)
    if not 0 <= min_speed < float("inf"):
        raise UserError(f"min_speed is {min_speed}, but must be a number of texts a second.")
    overrides = json.loads(json.dumps(dict(overrides), default=str))
    settings = configs.settings_of(configs.load("default", overrides))
    if settings.start_from or settings.hosts.count > 1 or settings.data.folds:
        raise UserError("auto starts afresh on one host and draws its own folds: drop start_from, hosts and folds.")
    check(settings)
    overrides |= implied(settings)
    request = {"time": budget, "min_speed": min_speed}
    if (folder.path / _RECORD).exists():
        return _earlier_search(folder, request, overrides)
    if {entry.name for entry in folder.path.glob("*")} - {".lock", _SCRATCH}:
        raise UserError(f"{folder.path} holds other files. Give --workdir a new or empty folder.")

    log.info("Work folder: %s", folder.path)
    with folder.held():
        shutil.rmtree(scratch := folder.path.absolute() / _SCRATCH, ignore_errors=True)
        try:
            deadline = started + budget * (1 - _SPARE_SHARE) - _SPARE_SECONDS
            attempts = _search(overrides, scratch, deadline, min_speed, metric_of(settings))
            best = _best_of(attempts, time, min_speed)
            for entry in set(Path(best["folder"]).iterdir()) - {Path(best["folder"], ".lock")}:
                entry.rename(folder.path / entry.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for attempt in attempts:
            attempt.pop("folder", None)
        write_json(folder.path / _RECORD, {**request, "attempts": attempts, "best": best})
    results = read_record(folder.results_file)
    log.info("%s", "\n".join(survey.describe(results["check"])))
    # Notices about the data are given once in a search, so they are among the first attempt's warnings.
    for warning in dict.fromkeys([*attempts[0].get("warnings", ()), *best["warnings"]]):
        log.warning("%s", warning)
    record = read_json(folder.path / _RECORD)  # with lists for tuples, as a later call would return it
    return {"attempts": record["attempts"], "best": record["best"], "results": results}


def describe(attempt: Attempt, metric: str) -> str:
    """Returns what came of an attempt, in a few words."""
    parts = []
    if "score" in attempt:
        rival = f" against {format_score(attempt['score_to_beat'], metric)}" if "score_to_beat" in attempt else ""
        parts.append(f"{metric} {format_score(attempt['score'], metric)}{rival} on {attempt['judged_on']}")
    parts += [f"{attempt['speed']:,.0f} texts a second"] if "speed" in attempt else []
    outcome = {"best": "the best so far"}.get(attempt["outcome"], attempt["outcome"])
    return ", ".join([*parts, outcome]) + (f": {' '.join(attempt['reason'].split())}" if "reason" in attempt else "")


def _seconds(time: str | float) -> float:
    found = re.fullmatch(r"(\d*\.?\d+) ?([smh]?)", str(time).strip().lower())
    if not found or not 0 < float(found[1]) < 1e6:
        raise UserError(f"time is {time!r}, but must be as in 90s, 5m or 2h.")
    return float(found[1]) * _UNITS[found[2]]


def _earlier_search(folder: Workdir, request: Tree, overrides: Tree) -> AutoResults:
    """Returns the results of the search in a folder. Running its winner again checks the settings and the data."""
    record = read_json(folder.path / _RECORD)
    if changed := [key for key in request if record[key] != request[key]]:
        raise UserError(f"{folder.path} belongs to a search with another {changed[0]}. Give --workdir a new folder.")
    config = configs.load(record["best"]["config"], record["best"]["changes"] | overrides)
    return {"attempts": record["attempts"], "best": record["best"], "results": run(config, folder.path)}


def _search(overrides: Tree, scratch: Path, deadline: float, min_speed: float, metric: str) -> list[Attempt]:
    """Runs the search until it ends or the deadline comes. A thread could not be stopped in the middle of a run."""
    (scratch / "temporary").mkdir(parents=True)
    # With TMPDIR there, the temporary files of a killed run go when the scratch folder does.
    environment = {"TMPDIR": str(scratch / "temporary")}
    child = Child(search, overrides, scratch, deadline, min_speed, environment=environment, imports_main=False)
    attempts: dict[str, Attempt] = {}
    try:
        while child.pipe.poll(max(deadline - now(), 0)):
            attempt = child.pipe.recv()
            attempts[attempt["name"]] = attempt
            if attempt["outcome"] == "started":
                log.info("Trying %s, with %.0f s left.", attempt["name"], deadline - now())
            else:
                log.info("  %s", describe(attempt, metric))
    except EOFError:  # the search has ended, or its process has died
        pass
    finally:
        child.kill()
    for attempt in attempts.values():
        if attempt["outcome"] == "started" and now() < deadline:
            attempt |= {"outcome": "failed", "reason": "Its process died, perhaps for lack of memory."}
        elif attempt["outcome"] == "started":
            attempt["outcome"] = "out of time"
    return list(attempts.values())


def _best_of(attempts: list[Attempt], time: str | float, min_speed: float) -> Attempt:
    """Returns the last attempt that beat all before it, or raises a UserError that says why there is none."""
    if winners := [attempt for attempt in attempts if attempt["outcome"] == "best"]:
        return winners[-1]
    if not attempts or attempts[-1]["outcome"] == "out of time":
        raise UserError(f"No config {'that is fast enough ' * bool(min_speed)}ended in {time}. Give --time more.")
    if speeds := [attempt["speed"] for attempt in attempts if "speed" in attempt]:
        raise UserError(f"No config predicts {min_speed:,.0f} texts a second here. The most is {max(speeds):,.0f}.")
    raise UserError(attempts[0]["reason"])

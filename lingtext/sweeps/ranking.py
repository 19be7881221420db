"""How a sweep ends: its settings in order of their dev scores, and the one model that is scored on test."""

import math
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from lingtext.core.errors import UserError
from lingtext.core.storage import read_json, write_json
from lingtext.evaluation.metrics import PERCENTAGES, Metric, higher_is_better
from lingtext.evaluation.results import RunResults
from lingtext.pages.charts import dot_plot
from lingtext.pages.rendering import write_page
from lingtext.sweeps.space import Setting
from lingtext.sweeps.trials import Trial
from lingtext.sweeps.workers import sparing_tpus
from lingtext.workdir.folder import Workdir
from lingtext.workflow.folds import warnings_only
from lingtext.workflow.relearning import wants_to_relearn
from lingtext.workflow.run import prepare, train_and_evaluate

_MOST_PLOTTED = 40


class Standing(TypedDict):
    """One setting's dev scores, as ranking.json holds them."""

    number: int
    setting: Setting
    scores: dict[str, float | None]  # by seed; None where the metric is undefined
    mean: float | None
    deviation: float | None
    merit: float | None  # the mean, signed so that higher is better
    failures: dict[str, str]  # the reason, by trial name


class SweepRanking(TypedDict):
    """What a finished sweep's ranking.json holds."""

    metric: Metric
    settings: list[Standing]  # best first
    best: str  # the name of the best trial
    results: RunResults  # that trial's results.json, with test scores


def standings(folder: Path, seeds: Sequence[int], metric: Metric) -> list[Standing]:
    """Returns every setting so far, best first. Settings with unfinished seeds come after the complete ones."""
    rows: list[Standing] = []
    for path in sorted(folder.glob("trials/*/setting.json")):
        trials = [Trial(folder, int(path.parent.name), seed) for seed in seeds]
        scores = {str(trial.seed): dev[metric] for trial in trials if (dev := trial.dev_scores())}
        values = [value for value in scores.values() if value is not None]
        mean = statistics.mean(values) if values else None
        rows.append(
            {
                "number": trials[0].number,
                "setting": read_json(path),
                "scores": scores,
                "mean": mean,
                "deviation": statistics.stdev(values) if len(values) > 1 else None,
                "merit": higher_is_better(mean, metric) if values else None,
                "failures": {trial.name: reason for trial in trials if (reason := trial.failure())},
            }
        )
    return sorted(
        rows, key=lambda row: (len(row["scores"]), -math.inf if row["merit"] is None else row["merit"]), reverse=True
    )


def describe(setting: Setting) -> str:
    """Returns a setting as `KEY=VALUE` pairs on one line."""
    shown = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in setting.items()}
    return " ".join(f"{key}={value}" for key, value in shown.items()) or "the config as it is"


def conclude(folder: Path, seeds: Sequence[int], metric: Metric) -> SweepRanking:
    """Ranks the settings, scores the best trial on test, and writes ranking.json and ranking.svg."""
    rows = standings(folder, seeds, metric)
    scored = [row for row in rows if row["mean"] is not None]
    if not scored:
        reasons = [reason for row in rows for reason in row["failures"].values()]
        raise UserError(f"No trial has a dev {metric}." + "".join(f" The first failed: {r}" for r in reasons[:1]))
    seed = max(scored[0]["scores"], key=lambda seed: higher_is_better(scored[0]["scores"][seed], metric))
    best = Trial(folder, scored[0]["number"], int(seed))
    results = sparing_tpus(score_on_test, best, folder / "best")
    ranking = SweepRanking(metric=metric, settings=rows, best=best.name, results=results)
    factor = 100 if metric in PERCENTAGES else 1
    dots = {
        f"{row['number']:03} {describe(row['setting'])}": [factor * v for v in row["scores"].values() if v is not None]
        for row in scored[:_MOST_PLOTTED]
    }
    write_page(folder / "ranking.svg", "ranking.svg", plot=dot_plot(dots), metric=metric)
    write_json(folder / "ranking.json", ranking)
    return ranking


def score_on_test(trial: Trial, target: Path) -> RunResults:
    """Copies a trial to `target` and resumes it there as an ordinary run, which scores it on every split."""
    source, settings = target.with_suffix(".json"), trial.settings()
    if not (target.exists() and source.exists() and read_json(source) == trial.name):
        source.unlink(missing_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        with warnings_only():  # the run describes its data itself
            is_first_of_two = wants_to_relearn(settings, prepare(settings), always=bool(settings.data.folds))
        copy = Workdir(target).tuning.path if is_first_of_two else target
        shutil.copytree(trial.folder, copy, ignore=shutil.ignore_patterns("results.json"))
        write_json(source, trial.name)
    return train_and_evaluate(settings, target)

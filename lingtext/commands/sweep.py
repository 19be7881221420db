"""lingtext sweep: runs or resumes the trials, then prints their ranking and the best model's scores."""

import dataclasses
from pathlib import Path

from lingtext.commands.arguments import settings_from
from lingtext.commands.flags import SweepFlags
from lingtext.commands.terminal import aligned
from lingtext.commands.train import closing_table
from lingtext.config import identity
from lingtext.core.errors import UserError
from lingtext.core.storage import digest
from lingtext.evaluation.metrics import format_score
from lingtext.sweeps.ranking import SweepRanking, describe
from lingtext.sweeps.sweep import sweep


def run(flags: SweepFlags) -> None:
    overrides = dict(flags.overrides)
    for given in flags.over or []:
        key, equals, values = given.partition("=")
        if not equals:
            raise UserError(f"--over is {given!r}, but must be KEY=VALUES, as in train.learning_rate=0.01,0.1.")
        overrides[f"sweep.over.{key}"] = values
    settings = settings_from(dataclasses.replace(flags, overrides=overrides))
    name = digest([identity(settings), settings.sweep.over])[:8]
    workdir = flags.workdir or f"runs/{Path(flags.config or 'default').stem}-sweep-{name}"
    if ranking := sweep(settings, workdir, flags.shard or "1/1"):
        print(_table(ranking, Path(workdir)))
    else:
        print(f"Shard {flags.shard} has ended. The last shard to end ranks the trials.")


def _table(ranking: SweepRanking, workdir: Path) -> str:
    metric = ranking["metric"]
    rows = [["trial", f"dev {metric}", "deviation", "seeds", "setting"]]
    for row in ranking["settings"]:
        mean, deviation = format_score(row["mean"], metric), format_score(row["deviation"], metric)
        rows.append([f"{row['number']:03}", mean, deviation, str(len(row["scores"])), describe(row["setting"])])
    lines = [aligned(rows, "lrrrl")]
    lines += [f"{name} failed: {reason}" for row in ranking["settings"] for name, reason in row["failures"].items()]
    lines += ["", f"The best is {ranking['best']}, copied to {workdir / 'best'}.", ""]
    return "\n".join(
        [*lines, closing_table(ranking["results"], str(workdir / "best")), f"Plot: {workdir / 'ranking.svg'}"]
    )

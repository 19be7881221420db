"""lingtext sweep: runs or resumes the trials, then prints their ranking and the best model's scores."""

from pathlib import Path
from typing import Any

from lingtext.commands.flags import config_from
from lingtext.commands.train import closing_table
from lingtext.config import identity
from lingtext.core.errors import UserError
from lingtext.core.storage import digest
from lingtext.evaluation.metrics import format_score
from lingtext.sweeps.ranking import describe
from lingtext.sweeps.sweep import sweep


def run(
    config: str | None,
    overrides: dict[str, str],
    workdir: str | None,
    over: list[str] | None,
    shard: str | None,
    **flags: str | None,
) -> None:
    for given in over or []:
        key, equals, values = given.partition("=")
        if not equals:
            raise UserError(f"--over is {given!r}, but must be KEY=VALUES, as in train.learning_rate=0.01,0.1.")
        overrides = overrides | {f"sweep.over.{key}": values}
    settings = config_from(config, overrides, **flags)
    name = digest([identity(settings), settings.sweep.over])[:8]
    workdir = workdir or f"runs/{Path(config or 'default').stem}-sweep-{name}"
    ranking = sweep(settings, workdir, shard or "1/1")
    print(_table(ranking, Path(workdir)) if ranking else f"Shard {shard} has ended. The last to end ranks the trials.")


def _table(ranking: dict[str, Any], workdir: Path) -> str:
    metric = ranking["metric"]
    lines = [f"trial  {f'dev {metric}':>16}  deviation  seeds  setting"]
    for row in ranking["settings"]:
        mean, deviation = (format_score(row[key], metric) for key in ("mean", "deviation"))
        lines.append(
            f"{row['number']:03}    {mean:>16}  {deviation:>9}  {len(row['scores']):5}  {describe(row['setting'])}"
        )
    lines += [f"{name} failed: {reason}" for row in ranking["settings"] for name, reason in row["failures"].items()]
    lines += ["", f"The best is {ranking['best']}, copied to {workdir / 'best'}.", ""]
    return "\n".join(
        [*lines, closing_table(ranking["results"], str(workdir / "best")), f"Plot: {workdir / 'ranking.svg'}"]
    )

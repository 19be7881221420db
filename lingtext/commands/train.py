"""lingtext train: trains or resumes, then prints the closing table."""

import shlex
from pathlib import Path

from lingtext.commands.arguments import overrides_from, required, settings_from
from lingtext.commands.flags import TrainFlags
from lingtext.commands.terminal import aligned
from lingtext.config import default_workdir
from lingtext.core.errors import UserError
from lingtext.core.storage import digest
from lingtext.evaluation.caveats import caveats
from lingtext.evaluation.metrics import format_score, metrics_in
from lingtext.evaluation.results import RunResults
from lingtext.workdir.folder import FOLDS, Workdir
from lingtext.workflow.run import train_and_evaluate


def run(flags: TrainFlags) -> None:
    if flags.config == "auto":
        _run_auto(flags)
        return
    if flags.time is not None or flags.min_speed is not None:
        raise UserError("--time and --min_speed go with --config=auto.")
    settings = settings_from(flags)
    workdir = flags.workdir or default_workdir(flags.config or "default", settings)
    results = train_and_evaluate(settings, workdir)
    if settings.hosts.index == 0:
        print(closing_table(results, workdir, settings.data.dev))


def _run_auto(flags: TrainFlags) -> None:
    from lingtext.sweeps.auto import auto, describe  # no other training waits for the imports of its workers

    if flags.classes or flags.overrides.get("data.classes"):
        raise UserError("--classes makes one kind of model, so there is nothing for --config=auto to choose.")
    required(flags.train or flags.overrides.get("data.train"), "train")
    overrides, time, min_speed = overrides_from(flags), "5m" if flags.time is None else flags.time, flags.min_speed or 0
    # Another precision only chooses the threshold again, so it keeps the folder.
    request = [overrides | {"train.precision": 0}, time, min_speed]
    workdir = flags.workdir or f"runs/auto-{digest(request)[:8]}"
    found = auto(overrides, workdir, time, min_speed)
    best, metric = found["best"], found["results"]["metric"]
    rows = [
        [attempt["name"], f"{attempt['seconds']:4.0f} s" if "seconds" in attempt else "", describe(attempt, metric)]
        for attempt in found["attempts"]
    ]
    print(aligned(rows, "lrl"))
    recipe = [f"--config={best['config']}", *(f"--config.{key}={value}" for key, value in best["changes"].items())]
    print(f"\nThe best is {shlex.join(recipe)}\n")
    print(closing_table(found["results"], workdir, overrides.get("data.dev", ""), is_selected=True))


def closing_table(results: RunResults, workdir: str, dev_source: str = "", is_selected: bool = False) -> str:
    """Returns each head's scores on each split, and notes on the run. The last two arguments are those of `caveats`."""
    heads = results["heads"]
    scored = [(head, split, scores) for head in heads for split, scores in heads[head]["splits"].items()]
    metrics = metrics_in(scores for *_, scores in scored)
    rows = [["head, split" if len(heads) > 1 else "split", "examples", *metrics]]
    for head, split, scores in scored:
        name = f"{head}, {split}" if len(heads) > 1 else split
        rows.append([name, str(scores["examples"]), *(format_score(scores.get(metric), metric) for metric in metrics)])
    lines = [*aligned(rows).splitlines(), ""]

    for head, own in heads.items():
        for metric, summary in own.get("cross_validation", {}).items():
            if len(heads) == 1 or metric == results["metric"]:
                mean, deviation = (format_score(summary[key], metric) for key in ("mean", "deviation"))
                figure = metric if len(heads) == 1 else f"the {metric} of {head}"
                lines.append(
                    f"Over {len(summary['folds'])} folds, {figure} is {mean} with a standard deviation of {deviation}."
                )
    if FOLDS in results["splits"] and (path := Workdir(workdir).head(results["head"]).out_of_fold).exists():
        lines.append(f"The split {FOLDS} pools the rows of all the folds. Each row's prediction is in {path}")
    lines += caveats(results, dev_source, is_selected)
    if "threshold" in results:
        lines += _threshold_notes(results)
    if samples := [split for split, data in results["data"].items() if data["sample"]]:
        lines.append(f"From a sample of the corpus ({', '.join(samples)}): scores do not compare with published ones.")
    if len(heads) > 1:
        lines.append(f"eval and predict use the head {results['head']}, unless --head names another.")
    speed = f"Trained at {results['examples_per_second']:,.0f} examples a second on {results['devices']}."
    if "best" in results and "dev" in results["splits"]:
        best = results["best"]
        speed = f"Best epoch by dev {best['metric']}: {best['epoch']} of {len(results['history'])}. {speed}"
    if not scored:
        speed = f"No rows were held out, so there are no scores. Name labelled rows with --test. {speed}"
    files = [path for path in (Path(workdir, "report.html"), Path(workdir, "results.json")) if path.exists()]
    return "\n".join([*lines[0 if scored else 2 :], speed, f"More in {' and '.join(map(str, files))}"])


def _threshold_notes(results: RunResults) -> list[str]:
    """Returns the saved threshold, and its precision and coverage on the rows that chose it and on each other split."""
    chosen = results["threshold"]
    origin = "dev" if chosen["chosen_on"] == "dev" else f"{chosen['examples']:,} cross-validated rows"
    others = {name: scores["at_threshold"] for name, scores in results["splits"].items() if name != chosen["chosen_on"]}
    return [
        f"For a precision of {chosen['wanted']:g}, a label needs a probability of {chosen['threshold']:.4f}, "
        f"chosen on {origin}.",
        *(
            f"  On {name}, precision is {format_score(scores['precision'])} and coverage "
            f"{format_score(scores['coverage'])}."
            for name, scores in {origin: chosen, **others}.items()
        ),
    ]

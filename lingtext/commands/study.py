"""lingtext study: which features tell the classes apart, and what each block adds to the others."""

import dataclasses
from pathlib import Path

from lingtext.commands.arguments import required, settings_from
from lingtext.commands.flags import StudyFlags
from lingtext.commands.terminal import aligned, printable, show
from lingtext.evaluation.metrics import format_score
from lingtext.studies.studying import study


def run(flags: StudyFlags) -> None:
    if not flags.config:
        required(flags.train, "train")
    folder = Path(required(flags.workdir, "workdir"))
    results = study(settings_from(dataclasses.replace(flags, config=flags.config or "style")), folder)
    metric = results["metric"]
    rows = [["blocks", metric, "95% interval", "change"]]
    for row in results["ablation"]:
        ends = (
            "" if row["low"] is None else f"{format_score(row['low'], metric)} to {format_score(row['high'], metric)}"
        )
        rows.append([row["blocks"], format_score(row["score"], metric), ends, format_score(row["difference"], metric)])
    sentences = map(printable, [*results["findings"], *(f"Warning: {line}" for line in results["warnings"])])
    show("\n".join([aligned(rows), "", *sentences, f"More in {folder / 'study.html'}"]))

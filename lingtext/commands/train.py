"""lingtext train: trains or resumes, then prints the closing table."""

from pathlib import Path
from typing import Any

from lingtext.commands.flags import config_from
from lingtext.config import identity
from lingtext.storage import digest
from lingtext.training.metrics import METRICS
from lingtext.training.run import train_and_evaluate


def run(config: str | None, overrides: dict[str, str], workdir: str | None, **data: str | None) -> None:
    settings = config_from(config, overrides, **data)
    workdir = workdir or f"runs/{Path(str(config)).stem}-{digest(identity(settings))[:8]}"
    print(closing_table(train_and_evaluate(settings, workdir), workdir))


def closing_table(results: dict[str, Any], workdir: str) -> str:
    splits, best = results["splits"], results["best"]
    metrics = [metric for metric in METRICS if any(scores[metric] is not None for scores in splits.values())]
    rows = [["split", "examples", *metrics]]
    for name, scores in splits.items():
        cells = ["-" if scores[metric] is None else f"{100 * scores[metric]:.2f}" for metric in metrics]
        rows.append([name, str(scores["examples"]), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join(
        [
            *lines,
            "",
            f"Best epoch by dev {best['metric']}: {best['epoch']} of {len(results['history'])}. "
            f"Trained at {results['examples_per_second']:,.0f} examples a second on {results['devices']}.",
            f"Per-class scores and confusion matrices: {Path(workdir) / 'results.json'}",
        ]
    )

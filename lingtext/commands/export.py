"""lingtext export: saves one head as a self-contained model, and prints its size and any loss of accuracy."""

import dataclasses
import logging
from pathlib import Path

from lingtext.commands.arguments import input_for, model_from, required
from lingtext.commands.eval import rows_of_split
from lingtext.commands.flags import ExportFlags
from lingtext.core.errors import UserError
from lingtext.evaluation.metrics import format_score, metric_of

log = logging.getLogger(__name__)


def run(flags: ExportFlags) -> None:
    model, target = model_from(flags), Path(required(flags.output, "output"))
    if model.workdir.path.resolve().is_relative_to(target.resolve()):
        raise UserError("--output would overwrite --workdir.")
    rows = []
    if flags.input:
        rows = list(input_for(model, flags, labelled=True).examples())
    elif flags.prune or flags.quantize:
        try:
            rows = list(rows_of_split(model, None))
        except (UserError, OSError) as error:
            log.warning("The cost in accuracy cannot be measured without labelled rows as --input. %s", error)
    model.save(target, flags.prune or 0.0, bool(flags.quantize))
    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    print(f"{target}: {size / 1e6:.2f} MB")
    if rows:
        exported = model_from(dataclasses.replace(flags, workdir=str(target), step=None))
        before, after = model.evaluate(rows), exported.evaluate(rows)
        for metric in dict.fromkeys(["accuracy" if model.labels else "pearson", metric_of(model.settings)]):
            was, now = (format_score(scores[metric], metric) for scores in (before, after))
            print(f"{metric} on {len(rows):,} rows: {was} before, {now} as exported")

"""lingtext export: the model alone, in one folder."""

import logging
from pathlib import Path
from typing import Any

from lingtext.commands.eval import own_split
from lingtext.commands.flags import input_for, model_from, required
from lingtext.core.errors import UserError
from lingtext.evaluation.metrics import format_score, metric_of

log = logging.getLogger(__name__)


def run(output: str | None, prune: float | None, quantize: bool | None, **flags: Any) -> None:
    model, target = model_from(flags), Path(required(output, "output"))
    if model.workdir.path.resolve().is_relative_to(target.resolve()):
        raise UserError("--output would overwrite --workdir.")
    rows = []
    if flags["input"]:
        rows = list(input_for(model, flags, labelled=True).examples())
    elif prune or quantize:
        try:
            rows = list(own_split(model, None))
        except (UserError, OSError) as error:
            log.warning("The cost in accuracy cannot be measured without labelled rows as --input. %s", error)
    model.save(target, prune or 0.0, bool(quantize))
    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    print(f"{target}: {size / 1e6:.2f} MB")
    if rows:
        before, after = model.evaluate(rows), model_from(flags | {"workdir": target, "step": None}).evaluate(rows)
        for metric in dict.fromkeys(["accuracy" if model.labels else "pearson", metric_of(model.settings)]):
            was, now = (format_score(scores[metric], metric) for scores in (before, after))
            print(f"{metric} on {len(rows):,} rows: {was} before, {now} as exported")

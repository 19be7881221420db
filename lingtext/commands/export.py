"""lingtext export: saves one head as a self-contained model, and prints its size and any loss of accuracy."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lingtext.commands.arguments import input_for, model_from, required
from lingtext.commands.eval import rows_of_split
from lingtext.commands.flags import ExportFlags
from lingtext.core.errors import UserError
from lingtext.core.model_files import read_description
from lingtext.core.names import some_of
from lingtext.core.settings import Task
from lingtext.evaluation.metrics import Metric, format_score, metric_of
from lingtext.evaluation.scored import ScoredSplit
from lingtext.files.rows import Row
from lingtext.inference.classifier import Classifier
from lingtext.inference.other_runtimes import beyond_javascript

log = logging.getLogger(__name__)

_MOST_LEARNT_ROWS = 5000


def run(flags: ExportFlags) -> None:
    model, target = model_from(flags), Path(required(flags.output, "output"))
    if model.workdir.path.resolve().is_relative_to(target.resolve()):
        raise UserError("--output would overwrite --workdir.")
    split, rows = "", list[Row]()
    if flags.input:
        rows = list(input_for(model, flags, labelled=True).examples())
    elif flags.prune or flags.quantize:
        split, rows = _rows_to_measure_on(model)
    model.save(target, flags.prune or 0.0, bool(flags.quantize), flags.format or "lingtext")
    size = sum(path.stat().st_size for path in (target, *target.rglob("*")) if path.is_file())
    print(f"{target}: {size / 1e6:.2f} MB")
    if target.is_dir():
        parts = some_of(beyond_javascript(read_description(target)))
        print(f"The JavaScript runtime cannot run {parts}." if parts else "The JavaScript runtime can run it.")
    if rows:
        exported = model_from(dataclasses.replace(flags, workdir=str(target), step=None))
        before, after = model.scored(rows), exported.scored(rows)
        # A model was selected on its dev set and did not learn it, so that can show what an export loses.
        is_new = np.ones(len(rows), bool) if split == "dev" or not before.kinship else ~before.kinship.is_copy
        print(*_costs(before, after, np.flatnonzero(is_new), metric_of(model.settings)), sep="\n")


def _rows_to_measure_on(model: Classifier) -> tuple[str, list[Row]]:
    """Returns the name and the rows of a held-out split or, if the model has learnt from them all, of part of train."""
    try:
        try:
            name, rows = rows_of_split(model, None)
            return name, list(rows)
        except UserError:
            return "train", list(itertools.islice(rows_of_split(model, "train")[1], _MOST_LEARNT_ROWS))
    except (UserError, OSError) as error:
        log.warning("The cost in accuracy cannot be measured without labelled rows as --input. %s", error)
        return "", []


def _costs(before: ScoredSplit, after: ScoredSplit, new_rows: np.ndarray, metric: Metric) -> Iterator[str]:
    """Yields the lines that compare a model with its export. Only `new_rows`, which it has not learnt, are scored."""
    is_regression, rows = before.task == Task.REGRESSION, len(before.gold)
    if not len(new_rows):
        if is_regression:
            change = f"moves a value by {np.abs(before.answers - after.answers).mean():.4g} on average"
        else:
            change = f"changes {(before.answers != after.answers).reshape(rows, -1).any(axis=1).sum():,} answers"
        yield f"On {rows:,} rows that the model has learnt, the export {change}."
        yield "To measure the cost in accuracy, give held-out rows as --input."
        return
    scores = before.scores(new_rows), after.scores(new_rows)
    for name in dict.fromkeys(["pearson" if is_regression else "accuracy", metric]):
        was, now = (format_score(each[name], name) for each in scores)
        yield f"{name} on {len(new_rows):,} rows: {was} before, {now} as exported"
    if len(new_rows) < rows:
        yield f"{rows - len(new_rows):,} more rows were left out, since the model was trained or selected on them."

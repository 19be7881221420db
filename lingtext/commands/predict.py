"""lingtext predict: an output row for each input row, in order."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lingtext.classifier import Classifier
from lingtext.commands.flags import input_for, listed, model_from, output_for
from lingtext.data.files import positions
from lingtext.data.files.writers import write_delimited, write_xlsx
from lingtext.data.sources import Source, in_shards
from lingtext.errors import UserError
from lingtext.progress import progress
from lingtext.storage import replacing

_ROWS_AT_A_TIME = 10_000

# The names of the input's columns that are kept, a row's cells in them, and its prediction.
_Predicted = tuple[Sequence[str], Sequence[str], dict[str, Any]]


def run(
    workdir: str | None,
    head: str | None,
    step: int | None,
    plugins: str | None,
    input: str | None,
    output: str | None,
    keep: str | None,
    top_k: int | None,
    threshold: float | None,
    **reading: str | None,
) -> None:
    if (top_k is not None and top_k < 1) or not 0 <= (threshold or 0) <= 1:
        raise UserError("--top_k must be at least 1, and --threshold from 0 to 1.")
    model = model_from(workdir, head, step, plugins)
    if not model.labels and (top_k or threshold is not None):
        raise UserError("--top_k and --threshold are for labels, and this model gives values.")
    source = input_for(model, input, False, **reading)
    target = output_for(source, output, (".jsonl", ".csv", ".tsv", ".xlsx"))
    suffix = target.suffix.lower() if target else ".jsonl"
    rows = _predicted(model, source, listed(keep) if keep or suffix == ".jsonl" else None, top_k, threshold)
    lines = (
        json.dumps(dict(zip(_apart(names, own), cells, strict=True)) | own) + "\n" for names, cells, own in rows if own
    )
    if target is None:
        sys.stdout.writelines(lines)
        return
    with replacing(target) as draft:
        if suffix == ".jsonl":
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(lines)
        elif suffix == ".xlsx":
            write_xlsx(draft, _as_table(rows, model, top_k))
        else:
            write_delimited(draft, _as_table(rows, model, top_k), "," if suffix == ".csv" else "\t")


def _predicted(
    model: Classifier, source: Source, keep: list[str] | None, top_k: int | None, threshold: float | None
) -> Iterator[_Predicted]:
    """First the names alone, for a header. `keep` None is all the first file's columns."""
    names = keep
    for number, (header, rows) in enumerate(source.tables()):
        names = list(header) if names is None else names
        if keep is None and sorted(names) != sorted(header):
            raise UserError(f"The files of {source.name} have different columns. Name those to copy with --keep.")
        found = range(len(names)) if names == list(header) else positions(source.name, header, names)
        if number == 0:
            yield names, [], {}
        for shard in in_shards(progress("Predicting", rows, unit="text"), _ROWS_AT_A_TIME):
            outputs = model.outputs(row for _, row in shard)
            for (cells, _), each in zip(shard, model.probabilities(outputs) if model.labels else outputs, strict=True):
                yield names, [cells[i] for i in found], _prediction(model, each, top_k, threshold)


def _prediction(model: Classifier, row: np.ndarray, top_k: int | None, threshold: float | None) -> dict[str, Any]:
    if not model.labels:
        return {"value": float(row[0])}
    ranked, values = np.argsort(-row, kind="stable")[:top_k].tolist(), row.tolist()
    probabilities = {model.labels[i]: values[i] for i in (ranked if top_k else range(len(values)))}
    if model.config.task == "multilabel":
        chosen = [i for i in ranked if (values[i] > 0.5 if threshold is None else values[i] >= threshold)]
        return {"labels": [model.labels[i] for i in chosen], "probabilities": probabilities}
    label = model.labels[ranked[0]] if values[ranked[0]] >= (threshold or 0) else None
    return {"label": label, "probabilities": probabilities}


def _apart(names: Sequence[str], taken: Any) -> list[str]:
    """An input's column `label` must not be lost under the prediction's."""
    return [f"input_{name}" if name in taken else name for name in names]


def _as_table(rows: Iterator[_Predicted], model: Classifier, top_k: int | None) -> Iterator[Sequence[Any]]:
    """The input's columns, the prediction, and with `top_k` each of the likeliest labels and its probability."""
    names = next(rows)[0]
    own = {"classification": ["predicted_label", "probability"], "multilabel": ["predicted_labels"]}
    titles = own.get(model.config.task, ["predicted_value"])
    titles += [
        f"{part}_{i + 1}" for i in range(min(top_k or 0, len(model.labels))) for part in ("label", "probability")
    ]
    yield [*_apart(names, titles), *titles]
    for _, cells, line in rows:
        if "label" in line:
            first = [line["label"], round(max(line["probabilities"].values()), 6)]
        else:
            first = [
                line["value"] if "value" in line else (model.config.data.label_separator or "; ").join(line["labels"])
            ]
        likeliest = line["probabilities"].items() if top_k else ()
        yield [*cells, *first, *(cell for label, value in likeliest for cell in (label, round(value, 6)))]

"""lingtext predict: an output row for each input row, in order."""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingtext.classifier import Classifier
from lingtext.commands.flags import input_for, listed, model_from, output_for
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.settings import Task
from lingtext.core.storage import replacing
from lingtext.data.sources import Source
from lingtext.files import positions
from lingtext.files.writers import write_delimited, write_xlsx


class _Block(NamedTuple):
    names: Sequence[str]  # of the input's columns that are kept
    cells: list[list[str]]  # for each of them
    values: np.ndarray  # [rows, labels] of probabilities, or [rows, 1] of values


def run(output: str | None, keep: str | None, top_k: int | None, threshold: float | None, **flags: Any) -> None:
    if (top_k is not None and top_k < 1) or not 0 <= (threshold or 0) <= 1:
        raise UserError("--top_k must be at least 1, and --threshold from 0 to 1.")
    model = model_from(flags)
    if not model.labels and (top_k or threshold is not None):
        raise UserError("--top_k and --threshold are for labels, and this model gives values.")
    source = input_for(model, flags, labelled=False)
    target = output_for(source, output, (".jsonl", ".csv", ".tsv", ".xlsx"))
    suffix = target.suffix.lower() if target else ".jsonl"
    blocks = _predicted(model, source, listed(keep) if keep or suffix == ".jsonl" else None)
    lines = ("".join(_as_json(block, model, top_k, threshold)) for block in blocks)
    if target is None:
        sys.stdout.writelines(lines)
        return
    with replacing(target) as draft:
        if suffix == ".jsonl":
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(lines)
        elif suffix == ".xlsx":
            write_xlsx(draft, _as_table(blocks, model, top_k, threshold))
        else:
            write_delimited(draft, _as_table(blocks, model, top_k, threshold), "," if suffix == ".csv" else "\t")


def _predicted(model: Classifier, source: Source, keep: list[str] | None) -> Iterator[_Block]:
    """`keep` None is all the first file's columns. There is at least one block, though perhaps without rows."""
    blocks = source.blocks()
    first = next(blocks)
    names = list(first[0]) if keep is None else keep

    def predict(block: Any) -> _Block:
        header, cells, table = block
        if keep is None and sorted(names) != sorted(header):
            raise UserError(f"The files of {source.name} have different columns. Name those to copy with --keep.")
        found = range(len(names)) if names == list(header) else positions(source.name, header, names)
        columns = [column.combine_chunks() for column in table.columns]
        outputs = model.shard_outputs(columns).astype(np.float64) if len(table) else model.outputs([])
        return _Block(
            names, [cells[i].to_pylist() for i in found], model.probabilities(outputs) if model.labels else outputs
        )

    with progress("Predicting", unit="text") as bar:
        for block in in_parallel(predict, itertools.chain([first], blocks)):
            yield block
            bar.update(len(block.values))


def _predictions(
    block: _Block, model: Classifier, top_k: int | None, threshold: float | None
) -> Iterator[tuple[Sequence[str], dict[str, Any]]]:
    """Each row's kept cells, and its own part of a JSON line."""
    labels, several = model.labels, model.settings.task == Task.MULTILABEL
    order = np.argsort(-block.values, kind="stable")[:, :top_k].tolist()
    for values, ranked, *cells in zip(block.values.tolist(), order, *block.cells, strict=True):
        if not labels:
            yield cells, {"value": values[0]}
            continue
        probabilities = {labels[i]: values[i] for i in (ranked if top_k else range(len(values)))}
        if several:
            chosen = [i for i in ranked if (values[i] > 0.5 if threshold is None else values[i] >= threshold)]
            yield cells, {"labels": [labels[i] for i in chosen], "probabilities": probabilities}
        else:
            label = labels[ranked[0]] if values[ranked[0]] >= (threshold or 0) else None
            yield cells, {"label": label, "probabilities": probabilities}


def _as_json(block: _Block, model: Classifier, top_k: int | None, threshold: float | None) -> Iterator[str]:
    if block.names or top_k or threshold or model.settings.task != Task.CLASSIFICATION:
        for cells, own in _predictions(block, model, top_k, threshold):
            yield json.dumps(dict(zip(_apart(block.names, own), cells, strict=True)) | own) + "\n"
        return
    # The same lines from a template, since `json.dumps` would take most of a fast model's time.
    quoted = list(map(json.dumps, model.labels))
    pairs = ", ".join(f"{label.replace('%', '%%')}: %r" for label in quoted)
    template, given = f'{{"label": %s, "probabilities": {{{pairs}}}}}\n', block.values.argmax(axis=1).tolist()
    yield from map(template.__mod__, zip(map(quoted.__getitem__, given), *block.values.T.tolist(), strict=True))


def _apart(names: Sequence[str], taken: Any) -> list[str]:
    """An input's column `label` must not be lost under the prediction's."""
    return [f"input_{name}" if name in taken else name for name in names]


def _as_table(
    blocks: Iterator[_Block], model: Classifier, top_k: int | None, threshold: float | None
) -> Iterator[Sequence[Any]]:
    """The input's columns, the prediction, and with `top_k` each of the likeliest labels and its probability."""
    names = next(blocks).names
    own = {"classification": ["predicted_label", "probability"], "multilabel": ["predicted_labels"]}
    titles = own.get(model.settings.task, ["predicted_value"])
    titles += [
        f"{part}_{i + 1}" for i in range(min(top_k or 0, len(model.labels))) for part in ("label", "probability")
    ]
    yield [*_apart(names, titles), *titles]
    for cells, line in (row for block in blocks for row in _predictions(block, model, top_k, threshold)):
        if "label" in line:
            first = [line["label"], round(max(line["probabilities"].values()), 6)]
        else:
            first = [
                line["value"] if "value" in line else (model.settings.data.label_separator or "; ").join(line["labels"])
            ]
        likeliest = line["probabilities"].items() if top_k else ()
        yield [*cells, *first, *(cell for label, value in likeliest for cell in (label, round(value, 6)))]

"""lingtext predict: an output row for each input row, in order."""

import itertools
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from lingtext.classifier import Classifier
from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import PredictFlags, listed
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.settings import Task
from lingtext.core.storage import replacing
from lingtext.data.sources import Source
from lingtext.files import positions
from lingtext.files.writers import write_delimited, write_xlsx


class _Block(NamedTuple):
    """The model's outputs for some consecutive input rows."""

    names: Sequence[str]  # of the input's columns that are kept
    cells: list[list[str]]  # the cells of each kept column
    values: np.ndarray  # [rows, labels] of probabilities, or [rows, 1] of values


class _Prediction(TypedDict, total=False):
    """The prediction in one JSON line. Its keys depend on the task."""

    label: str | None  # None below the threshold
    labels: list[str]
    probabilities: dict[str, float]
    value: float


def run(flags: PredictFlags) -> None:
    top_k, threshold = flags.top_k, flags.threshold
    if (top_k is not None and top_k < 1) or not 0 <= (threshold or 0) <= 1:
        raise UserError("--top_k must be at least 1, and --threshold from 0 to 1.")
    model = model_from(flags)
    if not model.labels and (top_k or threshold is not None):
        raise UserError("--top_k and --threshold are for labels, and this model gives values.")
    source = input_for(model, flags, labelled=False)
    target = output_for(source, flags.output, (".jsonl", ".csv", ".tsv", ".xlsx"))
    suffix = target.suffix.lower() if target else ".jsonl"
    blocks = _predicted(model, source, listed(flags.keep) if flags.keep or suffix == ".jsonl" else None)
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
    """Yields the predictions in input order, starting with a block that has no rows.

    `keep` names the input columns to copy. None means all the columns of the first file.
    """
    blocks = source.blocks()
    first = next(blocks)
    names = list(first[0]) if keep is None else keep

    def predict(block: tuple[Sequence[str], Sequence[pa.Array], pa.Table]) -> _Block:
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
) -> Iterator[tuple[Sequence[str], _Prediction]]:
    """Yields each row's kept cells and its prediction."""
    labels, is_multilabel = model.labels, model.settings.task == Task.MULTILABEL
    order = np.argsort(-block.values, kind="stable")[:, :top_k].tolist()
    for values, ranked, *cells in zip(block.values.tolist(), order, *block.cells, strict=True):
        if not labels:
            yield cells, {"value": values[0]}
            continue
        probabilities = {labels[i]: values[i] for i in (ranked if top_k else range(len(values)))}
        if is_multilabel:
            chosen = [i for i in ranked if (values[i] > 0.5 if threshold is None else values[i] >= threshold)]
            yield cells, {"labels": [labels[i] for i in chosen], "probabilities": probabilities}
        else:
            label = labels[ranked[0]] if values[ranked[0]] >= (threshold or 0) else None
            yield cells, {"label": label, "probabilities": probabilities}


def _as_json(block: _Block, model: Classifier, top_k: int | None, threshold: float | None) -> Iterator[str]:
    if block.names or top_k or threshold or model.settings.task != Task.CLASSIFICATION:
        for cells, prediction in _predictions(block, model, top_k, threshold):
            yield (
                json.dumps(dict(zip(_renamed_on_clash(block.names, prediction), cells, strict=True), **prediction))
                + "\n"
            )
        return
    # The same lines from a template, since `json.dumps` would take most of a fast model's time.
    quoted = list(map(json.dumps, model.labels))
    pairs = ", ".join(f"{label.replace('%', '%%')}: %r" for label in quoted)
    template, given = f'{{"label": %s, "probabilities": {{{pairs}}}}}\n', block.values.argmax(axis=1).tolist()
    yield from map(template.__mod__, zip(map(quoted.__getitem__, given), *block.values.T.tolist(), strict=True))


def _renamed_on_clash(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """Prefixes `input_` to the input columns whose names the prediction also uses, such as `label`."""
    return [f"input_{name}" if name in taken else name for name in names]


def _as_table(
    blocks: Iterator[_Block], model: Classifier, top_k: int | None, threshold: float | None
) -> Iterator[Sequence[str | float | None]]:
    """Yields a header, then for each row its kept cells, its prediction and any `top_k` labels and probabilities."""
    names = next(blocks).names
    titles = {
        Task.CLASSIFICATION: ["predicted_label", "probability"],
        Task.MULTILABEL: ["predicted_labels"],
        Task.REGRESSION: ["predicted_value"],
    }[model.settings.task]
    titles += [
        f"{part}_{i + 1}" for i in range(min(top_k or 0, len(model.labels))) for part in ("label", "probability")
    ]
    yield [*_renamed_on_clash(names, titles), *titles]
    for cells, prediction in (row for block in blocks for row in _predictions(block, model, top_k, threshold)):
        row: list[str | float | None] = list(cells)
        if "label" in prediction:
            row += [prediction["label"], round(max(prediction["probabilities"].values()), 6)]
        elif "labels" in prediction:
            row.append((model.settings.data.label_separator or "; ").join(prediction["labels"]))
        else:
            row.append(prediction["value"])
        if top_k:
            for label, probability in prediction["probabilities"].items():
                row += [label, round(probability, 6)]
        yield row

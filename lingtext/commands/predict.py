"""lingtext predict: an output row for each input row, in order."""

import itertools
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lingtext.classifier import Classifier
from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import PredictFlags, listed
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.storage import replacing
from lingtext.data.sources import Source
from lingtext.files import positions
from lingtext.files.writers import write_delimited, write_xlsx
from lingtext.inference.readout import Readout


class _Block(NamedTuple):
    """The model's outputs for some consecutive input rows."""

    names: Sequence[str]  # of the input's columns that are kept
    cells: list[list[str]]  # the cells of each kept column
    values: np.ndarray  # [rows, labels] of probabilities, or [rows, 1] of values


def run(flags: PredictFlags) -> None:
    model = model_from(flags)
    readout = model.readout(flags.top_k, flags.threshold)
    separator = model.settings.data.label_separator or "; "
    source = input_for(model, flags, labelled=False)
    target = output_for(source, flags.output, (".jsonl", ".csv", ".tsv", ".xlsx"))
    suffix = target.suffix.lower() if target else ".jsonl"
    blocks = _predicted(model, source, listed(flags.keep) if flags.keep or suffix == ".jsonl" else None)
    lines = ("".join(_as_json(block, readout)) for block in blocks)
    if target is None:
        sys.stdout.writelines(lines)
        return
    with replacing(target) as draft:
        if suffix == ".jsonl":
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(lines)
        elif suffix == ".xlsx":
            write_xlsx(draft, _as_table(blocks, readout, separator))
        else:
            write_delimited(draft, _as_table(blocks, readout, separator), "," if suffix == ".csv" else "\t")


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
        columns = [column.combine_chunks().fill_null("") for column in table.columns]
        outputs = model.shard_outputs(columns).astype(np.float64) if len(table) else model.outputs([])
        return _Block(
            names, [cells[i].to_pylist() for i in found], model.probabilities(outputs) if model.labels else outputs
        )

    with progress("Predicting", unit="text") as bar:
        for block in in_parallel(predict, itertools.chain([first], blocks)):
            yield block
            bar.update(len(block.values))


def _as_json(block: _Block, readout: Readout) -> Iterator[str]:
    if not block.names:
        yield from map("{}\n".format, readout.json_lines(block.values))
        return
    for prediction, *cells in zip(readout.lines(block.values), *block.cells, strict=True):
        kept = zip(_renamed_on_clash(block.names, prediction), cells, strict=True)
        yield json.dumps(dict(kept, **prediction)) + "\n"


def _renamed_on_clash(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """Prefixes `input_` to the input columns whose names the prediction also uses, such as `label`."""
    return [f"input_{name}" if name in taken else name for name in names]


def _as_table(blocks: Iterator[_Block], readout: Readout, separator: str) -> Iterator[Sequence[str | float | None]]:
    """Yields a header, then for each row its kept cells, its prediction and any `top_k` labels and probabilities."""
    first = next(blocks)
    titles = readout.table(first.values).column_names
    yield [*_renamed_on_clash(first.names, titles), *titles]
    for block in blocks:
        for row in zip(*block.cells, *readout.table(block.values).to_pydict().values(), strict=True):
            yield [separator.join(cell) if isinstance(cell, list) else cell for cell in row]

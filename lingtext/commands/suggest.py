"""lingtext suggest: the unlabelled rows that are most worth labelling next."""

import logging

import pyarrow as pa

from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import SuggestFlags
from lingtext.files.table import has_columns
from lingtext.labelling import sheets
from lingtext.labelling.suggesting import suggest

log = logging.getLogger(__name__)


def run(flags: SuggestFlags) -> None:
    model, count = model_from(flags), 100 if flags.count is None else flags.count
    source = input_for(model, flags, labelled=False)
    target = output_for(source, flags.output, sheets.SUFFIXES, "suggest")
    own, table = sheets.read_whole(source)
    texts, _, *cells = (column.to_pylist() for column in table.columns)
    picked = suggest(model, texts, count, dict(zip(model.data_columns, cells, strict=True)))
    if len(picked) < count:
        log.warning("Only %d rows are left to pick. The rest are blank, repeats, or known to the model.", len(picked))
    if target and sheets.is_sheet(target):
        label = model.settings.data.label
        added: dict[str, list[int | None]] = {"row": [i + 1 for i in picked]}
        if not has_columns(own.column_names, [label]):
            added[label] = [None] * len(picked)
        sheets.write_sheet(target, "suggest", own.take(pa.array(picked, pa.int64())), added)
    else:
        sheets.write_lines(target, "suggest", ({"row": i + 1, "text": texts[i]} for i in picked))

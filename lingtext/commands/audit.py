"""lingtext audit: the rows of a training file whose labels are probably wrong."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from lingtext.commands.arguments import output_for, settings_from
from lingtext.commands.flags import AuditFlags
from lingtext.core.stores import AnyPath
from lingtext.data.layout import spelt_out
from lingtext.data.sources import Source
from lingtext.files.writers import Cell, check_fits
from lingtext.labelling import sheets
from lingtext.labelling.auditing import AuditedRow, audit

log = logging.getLogger(__name__)

_COLUMNS = ("suggested_label", "doubt", "words_behind", "conflicts_with")


def run(flags: AuditFlags) -> None:
    settings = spelt_out(settings_from(flags))
    source = Source.under(settings, settings.data.train)
    target = output_for(source, flags.output, sheets.SUFFIXES, "audit")
    if target and sheets.is_sheet(target):
        check_fits(target, own := sheets.read_whole(source)[0])
        _write_sheet(target, own, found := audit(settings, every_row=True), settings.data.label_separator or "; ")
    else:
        sheets.write_lines(target, "audit", found := audit(settings))
    doubts = [row["doubt"] for row in found if row["suggested"] != row["label"]]
    log.info(
        f"{len(doubts):,} labels are doubtful, of which about {sum(doubts):,.0f} are wrong. "
        f"{sum(bool(row['conflicts_with']) for row in found):,} rows have a copy with another label."
    )


def _write_sheet(target: AnyPath, own: pa.Table, found: Sequence[AuditedRow], separator: str) -> None:
    """Writes every row of the file, in its own order. A row without a label gets blank cells."""
    if set(_COLUMNS) <= set(own.column_names):  # the file is an earlier audit's sheet
        own = own.drop_columns(list(_COLUMNS))
    cells: list[Sequence[Cell]] = [[None] * len(_COLUMNS)] * len(own)
    for row in found:
        suggested = row["suggested"] if isinstance(row["suggested"], str) else separator.join(row["suggested"])
        cells[row["row"] - 1] = [
            None if row["suggested"] == row["label"] else suggested or "(none)",
            round(row["doubt"], 4),
            " ".join(row["words"]) or None,
            "; ".join(map(str, row["conflicts_with"])) or None,
        ]
    sheets.write_sheet(target, "audit", own, dict(zip(_COLUMNS, zip(*cells, strict=True), strict=True)))

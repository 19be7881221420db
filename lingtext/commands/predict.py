"""lingtext predict: an output row for each input row, in order. `serving.bulk` does the jobs that write many files."""

import dataclasses
import functools
import itertools
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from lingtext.commands.arguments import input_for, model_from, output_for
from lingtext.commands.flags import PredictFlags, listed
from lingtext.commands.streaming import bursts
from lingtext.core.errors import UserError, writing
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import advance, progress
from lingtext.core.storage import format_suffix, replacing
from lingtext.data.sources import Source
from lingtext.files import expand, positions, read_table
from lingtext.files.decoding import is_pipe
from lingtext.files.folders import FILE
from lingtext.files.parallel_files import is_parallel
from lingtext.files.writers import packer_for, write_pieces, write_table
from lingtext.serving.bulk import score_files
from lingtext.serving.bulk_output import extended_table, prediction_lines
from lingtext.serving.bulk_reader import FORMATS, JSON_LINES, Parse, Reader, RowBlock, kept_columns
from lingtext.serving.bulk_scorer import RowScorer, ScoredRows, Tally

log = logging.getLogger(__name__)

_SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
_PACKED_SUFFIXES = (".jsonl", ".csv", ".tsv")
_FAULTS_SHOWN = 20


def run(flags: PredictFlags) -> None:
    model = model_from(flags)
    source = input_for(model, flags, labelled=False)
    scorer = RowScorer(model, model.readout(flags.top_k, flags.threshold), source.longest, flags.keep_label or ())
    keep = listed(flags.keep) or ([FILE] if source.is_documents else None)
    reader = Reader([*source.text, *source.columns], len(source.text), source.dialect, keep)

    output = flags.output or "-"
    is_folder = output != "-" and (os.path.isdir(output) or output.endswith(("/", os.sep)) or not Path(output).suffix)
    target = None if is_folder else output_for(source, output, _SUFFIXES, _PACKED_SUFFIXES)
    is_parquet = target is not None and format_suffix(target) == ".parquet"
    if is_folder or (is_parquet and (flags.ray or _suits_a_job(source, reader))):
        tally = score_files(source.name, output, reader, scorer, bool(flags.escape_formulas), flags.ray)
        log.info("Rows in %s: %s.", output, f"{tally.written:,}")
    elif flags.ray:
        raise UserError("With --ray, --output must be a folder or a .parquet file.")
    else:
        tally = _write_one(source, target, reader, scorer, flags.escape_formulas is not False)
    _report(tally, " or ".join(scorer.keep_labels) or None)


def _files_of(source: Source) -> list[Path]:
    """Returns the files that `--input` names, or none for a corpus, parallel files, documents or a pipe."""
    paths = expand(source.name) if source.files() and not is_parallel(source.name) else []
    return paths if all(path.is_file() for path in paths) else []


def _suits_a_job(source: Source, reader: Reader) -> bool:
    suffixes = {path: format_suffix(path) for path in _files_of(source)}
    return bool(suffixes) and all(s in FORMATS and (s != ".json" or reader.suits(p)) for p, s in suffixes.items())


def _write_one(source: Source, target: Path | None, reader: Reader, scorer: RowScorer, escape_formulas: bool) -> Tally:
    """Writes one file, or standard output. A bad row stops it, since the rows after it would be out of step."""
    tally, is_json = Tally(), target is None or format_suffix(target) == ".jsonl"
    if is_json and reader.keep is None and not scorer.keep_labels:
        reader = dataclasses.replace(reader, keep=())

    def score(item: tuple[str, Parse]) -> ScoredRows:
        scored = scorer(item[0], item[1]())
        if scored.tally.faults:
            raise UserError(scored.tally.faults[0])
        return scored

    def blocks() -> Iterator[ScoredRows]:
        nonlocal tally
        total = source.estimated_rows()
        hidden = {"disable": True} if target is None and sys.stdout.isatty() else {}  # a bar would break up the lines
        with progress("Predicting", total=total, unit="text", unit_scale=True, **hidden) as bar:
            for run in _runs_of_blocks(source, reader, is_json):
                for scored in in_parallel(score, run):
                    tally += scored.tally
                    yield scored
                    advance(bar, scored.tally.rows)

    readout = scorer.readout
    if target is None:
        for scored in blocks():
            with writing("standard output"):
                print(prediction_lines(scored, readout), end="", flush=True)
    elif is_json:
        with replacing(target) as draft:
            lines = (prediction_lines(scored, readout).encode() for scored in blocks())
            write_pieces(draft, target, in_parallel(packer_for(target), lines))
    else:
        tables = (extended_table(scored.rows, readout.table(scored.values)) for scored in blocks())
        write_table(target, tables, escape_formulas, scorer.model.settings.data.label_separator)
    return tally


def _runs_of_blocks(source: Source, reader: Reader, is_json: bool) -> Iterable[Iterable[tuple[str, Parse]]]:
    """Returns runs of blocks, each with its file's name. A run is answered in full before the next is waited for."""
    if is_pipe(source.name):
        return _as_they_come(source.name, reader)
    paths = _files_of(source) if is_json and reader.keep != () else []  # JSON can show the kept cells' own types
    if paths and all(_has_types(path) and reader.suits(path) for path in paths):
        return [((str(path), parse) for path in paths for parse in reader.read(path, detect_encoding=True))]
    return [_as_strings(source, reader.keep, is_json)]


def _has_types(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" or format_suffix(path) in JSON_LINES


def _as_they_come(name: str, reader: Reader) -> Iterator[Iterator[tuple[str, Parse]]]:
    stream = read_table(name, reader.columns, reader.text_columns, reader.dialect)
    found, rows_before = positions(name, stream.header, reader.columns), 0

    def parse(rows: Sequence[Sequence[str | None]], numbers: range) -> RowBlock:
        cells = [pa.array([row[i] for row in rows], pa.string()) for i in range(len(stream.header))]
        return RowBlock(
            [cells[i] for i in found], kept_columns(name, pa.table(cells, stream.header), reader.keep), numbers
        )

    def numbered(rows: Sequence[Sequence[str | None]]) -> tuple[str, Parse]:
        nonlocal rows_before
        numbers = range(rows_before + 1, (rows_before := rows_before + len(rows)) + 1)
        return name, functools.partial(parse, rows, numbers)

    return (map(numbered, burst) for burst in itertools.chain([[[]]], bursts(stream.rows)))


def _as_strings(source: Source, keep: Sequence[str] | None, is_json: bool) -> Iterator[tuple[str, Parse]]:
    """Yields the blocks of any source, with every cell as a string. A table takes its first file's columns."""
    names, rows_before = keep, 0
    for header, cells, table in source.blocks():
        names = list(header) if names is None or (is_json and keep is None) else names
        if keep is None and sorted(names) != sorted(header):
            raise UserError(f"The files of {source.name} have different columns. Name those to copy with --keep.")
        text, _, *extras = (column.combine_chunks() for column in table.columns)
        rows = kept_columns(source.name, pa.table(list(cells), list(header)), None if names == list(header) else names)
        numbers = range(rows_before + 1, (rows_before := rows_before + len(table)) + 1)
        yield source.name, functools.partial(RowBlock, [text, *extras], rows, numbers)


def _report(tally: Tally, keep_label: str | None) -> None:
    """Logs what the output does not show, and raises a UserError if any row or file was bad."""
    if keep_label is not None:
        log.info("Kept %s of %s rows, which have the label %s.", f"{tally.written:,}", f"{tally.rows:,}", keep_label)
    if tally.null_texts:
        log.warning("Rows with a null text, which got no label: %s.", f"{tally.null_texts:,}")
    if tally.empty_texts:
        log.warning("Rows with an empty text, which were scored like any other: %s.", f"{tally.empty_texts:,}")
    for message in (*tally.faults[:_FAULTS_SHOWN], *tally.bad_files):
        log.warning("%s", message)
    if tally.bad_rows or tally.bad_files:
        raise UserError(
            f"Bad rows: {tally.bad_rows:,}. Bad files: {len(tally.bad_files):,}. The rest was scored. "
            "Mend the input, and run the same command again."
        )

"""lingtext predict: an output row for each input row, in order. `lingtext.bulk` scores them and writes the files."""

import logging
import sys

from lingtext.bulk.running import SUFFIXES, is_joined, score_files
from lingtext.bulk.scorer import RowScorer, Tally
from lingtext.commands.arguments import check_suffix, input_for, model_from
from lingtext.commands.flags import PredictFlags, listed
from lingtext.core.errors import UserError, writing
from lingtext.core.parallel import as_they_come, in_parallel
from lingtext.core.progress import advance, progress
from lingtext.core.stores import is_folder, path_of
from lingtext.data.sources import Source
from lingtext.files.decoding import is_pipe

log = logging.getLogger(__name__)

_FAULTS_SHOWN = 20


def run(flags: PredictFlags) -> None:
    model = model_from(flags)
    source = input_for(model, flags, labelled=False).for_model_of(model.labels)
    readout = model.readout(flags.top_k, flags.threshold)
    scorer = RowScorer(model, readout, source.longest, listed(flags.keep) or None, flags.keep_label or ())
    if (output := flags.output or "-") != "-":
        if path_of(output).suffix and not (is_joined(output) or output.endswith("/") or is_folder(output)):
            check_suffix(output, SUFFIXES)
        tally = score_files(source, output, scorer, flags.escape_formulas, flags.ray, flags.gpus or 0)
        if tally.rows:
            log.info("Rows in %s: %s.", output, f"{tally.written:,}")
    elif flags.ray or flags.gpus:
        raise UserError("--ray and --gpus need a file or a folder as --output.")
    else:
        tally = _print(source, scorer.with_default_columns(source, is_lines=True))
    _report(tally, scorer)


def _print(source: Source, scorer: RowScorer) -> Tally:
    """Writes JSON lines to standard output. A file that cannot be read stops it, since its rows cannot be counted."""
    tally, blocks = Tally(), (parse for part in source.parts() for parse in scorer.open(source, part).blocks)
    hidden = {"disable": True} if sys.stdout.isatty() else {}  # a bar would break up the lines
    with progress("Predicting", total=source.estimated_rows(), unit="text", unit_scale=True, **hidden) as bar:
        for scored in (as_they_come if is_pipe(source.name) else in_parallel)(scorer, blocks):
            with writing("standard output"):
                print(scorer.lines(scored), end="", flush=True)
            tally += scored.tally
            advance(bar, scored.tally.rows)
    return tally


def _report(tally: Tally, scorer: RowScorer) -> None:
    """Logs what the output does not show, and raises a UserError if any row or file was bad."""
    if len(tally.bad_files) == 1 and not tally.rows:
        raise UserError(tally.bad_files[0])
    if labels := " or ".join(scorer.keep_labels):
        why = f"which have the label {labels}"
        if scorer.keeps_by_probability:
            why = f"in which {labels} has a probability of at least {scorer.readout.threshold:g}"
        log.info("Kept %s of %s rows, %s.", f"{tally.written:,}", f"{tally.rows:,}", why)
    if tally.null_texts:
        log.warning("Rows with a null text, which got no label: %s.", f"{tally.null_texts:,}")
    if tally.empty_texts:
        log.warning("Rows with an empty text, which were scored like any other: %s.", f"{tally.empty_texts:,}")
    if messages := [*tally.faults[:_FAULTS_SHOWN], *tally.bad_files]:
        for message in messages[:-1]:
            log.warning("%s", message)
        raise UserError(
            f"{messages[-1]}\nBad rows: {tally.bad_rows:,}. Bad files: {len(tally.bad_files):,}. The rest was scored. "
            "Mend the input, and run the same command again."
        )

"""lingtext eval: scores a checkpoint on a split or a file, as a table on a terminal and as JSON otherwise."""

import dataclasses
import json
import logging
import sys
import time
from collections.abc import Iterator

from lingtext.classifier import Classifier
from lingtext.commands.arguments import input_for, model_from, required
from lingtext.commands.flags import EvalFlags
from lingtext.commands.terminal import score_tables, show
from lingtext.core import hardware
from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.core.storage import read_json
from lingtext.data.sources import Source
from lingtext.data.splits import read_splits, sources
from lingtext.evaluation.metrics import Scores
from lingtext.files.rows import Row, rows_of
from lingtext.heads import heads_of
from lingtext.inference.workdir import Workdir

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


def run(flags: EvalFlags) -> None:
    if (flags.input and flags.split) or (flags.follow and (flags.step is not None or flags.input == "-")):
        raise UserError("--input does not go with --split, nor --follow with --step or standard input.")
    if not flags.input and (stray := list(flags.shortcuts())):
        raise UserError(f"--{stray[0].removeprefix('data.')} describes --input, which is not given.")
    if flags.format not in (None, "json", "table") or (flags.follow and flags.format == "table"):
        raise UserError("--format must be json or table, and --follow prints only JSON.")
    if flags.follow:
        with hardware.environment_defaults(hardware.beside_a_job()):
            _follow(flags)
    elif flags.format == "table" or (flags.format is None and sys.stdout.isatty()):
        show(score_tables(_scores(flags)))
    else:
        show(json.dumps(_scores(flags), indent=1))


def _scores(flags: EvalFlags) -> Scores:
    model = model_from(flags)
    if flags.input:
        source = input_for(model, flags, labelled=True)
        examples, total = source.examples(), source.estimated_rows()
    else:
        examples, total = rows_of_split(model, flags.split), _rows_in_split(model, flags.split)
    scores = model.evaluate(progress("Scoring", examples, total=total, unit="text", unit_scale=True), flags.threshold)
    if unseen := list(scores.get("classes", []))[len(model.labels) :]:
        log.warning("Rows whose labels training never saw count as errors: %s", ", ".join(unseen[:10]))
    return scores


def _rows_in_split(model: Classifier, name: str | None) -> int | None:
    """Returns the size of one of the run's own splits, if the run has finished."""
    splits = read_json(model.workdir.results_file).get("data", {}) if model.workdir.results_file.exists() else {}
    return splits.get(name or ("test" if "test" in splits else "dev"), {}).get("rows")


def rows_of_split(model: Classifier, name: str | None) -> Iterator[Row]:
    """Returns the rows of a split of the model's run, or of the corpus that it was trained on.

    The default is test, or else dev.
    """
    data = model.settings.data
    if not data.train:
        raise UserError("An exported model does not know its data. Give --input.")
    named = sources(model.settings)
    for origin in {name if name in named else "train"} if name else {"train", "test", "dev"} & set(named):
        if named[origin].digest() != model.run.inputs[origin]:
            raise UserError(f"{named[origin].name} has changed since training. Score it with --input.")
    splits = read_splits(model.settings, model.data_columns, check_labels=False, workdir=model.workdir.path)
    splits.pop("predict", None)
    name = name or ("test" if "test" in splits else "dev")
    if name == "dev" and getattr(heads_of(model.settings)[model.head], "refit", False):
        log.warning("This model went on to learn from dev. results.json has its score from before that.")
    if name in splits:
        return rows_of(splits[name])
    corpus = named["train"].corpus
    others = [split for split in corpus.SPLITS if split not in splits] if corpus else []
    if name not in others:
        raise UserError(f"This run has no split {name!r}. It has {', '.join([*splits, *others])}.")
    return Source(f"{data.train.partition(':')[0]}:{name}", columns=model.data_columns).examples()


def _follow(flags: EvalFlags) -> None:
    """Scores each checkpoint of a job once. Waits for a job that has yet to start, and returns when the job ends."""
    workdir = Workdir(required(flags.workdir, "workdir"))
    done: set[tuple[str, int]] = set()
    if not workdir.run_file.exists():
        log.info("Waiting for a run to start in %s.", workdir.path)
    while True:
        is_over = workdir.run_file.exists() and not workdir.is_in_use()
        folders = [path for path in workdir.path.glob(f"checkpoints/{flags.head or '*'}/*") if path.name.isdecimal()]
        for name, step in sorted({(path.parent.name, int(path.name)) for path in folders} - done):
            done.add((name, step))
            try:
                scores = _scores(dataclasses.replace(flags, head=name, step=step))
                show(json.dumps({"head": name, "step": step, **scores}))
            except UserError:
                if (workdir.head(name).checkpoints / str(step)).exists():
                    raise
                log.info("The checkpoint at step %d was replaced before it could be scored.", step)
        if is_over:
            break
        time.sleep(_POLL_SECONDS)
    if not done:  # the run's heads save no checkpoints
        show(json.dumps(_scores(flags)))

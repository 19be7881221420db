"""lingtext eval: scores a checkpoint on a split or a file, as a table on a terminal and as JSON otherwise."""

import dataclasses
import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping

from lingtext.commands.arguments import input_for, model_from, required
from lingtext.commands.flags import EvalFlags
from lingtext.commands.terminal import score_tables, show
from lingtext.core import hardware
from lingtext.core.errors import UserError
from lingtext.core.progress import progress
from lingtext.core.variables import environment_defaults
from lingtext.data.relatives import with_column_if_present
from lingtext.data.sources import Source
from lingtext.data.splits import read_splits, sources
from lingtext.evaluation.caveats import caveats_of
from lingtext.evaluation.groups import GroupedScores
from lingtext.evaluation.scored import Kinship
from lingtext.files.rows import Row, rows_of
from lingtext.inference.classifier import Classifier
from lingtext.inference.loading import recorded_parts
from lingtext.workdir.folder import FOLDS, Workdir, read_record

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
        with environment_defaults(hardware.beside_a_job()):
            _follow(flags)
        return
    scores = _scores(flags)
    is_table = flags.format == "table" or (flags.format is None and sys.stdout.isatty())
    show(score_tables(scores) if is_table else json.dumps(scores, indent=1))


def _scores(flags: EvalFlags) -> GroupedScores:
    model = model_from(flags)
    if flags.input:
        name, scores = _scores_of_input(model, flags)
    else:
        name, scores = _scores_of_split(model, flags.split, flags.threshold, flags.group)
    if unseen := [label for label in scores.get("classes", []) if label not in model.labels]:
        log.warning("Rows whose labels training never saw count as errors: %s", ", ".join(unseen[:10]))
    for line in caveats_of(scores, name):
        log.warning("%s", line)
    return scores


def _counted(examples: Iterable[Row], total: int | None) -> Iterable[Row]:
    return progress("Scoring", examples, total=total, unit="text", unit_scale=True)


def _scores_of_input(model: Classifier, flags: EvalFlags) -> tuple[str, GroupedScores]:
    source = with_column_if_present(input_for(model, flags, labelled=True), model.settings.data.group)
    groups: list[str] = []

    def examples() -> Iterator[Row]:
        """Collects the groups as the rows go by, since a pipe can be read only once."""
        for *row, group in dataclasses.replace(source, columns=[*source.columns, str(flags.group)]).examples():
            groups.append(group)
            yield tuple(row)

    rows = _counted(examples() if flags.group else source.examples(), source.estimated_rows())
    scored = model.scored(rows, flags.threshold)
    return source.name, model.summary(scored, flags.threshold, groups if flags.group else None)


def _scores_of_split(
    model: Classifier, name: str | None, threshold: float | None, group: str | None
) -> tuple[str, GroupedScores]:
    """Scores one of the run's splits, and returns its name too. The default is test, or else the folds, or else dev.

    Rows that the saved model has learnt from are not scored again. Their outputs from before that are on record.
    """
    folder = model.workdir
    results = read_record(folder.results_file) if folder.results_file.exists() else {}
    recorded = results.get("heads", {}).get(model.head, {}).get("splits", {})
    name = name or next((split for split in ("test", FOLDS, "dev") if split in recorded), None)
    if name in recorded and (name == FOLDS or (name == "dev" and model.has_learnt_dev)):
        whose = "the folds' own models" if name == FOLDS else "the model before it learnt from them"
        log.warning("The saved model has learnt from the rows of %s, so these are the scores of %s.", name, whose)
        scored = folder.scored(model.head, name, recorded[name])
        if not scored.kinship and model.settings.data.group:  # the folder has no record of them, so they are read again
            scored.kinship = _as_new(model.scored(rows_of_split(model, name)[1]).kinship)
        groups = _cells_of_split(model, name, group) if group else None
        return name, {**model.summary(scored, threshold, groups), "before_refit": True}
    name, rows = rows_of_split(model, name)
    groups = _cells_of_split(model, name, group) if group else None
    scored = model.scored(_counted(rows, recorded.get(name, {}).get("examples")), threshold)
    if name in recorded and len(scored.gold) != recorded[name]["examples"]:
        raise UserError(f"The data no longer gives the rows that {name} had in this run. Score it with --input.")
    if name == "dev" and scored.kinship:  # the model was selected on every row of dev, which makes none of them a copy
        scored.kinship = folder.kinship(name, scored.kinship.has_groups) or _as_new(scored.kinship)
    return name, model.summary(scored, threshold, groups)


def _cells_of_split(model: Classifier, name: str, column: str) -> list[str]:
    """Returns one column's cell for each row of a split of the model's run."""
    named = sources(model.settings, [column])
    _check_unchanged(model, named, [name if name in named else "train"])
    if name in named and name != "train":
        return [row[2] for row in named[name].examples()]
    if name == FOLDS:  # the file of their predictions numbers the rows of train that the folds scored
        cells = [row[2] for row in named["train"].rows()]
        numbers = Source(str(model.workdir.head(model.head).out_of_fold), ["row"], "").texts()
        return [cells[int(number) - 1] for number in numbers]
    parts = recorded_parts(model.workdir, model.settings)
    splits = read_splits(model.settings, [*model.data_columns, column], check_labels=False, parts=parts)
    if name not in splits:
        raise UserError(f"The split {name} has no column {column!r}.")
    return [row[2 + len(model.data_columns)] for row in rows_of(splits[name])]


def _check_unchanged(model: Classifier, named: Mapping[str, Source], splits: Iterable[str]) -> None:
    for split in splits:
        if named[split].digest() != model.workdir.saved()["inputs"][split]:
            raise UserError(f"{named[split].name} has changed since training. Score it with --input.")


def _as_new(kinship: Kinship | None) -> Kinship | None:
    return kinship and Kinship.of_new_rows(kinship.units, kinship.has_groups)


def rows_of_split(model: Classifier, name: str | None) -> tuple[str, Iterator[Row]]:
    """Returns the name and the rows of a split of the model's run, or of the corpus that it was trained on.

    The default is test, or else dev unless the model has learnt from it.
    """
    data = model.settings.data
    if not (data.train and model.workdir.run_file.exists()):
        raise UserError("An exported model does not know its data. Give --input.")
    named = sources(model.settings)
    origins = {name if name in named else "train"} if name else {"train", "test", "dev"} & set(named)
    _check_unchanged(model, named, origins)
    parts = recorded_parts(model.workdir, model.settings)
    splits = read_splits(model.settings, model.data_columns, check_labels=False, parts=parts)
    splits.pop("predict", None)
    is_default, name = not name, name or ("test" if "test" in splits else "dev")
    if is_default and name == "dev" and model.has_learnt_dev:
        raise UserError("This model has learnt from dev, and has no other held-out rows. Give it some as --input.")
    if name in splits:
        tables = (table.drop_columns(list({"weight"} & set(table.column_names))) for table in splits[name])
        return name, rows_of(tables)
    corpus = named["train"].corpus
    others = [split for split in corpus.SPLITS if split not in splits] if corpus else []
    if name not in others:
        raise UserError(f"This run has no split {name!r}. It has {', '.join([*splits, *others])}.")
    return name, Source(f"{data.train.partition(':')[0]}:{name}", columns=model.data_columns).examples()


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

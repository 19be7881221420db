"""Labels a source's files, into a folder with a file for each or into one file, and resumes where a run has stopped."""

import contextlib
import dataclasses
import functools
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pyarrow as pa

from lingtext.bulk.folders import check_targets, clear_renamed, tasks_into
from lingtext.bulk.job import VERB, Job, Task
from lingtext.bulk.ray_workers import on_ray
from lingtext.bulk.scorer import RowScorer, Tally
from lingtext.core.errors import UserError
from lingtext.core.parallel import cores, in_parallel, map_on
from lingtext.core.progress import advance, progress, rows_progress
from lingtext.core.storage import digest, file_lock, format_suffix
from lingtext.core.stores import AnyPath, is_folder, path_of, remove_folder
from lingtext.data.sources import Source
from lingtext.files.columns import unified
from lingtext.files.decoding import is_pipe
from lingtext.files.outputs import check_output, hidden_folder, writing_output
from lingtext.files.sizes import estimated_rows
from lingtext.files.writers import write_pieces, write_table

log = logging.getLogger(__name__)

SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")  # of one output file
_PACKED_SUFFIXES = (".jsonl", ".csv", ".tsv")  # those that .gz or .zst may follow


def is_joined(output: str) -> bool:
    """Returns whether an output's name stands for one file, and not for a folder."""
    has_suffix = path_of(output).suffix.lower() in SUFFIXES or format_suffix(output) in _PACKED_SUFFIXES
    return has_suffix and not (output.endswith("/") or is_folder(output))


def score_files(
    source: Source,
    output: str,
    scorer: RowScorer,
    escape_formulas: bool | None = None,
    ray: str | None = None,
    gpus: float = 0,
) -> Tally:
    """Scores the source's files, or those that an earlier run of the same job left undone.

    By default, formulas are escaped in one output file and not in a folder. `ray` is the address of a Ray cluster to
    run on, and `gpus` is what each of its workers gets.
    """
    source = source.for_model_of(scorer.model.labels)
    if gpus and not (ray and gpus > 0 and (gpus < 1 or gpus == int(gpus))):
        raise UserError("--gpus needs --ray, and must be a whole number or a share below 1.")
    if ray and (is_pipe(source.name) or not source.parts()[0].path):
        raise UserError(f"Only tables in files can be scored on Ray, and not {source.name}.")
    if ray and not gpus:
        scorer = dataclasses.replace(scorer, model=scorer.model.for_sharing())
    target = path_of(output)
    if is_joined(output):
        scorer = scorer.with_default_columns(source, is_lines=format_suffix(target) == ".jsonl")
        return _into_file(Job(source, scorer, escape_formulas is not False, "", target, ray, gpus), target)
    job = _identified(Job(source, scorer, bool(escape_formulas), "", None, ray, gpus))
    tasks = tasks_into(source, target)
    with _held(hidden := hidden_folder(target), target):
        tally = _run(job, tasks, hidden)
        tally.other_files = clear_renamed(target, tasks)
    return tally


def _into_file(job: Job, target: AnyPath) -> Tally:
    """Scores each part of the source into a hidden file, and then joins those."""
    check_output(target, VERB, job.source.files().values())
    parts, folder = job.source.parts(), hidden_folder(target.parent) / f"{digest(target.name)}.parts"
    tasks = [Task(part, folder / digest([number, part.relative, *part.cells])) for number, part in enumerate(parts)]
    # One part has nothing to resume from, which spares reading the model's files for their digest.
    job = _identified(job) if len(tasks) > 1 else dataclasses.replace(job, identity=uuid.uuid4().hex)
    with _held(folder, target), contextlib.ExitStack() as cleaning:
        if len(tasks) == 1:
            cleaning.callback(remove_folder, folder)
        tally = _run(job, tasks, folder)
        if tally.bad_files and job.scorer.is_by_position:  # every later answer would be out of step
            raise UserError(tally.bad_files[0])
        if done := [task.target for task in tasks if task.target.exists()]:
            _join(job, done, target, tally.written)
        remove_folder(folder)
    return tally


def _identified(job: Job) -> Job:
    """Returns the job with a digest of the model and of the options as its identity."""
    source, scorer = job.source, job.scorer
    reading = [source.text, source.columns, dataclasses.astuple(dataclasses.replace(source.dialect, longest_line=0))]
    writing = [scorer.readout.top_k, scorer.readout.threshold, scorer.keep, sorted(scorer.keep_labels)]
    writing += ["second choices"] * scorer.keeps_second_choices
    identity = digest([scorer.model.fingerprint(), reading, writing, job.escape_formulas])
    return dataclasses.replace(job, identity=identity)


def _held(folder: AnyPath, output: AnyPath) -> contextlib.AbstractContextManager[object]:
    """Locks a local output against other jobs, with a file in `folder`. Object stores have no locks."""
    if not isinstance(folder, Path):
        return contextlib.nullcontext()
    folder.mkdir(exist_ok=True)
    try:
        return file_lock(folder / "lock").acquire(blocking=False)
    except TimeoutError:
        raise UserError(f"Another lingtext process is writing to {output}.") from None


def _run(job: Job, tasks: Sequence[Task], hidden: AnyPath) -> Tally:
    """Runs the tasks that are not yet done, and returns the tally of all. `hidden` is the job's own folder."""
    if job.ray:  # the workers have other current folders
        tasks = [Task(part._replace(path=part.path and part.path.absolute()), to.absolute()) for part, to in tasks]
    tallies = {task: tally for task, tally in zip(tasks, in_parallel(job.finished, tasks), strict=True) if tally}
    left = [task for task in tasks if task not in tallies]
    if job.joined:
        for task in left:
            task.target.unlink(missing_ok=True)  # a hidden part that is damaged, or from another job
    else:
        check_targets(job, left)
    if tallies:
        log.info("%s of %s files were scored by an earlier run.", f"{len(tallies):,}", f"{len(tasks):,}")
    if left:
        paths = [task.part.path for task in left if task.part.path]
        total = estimated_rows(paths) if paths else job.source.estimated_rows()
        with progress("Predicting", total=total, unit="text", unit_scale=True) as bar:
            if job.ray:
                for task, tally in on_ray(job, left, hidden.absolute() / "attempts"):
                    tallies[task] = tally
                    advance(bar, tally.rows)
            else:
                tallies |= _on_threads(job, left, lambda rows: advance(bar, rows))
    whole = Tally()
    for task in tasks:
        whole += tallies[task]
    return whole


def _on_threads(job: Job, tasks: Sequence[Task], on_rows: Callable[[int], None]) -> dict[Task, Tally]:
    """Reads and writes as many files at once as there are cores, while one pool scores the blocks of them all.

    Decompressing and writing a file are serial, so many files keep many cores busy, and the pool does so for a few.
    """
    threads, tallies = cores(), dict[Task, Tally]()
    scoring, reading = ThreadPoolExecutor(threads, "lingtext"), ThreadPoolExecutor(threads, "lingtext")

    # The files that are still open share the blocks that may be under way.
    map_over = functools.partial(map_on, scoring, lambda: 2 * threads // min(threads, len(tasks) - len(tallies)))
    try:
        running = {reading.submit(job.run, task, map_over, on_rows): task for task in tasks}
        for future in as_completed(running):
            tallies[running[future]] = future.result()
    finally:  # after a failure or Ctrl-C, the files under way fail at their next block, and delete their drafts
        reading.shutdown(wait=False, cancel_futures=True)
        scoring.shutdown(cancel_futures=True)
        reading.shutdown()
    return tallies


def _join(job: Job, parts: Sequence[AnyPath], target: AnyPath, rows: int) -> None:
    """Joins the parts into one file. A table gets every column of any of them."""

    def pieces() -> Iterator[bytes]:
        for part in parts:
            with part.open("rb") as file:
                yield from iter(functools.partial(file.read, 1 << 20), b"")

    def tables() -> Iterator[pa.Table]:
        for part in parts:
            with part.open("rb") as file:
                while file.peek(1):
                    yield pa.ipc.open_stream(file).read_all()

    if format_suffix(target) == ".jsonl":
        with writing_output(target, VERB) as draft:
            write_pieces(draft, target, pieces())
        return
    try:
        joined = rows_progress("Writing", unified(tables, job.scorer.added_columns), rows)
        write_table(target, VERB, joined, job.escape_formulas, job.scorer.model.settings.data.label_separator)
    except pa.ArrowException as error:
        raise UserError(f"The input's columns do not fit one file: {error}. Choose some with --keep.") from None

"""Bulk scoring: labels a folder or a glob of files, into a file for each or into one Parquet file."""

import collections
import contextlib
import glob
import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from filelock import FileLock, Timeout

from lingtext.core.errors import UserError
from lingtext.core.parallel import cores
from lingtext.core.progress import advance, progress, rows_progress
from lingtext.core.storage import digest, format_suffix, replacing
from lingtext.files import expand
from lingtext.files.decoding import is_pipe
from lingtext.files.sizes import estimated_rows
from lingtext.files.writers import write_parquet
from lingtext.serving.bulk_file import PART_SUFFIX, BulkJob, FileTask
from lingtext.serving.bulk_output import common_schema, in_schema, with_distinct_names
from lingtext.serving.bulk_ray import on_ray
from lingtext.serving.bulk_reader import FORMATS, Reader
from lingtext.serving.bulk_scorer import RowScorer, Tally

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

# Arrow, Spark, Dask and the shell all pass over a name that starts with a dot.
_RECEIPTS = ".lingtext"


def score_files(
    name: str,
    destination: str | Path,
    reader: Reader,
    scorer: RowScorer,
    escape_formulas: bool = False,
    ray: str | None = None,
) -> Tally:
    """Scores the files that `name` stands for, or those that an earlier run of the same job left undone.

    `destination` is a folder, or else ends in `.parquet`. `ray` is the address of a Ray cluster to run on.
    """
    output = Path(destination)
    is_single = format_suffix(output) in FORMATS and not (output.is_dir() or str(destination).endswith(("/", os.sep)))
    if is_single and output.suffix.lower() != ".parquet":
        raise UserError(f"Bulk scoring writes a folder or one .parquet file, and {output} is neither.")
    if not is_single and output.exists() and not output.is_dir():
        raise UserError(f"{output} is not a folder. A file's name must end in a format's suffix, such as .jsonl.")
    if is_pipe(name):
        raise UserError("Only files can be scored into a folder or on Ray. For a pipe, name a file as --output.")
    root, sources = _sources(name, output)
    folder = output.with_name(f".{digest(output.name)}.parts") if is_single else output
    if ray:  # the workers have other current folders
        root, sources, folder = root.absolute(), [path.absolute() for path in sources], folder.absolute()
    names = [Path(os.path.relpath(path, root)) for path in sources]
    targets = [folder / (f"{digest(str(name))}{PART_SUFFIX}" if is_single else name) for name in names]
    job = BulkJob(reader, scorer, escape_formulas, folder / _RECEIPTS, _identity(reader, scorer, escape_formulas))
    tasks = list(map(FileTask, sources, targets))

    with _held(job, output):
        if not is_single:
            _check_free(job, tasks)
        tally = _run(job, tasks, ray)
        if is_single and (parts := [target for target in targets if target.exists()]):
            _merge(parts, output, scorer.readout.columns, tally.written)
    if is_single:
        shutil.rmtree(folder)
    return tally


def _sources(name: str, output: Path) -> tuple[Path, list[Path]]:
    """Returns the folder that the outputs' names are relative to, and the files to score."""
    paths = expand(name)
    if os.path.isdir(name):
        root = Path(name)
    elif glob.has_magic(name) and not os.path.exists(name) and glob.glob(name, recursive=True):
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(name).parts))
    else:
        root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    if missing := [path for path in paths if not os.path.lexists(path)]:
        raise UserError(f"{missing[0]}: no such file.")
    place = output.resolve()
    if root.resolve() == place or (output.is_file() and place in map(Path.resolve, paths)):
        raise UserError("--output would overwrite --input.")
    if not root.resolve().is_relative_to(place):  # an output among the inputs is not scored again
        paths = [path for path in paths if not path.resolve().is_relative_to(place)]
    sources = [path for path in dict.fromkeys(paths) if format_suffix(path) in FORMATS and not path.is_dir()]
    if not sources:
        raise UserError(
            f"{name} has no Parquet, JSON Lines, CSV or TSV files, and only those can be scored into a folder or on "
            "Ray. For other input, name a file as --output."
        )
    if others := [path for path in set(paths) - set(sources) if not path.is_dir()]:
        log.warning(
            "Files that are not Parquet, JSON Lines, CSV or TSV are left out: %d, such as %s.", len(others), min(others)
        )
    return root, sources


def _identity(reader: Reader, scorer: RowScorer, escape_formulas: bool) -> str:
    dialect, readout = reader.dialect, scorer.readout
    reading = [reader.columns, reader.keep, dialect.encoding, dialect.delimiter, dialect.quotes, dialect.columns]
    return digest(
        [scorer.model.fingerprint(), reading, readout.top_k, readout.threshold, scorer.keep_labels, escape_formulas]
    )


@contextlib.contextmanager
def _held(job: BulkJob, output: Path) -> Iterator[None]:
    """Locks the output against other jobs, and deletes the drafts that killed processes leave."""
    job.receipts.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(job.receipts / "lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another lingtext process is writing to {output}.") from None
    with lock:
        shutil.rmtree(job.drafts, ignore_errors=True)
        job.drafts.mkdir(exist_ok=True)
        yield
        shutil.rmtree(job.drafts, ignore_errors=True)


def _check_free(job: BulkJob, tasks: Iterable[FileTask]) -> None:
    """Refuses to replace any file but this job's own output for the same input file."""
    for task in (task for task in tasks if task.target.exists()):
        if (receipt := job.receipt(task)) is None:
            problem = "was not written by lingtext"
        elif receipt["job"] != job.identity:
            problem = "was scored with another model or other options"
        elif receipt["source"] != ascii(os.path.abspath(task.source)) and not job.finished(task):
            problem = f"was scored from {receipt['source']}"
        else:
            continue
        raise UserError(f"{task.target} {problem}. Delete it, or give --output a new folder.")


def _run(job: BulkJob, tasks: Sequence[FileTask], ray: str | None) -> Tally:
    """Runs the tasks that are not yet done, and returns the tally of all."""
    tallies = {task: tally for task in tasks if (tally := job.finished(task))}
    if tallies:
        log.info("%s of %s files were scored by an earlier run.", f"{len(tallies):,}", f"{len(tasks):,}")
    if left := [task for task in tasks if task not in tallies]:
        total = estimated_rows(task.source for task in left)
        with progress("Predicting", total=total, unit="text", unit_scale=True) as bar:
            if ray:
                for task, tally in on_ray(job, left, ray):
                    tallies[task] = tally
                    advance(bar, tally.rows)
            else:
                tallies |= _on_threads(job, left, lambda rows: advance(bar, rows))
    whole = Tally()
    for task in tasks:
        whole += tallies[task]
    return whole


def _on_threads(job: BulkJob, tasks: Sequence[FileTask], on_rows: Callable[[int], None]) -> dict[FileTask, Tally]:
    """Reads and writes as many files at once as there are cores, while one pool scores the blocks of them all.

    Decompressing and writing a file are serial, so many files keep many cores busy, and the pool does so for a few.
    """
    threads, tallies = cores(), dict[FileTask, Tally]()
    scoring, reading = ThreadPoolExecutor(threads, "lingtext"), ThreadPoolExecutor(threads, "lingtext")

    def map_over(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(scoring.submit(function, item))
            while len(pending) > 2 * threads // min(threads, len(tasks) - len(tallies)):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    try:
        running = {reading.submit(job.run, task, map_over, on_rows): task for task in tasks}
        for future in as_completed(running):
            tallies[running[future]] = future.result()
    finally:  # after a failure or Ctrl-C, the files under way fail at their next block, and delete their drafts
        reading.shutdown(wait=False, cancel_futures=True)
        scoring.shutdown(cancel_futures=True)
        reading.shutdown()
    return tallies


def _merge(parts: Sequence[Path], output: Path, added: Sequence[str], rows: int) -> None:
    """Joins the parts into one Parquet file, which has every column of any of them."""

    def tables() -> Iterator[pa.Table]:
        for part in parts:
            with pa.OSFile(str(part)) as file:
                while file.tell() < file.size():
                    yield with_distinct_names(pa.ipc.open_stream(file).read_all())

    schema = common_schema((table.schema for table in tables()), added)
    try:
        with replacing(output) as draft:
            write_parquet(draft, (in_schema(table, schema) for table in rows_progress("Writing", tables(), rows)))
    except pa.ArrowException as error:
        raise UserError(f"The input's columns do not fit one Parquet file: {error}. Choose some with --keep.") from None

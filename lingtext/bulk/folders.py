"""Keeps a folder of outputs in step with its inputs, so that each input row stands in it once."""

import functools
import logging
from collections.abc import Sequence

from lingtext.bulk.job import VERB, Job, Task, origin_of
from lingtext.core.errors import UserError
from lingtext.core.storage import format_suffix
from lingtext.core.stores import AnyPath, exists, is_inside
from lingtext.data.sources import Part, Source
from lingtext.files.decoding import is_pipe
from lingtext.files.locations import DELIMITED, JSON, files_under
from lingtext.files.outputs import check_free, is_as_written, receipt_of, remove_output

log = logging.getLogger(__name__)

_FORMATS = (".parquet", *JSON, *DELIMITED)


def tasks_into(source: Source, folder: AnyPath) -> list[Task]:
    """Returns a task for each of the source's files, whose output has the same relative path in `folder`."""
    if is_pipe(source.name):
        raise UserError("Only files can be scored into a folder. For a pipe, name a file as --output.")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is not a folder. A file's name must end in a format's suffix, such as .jsonl.")
    tasks, left_out = [], []
    for path, relative, _ in dict.fromkeys(source.parts() if source.is_whole_files else ()):
        if path is None or path.is_dir():
            continue
        if (target := folder / relative).resolve() == path.resolve():
            raise UserError("--output would overwrite --input.")
        if format_suffix(path) not in _FORMATS:
            left_out.append(str(path))
        elif not _is_output(path, relative, folder):
            # The output's folders will name the same partitions as the input's, so the rows gain no columns from them.
            tasks.append(Task(Part(path), target))
    if not tasks:
        raise UserError(
            f"{source.name} has no Parquet, JSON Lines, CSV or TSV files, and only those can be scored into a folder. "
            "For other input, name a file as --output."
        )
    if left_out:
        log.warning(
            "Files that are not Parquet, JSON Lines, CSV or TSV are left out: %d, such as %s.",
            len(left_out),
            left_out[0],
        )
    return tasks


def _is_output(path: AnyPath, relative: str, folder: AnyPath) -> bool:
    """Returns whether a file was found among the inputs only because the output folder is inside theirs."""
    root = functools.reduce(lambda inner, _: inner.parent, relative.split("/"), path)
    if not is_inside(path, folder) or is_inside(root, folder):
        return False
    if "job" not in receipt_of(path) and path.stat().st_size:
        raise UserError(f"--output is inside --input, and holds the input file {path}. Give --output a new folder.")
    return True


def check_targets(job: Job, tasks: Sequence[Task]) -> None:
    """Refuses to replace any file but this job's own, unchanged output for the same input file."""
    for task in tasks:
        check_free(task.target, VERB)
        if not (task.target.exists() and task.target.stat().st_size):
            continue
        if (receipt := receipt_of(task.target)).get("job") != job.identity:
            problem = "was scored with another model or other options"
        elif receipt["source"] != origin_of(task):
            problem = f"was scored from {receipt['source']}"
        else:
            continue
        raise UserError(f"{task.target} {problem}. Delete it, or give --output a new folder.")


def clear_renamed(folder: AnyPath, tasks: Sequence[Task]) -> list[str]:
    """Deletes the outputs of input files that have since been renamed, and returns the other tables in the folder.

    An output is deleted only if its input is gone or has a new output, and a current output has the very same bytes.
    Outputs of files that this run was not given, but that still exist, are neither deleted nor returned.
    """
    ours, origins = {task.target.resolve() for task in tasks}, set(map(origin_of, tasks))
    paths = [path for path in files_under(folder).values() if format_suffix(path) in _FORMATS]
    if not (paths := [path for path in paths if path.resolve() not in ours and str(path.resolve()) not in origins]):
        return []
    checksums, others = {receipt_of(task.target).get("checksum") for task in tasks if task.target.exists()}, []
    for path in paths:
        origin = (receipt := receipt_of(path)).get("source")
        if origin and origin not in origins and exists(origin):
            continue
        if origin and receipt["checksum"] in checksums and is_as_written(path, receipt):
            remove_output(path)
            log.info("%s is deleted, since the same rows are now under their input file's new name.", path)
        else:
            others.append(str(path))
    if others:
        log.warning(
            "%s has %d more tables, such as %s, that came from none of the input files. If a file was renamed, its "
            "rows are there twice: delete those tables.",
            folder,
            len(others),
            others[0],
        )
    return others

"""Runs a bulk job's files on Ray Data. The cluster's machines must have lingtext installed, and share the files."""

import functools
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lingtext.core.clusters import connected
from lingtext.core.errors import UserError
from lingtext.core.parallel import at_most
from lingtext.serving.bulk_file import BulkJob, FileTask
from lingtext.serving.bulk_scorer import Tally

if TYPE_CHECKING:
    from ray import ObjectRef


def on_ray(job: BulkJob, tasks: Sequence[FileTask], address: str) -> Iterator[tuple[FileTask, Tally]]:
    """Yields each task with its tally as it ends. Each is one row of a Ray dataset, and one Ray task."""
    with connected(address, "ray.data", extra="ray") as ray:
        rows = [{"number": number, "paths": json.dumps(list(map(str, task)))} for number, task in enumerate(tasks)]
        logger = logging.getLogger("ray.data")
        level = logger.level
        logger.setLevel(logging.ERROR)  # it describes its plan and its progress at length
        try:
            dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
            dataset.context.enable_progress_bars = False
            # The job holds the model, which so travels to each machine once.
            dataset = dataset.map(_run_in_worker, fn_args=[ray.put(job)], num_cpus=1)
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
                for number, tally, failure in zip(batch["number"], batch["tally"], batch["failure"], strict=True):
                    if failure:
                        raise UserError(failure)
                    yield tasks[number], Tally(**json.loads(tally))
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise UserError(f"Ray could not finish the job: {reason}\nThe same command goes on from here.") from None
        finally:
            logger.setLevel(level)


def _run_in_worker(row: dict[str, str], reference: "ObjectRef") -> dict[str, str]:
    job, task = _job_at(reference), FileTask(*map(Path, json.loads(row["paths"])))
    tally, failure = Tally(), ""
    try:
        if not job.receipts.is_dir():
            failure = f"{job.receipts.parent} must be on a file system that all of Ray's machines share."
        else:
            with at_most(1):
                tally = job.finished(task) or job.run(task)  # a worker can die between its last write and its answer
    except OSError as error:
        failure = f"{error.filename}: {error.strerror}."
    return {"number": row["number"], "tally": json.dumps(vars(tally)), "failure": failure}


@functools.lru_cache(maxsize=1)
def _job_at(reference: "ObjectRef") -> BulkJob:
    """Unpickles a job once in each worker."""
    import ray

    return ray.get(reference)

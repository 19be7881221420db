"""Runs a job's files on Ray Data. The cluster's machines must have lingtext installed, and share the files."""

import functools
import json
import logging
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lingtext.bulk.job import Job, Task
from lingtext.bulk.scorer import Tally
from lingtext.core import hardware
from lingtext.core.clusters import connected
from lingtext.core.errors import UserError
from lingtext.core.parallel import at_most
from lingtext.core.stores import AnyPath, StorePath, remove_folder
from lingtext.files.locations import files_under

if TYPE_CHECKING:
    from ray import ObjectRef

_MOST_DEATHS = 3  # Ray Data would retry for ever a file that kills each of its workers


def on_ray(job: Job, tasks: Sequence[Task], attempts: AnyPath) -> Iterator[tuple[Task, Tally]]:
    """Yields each task with its tally as it ends. Each is one row of a Ray dataset, and gets a CPU and any `job.gpus`.

    `attempts` is a folder in which the workers record each file that they start on.
    """
    assert job.ray
    gpus = job.gpus
    with connected(job.ray, "ray.data", extra="ray") as ray:
        if gpus and not (most_workers := int(ray.cluster_resources().get("GPU", 0) / gpus)):
            raise UserError(f"--gpus is {gpus:g}, but the cluster has {ray.cluster_resources().get('GPU', 0):g} GPUs.")
        remove_folder(attempts)
        attempts.mkdir(parents=True, exist_ok=True)
        logger = logging.getLogger("ray.data")
        level = logger.level
        logger.setLevel(logging.ERROR)  # it describes its plan and its progress at length
        try:
            dataset = ray.data.from_items(list(range(len(tasks))), override_num_blocks=len(tasks))
            dataset.context.enable_progress_bars = False
            # The job holds the model, so that is sent to each machine once. Its workers read the arrays in place.
            options = {"fn_args": [ray.put((job, tasks, attempts))], "num_cpus": 1}
            if gpus:
                # JAX stays on the GPU that it first finds, so a worker must be an actor, whose GPU is fixed.
                variables, pool = hardware.SHARING_A_GPU, min(most_workers, len(tasks))
                options |= {"num_gpus": gpus, "compute": ray.data.ActorPoolStrategy(min_size=1, max_size=pool)}
            else:  # Ray does not hide the GPUs from a task that has asked for none
                variables = hardware.ON_THE_CPU | {"CUDA_VISIBLE_DEVICES": ""}
            dataset = dataset.map(_Actor if gpus else _run_in_worker, runtime_env={"env_vars": variables}, **options)
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
                for number, tally, failure in zip(batch["item"], batch["tally"], batch["failure"], strict=True):
                    if failure:
                        raise UserError(failure)
                    yield tasks[number], Tally(**json.loads(tally))
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise UserError(f"Ray could not finish the job: {reason}\nThe same command goes on from here.") from None
        finally:
            logger.setLevel(level)
            remove_folder(attempts)


def _run_in_worker(row: dict[str, int], reference: "ObjectRef") -> dict[str, object]:
    job, tasks, attempts = _unpickled(reference)
    tally, failure = Tally(), ""
    try:
        tally = attempt(job, tasks[row["item"]], attempts / str(row["item"]))
    except UserError as error:
        failure = str(error)
    except OSError as error:
        failure = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    return {"item": row["item"], "tally": json.dumps(vars(tally)), "failure": failure}


class _Actor:
    __call__ = staticmethod(_run_in_worker)


def attempt(job: Job, task: Task, attempts: AnyPath) -> Tally:
    """Runs a task on one core, unless too many workers have died on it. Each leaves a file in the folder `attempts`."""
    if not (isinstance(attempts, StorePath) or attempts.parent.is_dir()):
        raise UserError(f"{task.target} must be in an object store, or on a disk that all of Ray's machines share.")
    if tally := job.finished(task):  # a worker can die between its last write and its answer
        return tally
    attempts.mkdir(exist_ok=True)
    if len(files_under(attempts)) >= _MOST_DEATHS:
        return Tally(bad_files=[f"{task.part.path}: {_MOST_DEATHS} workers died on it, perhaps for want of memory."])
    (attempts / uuid.uuid4().hex).write_bytes(b"")
    with at_most(1):
        return job.run(task)


@functools.lru_cache(maxsize=1)
def _unpickled(reference: "ObjectRef") -> tuple[Job, Sequence[Task], AnyPath]:
    """Unpickles a job once in each worker."""
    import ray

    return ray.get(reference)

"""Carries out a job: extracts its features, trains its classifiers, and saves all that its INI files ask for."""

import shutil
import tempfile
from pathlib import Path
from typing import TextIO

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.names import check_file_name
from lingtext.core.parallel import at_most
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import read_json, save_state, write_json
from lingtext.files import Dialect
from lingtext.files.outputs import check_free, writing_output
from lingtext.files.parallel_files import read_rows
from lingtext.infodens.job import Job
from lingtext.infodens.outputs import report_block, write_feature_files
from lingtext.workdir.folder import Workdir
from lingtext.workflow.run import prepare, run

_MARKER = ".saved-by-infodens"


def run_job(job: Job, overrides: dict[str, str], workdir: str | None, out: TextIO) -> None:
    """Writes the job's files, and its report to `out`. Without a `workdir`, the runs' folders are not kept."""
    for name in job.outputs():
        check_file_name("An output file", name)
    for name in filter(None, job.plain_outputs()):
        check_free(Path(name), "infodens")
    labels = {
        split: np.array([float(row[0]) for row in read_rows(f"number:{job.entries[key]}", ["text"], Dialect())])
        for split, key in (("train", "train classes"), ("test", "test classes"))
        if key in job.entries
    }
    # Classifiers and regressors read the labels differently, so each kind is a run of its own.
    are_classes = len(set(labels["train"])) > 1 and (labels["train"] % 1 == 0).all()
    tasks = {line.task for line in job.classifiers} or {Task.CLASSIFICATION if are_classes else Task.REGRESSION}
    by_task = {task: job.run_settings(task, overrides) for task in sorted(tasks)}
    for name in filter(None, [job.prefix, job.entries.get("classifier report")]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)

    with at_most(job.threads), tempfile.TemporaryDirectory() as scratch:
        store = prepare(settings := by_task[min(tasks)])
        for name, feature in job.features.items():
            if feature.save_to:
                save_state(draft := Path(scratch, "blocks", name), store.pipeline().extractors[name].state)
                _copy(draft, Path(feature.save_to))
        if job.classifiers:
            report, labels["predict"] = _classify(job, by_task, Path(workdir or f"{scratch}/run"), labels.get("test"))
            out.write(report)
            if path := job.entries.get("classifier report"):
                with writing_output(Path(path), "infodens") as draft:
                    draft.write_text(report, "utf-8")
        if job.prefix:
            write_feature_files(job, settings, store, labels)


def _classify(job: Job, by_task: dict[str, Settings], folder: Path, gold: np.ndarray | None) -> tuple[str, np.ndarray]:
    """Trains every classifier. Returns the report on them all, and the last one's predictions."""
    folders = {task: Workdir(folder / task if len(by_task) > 1 else folder) for task in by_task}
    results = {task: run(settings, folders[task].path)["heads"] for task, settings in by_task.items()}
    report = ""
    for line in job.classifiers:
        workdir = folders[line.task]
        outputs = np.add(*workdir.head(line.head).outputs(str(job.held_out)), dtype=np.float64)
        classes = np.array(list(map(float, workdir.saved()["labels"])))
        predicted = classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0]
        report += report_block(line, gold, predicted, results[line.task][line.head].get("ranking"))
        if line.predictions:
            with writing_output(Path(line.predictions), "infodens") as draft:
                np.savetxt(draft, predicted)
        if line.saved_as and "joblib" not in line.options:
            # A Flax head is saved as a copy of the work folder, in which it is the default head.
            saved = Workdir(_copy(workdir.path, Path(line.saved_as))).results_file
            write_json(saved, read_json(saved) | {"head": line.head})
    return report, predicted


def _copy(folder: Path, target: Path) -> Path:
    """Copies a folder. An existing target is replaced only if it is an earlier copy."""
    if target.exists():
        if not (target / _MARKER).is_file():
            raise UserError(f"{target} is in the way, and lingtext did not write it. Move it, or name another place.")
        shutil.rmtree(target)
    shutil.copytree(folder, target)
    (target / _MARKER).touch()
    return target

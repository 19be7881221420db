"""lingtext infodens: runs INFODENS's INI files, and writes its report, feature and prediction files."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from lingtext.commands.flags import InfodensFlags
from lingtext.core.errors import UserError
from lingtext.core.parallel import at_most
from lingtext.core.settings import Settings
from lingtext.core.storage import read_json, write_json
from lingtext.features.exports import Csv
from lingtext.features.values import scaled, side_by_side
from lingtext.files import Dialect
from lingtext.files.parallel_files import read_rows
from lingtext.inference.workdir import Workdir
from lingtext.infodens.ini import read_ini
from lingtext.infodens.job import Job
from lingtext.infodens.outputs import report_block, write_descriptions, write_features
from lingtext.training.scaling import fit_scaling
from lingtext.workflow.run import prepare, train_and_evaluate


def run(flags: InfodensFlags) -> None:
    job = Job([read_ini(Path(name)) for name in flags.files or ["testconfig.txt"]])
    labels = {
        split: np.array([float(row[0]) for row in read_rows(f"number:{job.entries[key]}", ["text"], Dialect())])
        for split, key in (("train", "train classes"), ("test", "test classes"))
        if key in job.entries
    }
    # Classifiers and regressors read the labels differently, so each kind is a run of its own.
    are_classes = len(set(labels["train"])) > 1 and (labels["train"] % 1 == 0).all()
    tasks = sorted({classifier.task for classifier in job.classifiers}) or [
        "classification" if are_classes else "regression"
    ]
    by_task = {task: job.run_settings(task, flags.overrides) for task in tasks}
    for name in filter(None, [job.prefix, job.entries.get("classifier report")]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)

    with at_most(job.threads), tempfile.TemporaryDirectory() as scratch:
        store = prepare(by_task[tasks[0]])
        for name, feature in job.features.items():
            if feature.save_to:
                _copy(store.folder / "pipeline/extractors" / name, Path(feature.save_to), "state.json")
        if job.classifiers:
            labels["predict"] = _classify(job, by_task, Path(flags.workdir or scratch), labels.get("test"))
        if job.prefix:
            _write_features(job, by_task[tasks[0]], labels)


def _classify(job: Job, by_task: dict[str, Settings], folder: Path, gold: np.ndarray | None) -> np.ndarray:
    """Trains and reports on every classifier, and returns the last one's predictions."""
    folders = {task: Workdir(folder / task if len(by_task) > 1 else folder) for task in by_task}
    results = {task: train_and_evaluate(settings, folders[task].path) for task, settings in by_task.items()}
    report = ""
    for classifier in job.classifiers:
        workdir = folders[classifier.task]
        outputs = np.load(workdir.head(classifier.head).predictions / f"{job.held_out}.npy").astype(np.float64)
        classes = np.array(list(map(float, workdir.read().labels)))
        predicted = classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0]
        report += report_block(
            classifier, gold, predicted, results[classifier.task]["heads"][classifier.head].get("ranking")
        )
        if job.predicts:
            np.savetxt(f"{job.entries['predict file']}_predicted_{classifier.name}.label", predicted)
        if classifier.saved_as and "joblib" not in classifier.options:
            # A Flax head is saved as a copy of the work folder, in which it is the default head.
            saved = Workdir(_copy(workdir.path, Path(classifier.saved_as), "run.json")).results_file
            write_json(saved, read_json(saved) | {"head": classifier.head})
    print(report, end="")
    if path := job.entries.get("classifier report"):
        Path(path).write_text(report, "utf-8")
    return predicted


def _write_features(job: Job, settings: Settings, labels: dict[str, np.ndarray]) -> None:
    store = prepare(settings)
    if "csv" in job.formats:
        Csv().check(sum(len(split.labels) for split in store.splits.values()), store.blocks, settings.limits.to_dict())
    labels = {name: labels.get(name, np.zeros(len(split.labels))) for name, split in store.splits.items()}
    classes = np.unique(np.concatenate(list(labels.values()))).tolist()
    scalings = {
        block: fit_scaling(store.splits["train"].matrix(block), block, settings.model) for block in store.blocks
    }
    for name, split in store.splits.items():
        blocks = [scaled(split.matrix(block), scaling) for block, scaling in scalings.items()]
        matrix = sparse.csr_array(side_by_side(blocks))
        for suffix in job.formats:
            path = Path(f"{job.prefix}_{'train' if name == 'train' else 'test'}Feats.{suffix}")
            write_features(path, matrix, labels[name], classes)
    write_descriptions(Path(f"{job.prefix}_trainFeats_feat_descrips.desc"), job, store.pipeline().extractors)


def _copy(folder: Path, target: Path, marker: str) -> Path:
    """Copies a folder. An existing target is replaced only if it is an earlier copy, which has the file `marker`."""
    if target.exists():
        if not (target / marker).is_file():
            raise UserError(f"{target} is in the way, and lingtext did not write it. Move it, or name another place.")
        shutil.rmtree(target)
    return Path(shutil.copytree(folder, target))

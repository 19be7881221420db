"""A run's work folder. docs/architecture.md lists what it holds."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.model_files import read_description, read_tree
from lingtext.core.parallel import PARSING
from lingtext.core.settings import Task, Tree
from lingtext.core.storage import file_lock, read_json, read_versioned
from lingtext.core.version import FORMAT
from lingtext.evaluation.metrics import Scores
from lingtext.evaluation.results import HeadResults, RunResults
from lingtext.evaluation.scored import Kinship, ScoredSplit

_LOCK, _TUNING = ".lock", "tuning"
FOLDS = "folds"  # the split that pools the test rows of a cross-validation


def read_record(path: Path) -> Any:
    """Reads one of the arrays or JSON files in which a run records its rows and its results, or a head's model."""
    try:
        if not path.suffix:
            return read_tree(path)
        if path.suffix == ".npy":
            with PARSING:  # NumPy parses the file's header with `ast`
                return np.load(path)
        return read_json(path)
    except (ValueError, EOFError, FileNotFoundError) as error:
        problem = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        raise UserError(f"{path} is {problem}. Repeat the command that trained this run, to write it again.") from None


def is_readable(path: Path) -> bool:
    try:
        read_record(path)
    except UserError:
        return False
    return True


class HeadFolder:
    """The paths of one head's files in a work folder."""

    def __init__(self, workdir: Path, shared: Path, name: str) -> None:
        self._where = workdir, shared, name
        self.checkpoints = shared / "checkpoints" / name  # only a Flax head has any
        self.tensorboard = workdir / "tensorboard" / name
        self.model = workdir / "heads" / name / "model"  # the finished head, as a saved model
        self.predictions = workdir / "heads" / name / "predictions"
        self.results_file = workdir / "heads" / name / "results.json"
        self.analysis_file = workdir / "heads" / name / "analysis.json"
        self.out_of_fold = workdir / "heads" / name / "out_of_fold.csv"

    def save_outputs(self, split: str, outputs: np.ndarray, offsets: np.ndarray | Sequence[float]) -> None:
        """Saves the head's logits or values for a split, and any offsets that its decision rule adds to them."""
        np.save(self.predictions / f"{split}.npy", outputs)
        (self.predictions / f"{split}.offsets.npy").unlink(missing_ok=True)
        if np.any(offsets):
            np.save(self.predictions / f"{split}.offsets.npy", np.asarray(offsets, np.float32))

    def outputs(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `save_outputs` saved."""
        offsets = self.predictions / f"{split}.offsets.npy"
        outputs = read_record(self.predictions / f"{split}.npy")
        return outputs, read_record(offsets) if offsets.exists() else np.zeros(1, np.float32)

    def finished_results(self) -> HeadResults | None:
        """Returns the head's results, or None if they, its outputs or its model are missing or damaged."""
        if not is_readable(self.results_file):
            return None
        if (results := read_record(self.results_file)).get("is_saved") and not is_readable(self.model):
            return None
        outputs = {*self.predictions.iterdir(), *(self.predictions / f"{split}.npy" for split in results["splits"])}
        return results if all(map(is_readable, outputs)) else None

    @property
    def pretraining(self) -> "HeadFolder":
        workdir, shared, name = self._where
        return HeadFolder(workdir / "pretraining", shared / "pretraining", name)


class Workdir:
    def __init__(self, path: str | Path, shared: Path | None = None) -> None:
        """`shared` is the folder for checkpoints, if it is not `path`. All the hosts of a job write theirs to one."""
        self.path = Path(path)
        self.shared = shared or self.path
        self.run_file = self.path / "run.json"
        self.results_file = self.path / "results.json"
        self.report = self.path / "report.html"
        self.pipeline = self.path / "pipeline"
        self.gold = self.path / "gold"  # each held-out split's labels, as numbers
        self.seen = self.path / "seen.npy"  # the keys of the texts, rows and groups that the model learnt from
        self.parts = self.path / "parts.npy"  # the split of each labelled row of data.train, if any were held out

    @property
    def tuning(self) -> "Workdir":
        """The folder of the first training, for a run that is trained again on all its rows."""
        return Workdir(self.path / _TUNING, self.shared / _TUNING)

    def save_truth(self, split: str, gold: np.ndarray, kinship: Kinship | None) -> None:
        """Saves a held-out split's labels, and how its rows are related."""
        self.gold.mkdir(exist_ok=True)
        np.save(self.gold / f"{split}.npy", gold)
        if kinship:
            np.save(self.gold / f"{split}.kinship.npy", np.array(kinship[:3], np.uint64))

    def scored(self, head: str, split: str, scores: Scores, texts: str = "") -> ScoredSplit:
        """Reads a head's outputs on a held-out split, with the truth. `scores` are those of its results."""
        task, labels = Task(Workdir(self.shared).saved()["config"]["task"]), list(scores.get("classes", []))
        gold, kinship = read_record(self.gold / f"{split}.npy"), self.kinship(split, "groups" in scores)
        return ScoredSplit(
            task, texts, labels, gold, *self.head(head).outputs(split), kinship, scores.get("none_label", "")
        )

    def kinship(self, split: str, has_groups: bool) -> Kinship | None:
        """Reads how a held-out split's rows are related. Returns None if the folder has no record of that."""
        if not (path := self.gold / f"{split}.kinship.npy").exists():
            return None
        units, is_copy, in_known_group = read_record(path)
        return Kinship(units, is_copy > 0, in_known_group > 0, has_groups)

    def record(self) -> np.ndarray | None:
        """Returns the sorted keys of all that the model was trained or selected on. An export has none."""
        return np.sort(read_record(self.seen)) if self.seen.exists() else None

    def head(self, name: str) -> HeadFolder:
        return HeadFolder(self.path, self.shared, name)

    def saved(self) -> Tree:
        """Returns `run.json` as plain dicts, without importing any plug-in."""
        if (self.path / "sweep.json").exists():
            raise UserError(f"{self.path} holds a sweep. Once it has ended, its model is in {self.path / 'best'}.")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file, and this needs the folder of a model that lingtext trained.")
        if not self.run_file.is_file():
            raise UserError(f"{self.path} is not a lingtext work folder or model: it has no run.json or model.json.")
        run = read_versioned(self.run_file, FORMAT)
        return read_description(self.path, self.run_file.name) if run["format"] > 2 or "crc32" in run else run

    def holds_other_files(self) -> bool:
        """Returns whether the path is taken by something that is not a run."""
        names = {entry.name for entry in self.path.glob("*")} - {_LOCK, _TUNING, "run.json.part"}
        return not self.run_file.exists() and (bool(names) or self.path.is_file())

    def finished_results(self) -> RunResults | None:
        """Returns the run's results, or None if they or another record of the run are missing or damaged."""
        if not is_readable(self.results_file):
            return None
        results = read_record(self.results_file)
        records = {*self.path.glob("*.npy"), *self.gold.glob("*"), *(self.gold / f"{s}.npy" for s in results["splits"])}
        is_whole = all(map(is_readable, records)) and all(
            self.head(name).finished_results() for name in results["heads"]
        )
        return results if is_whole else None

    def is_in_use(self) -> bool:
        """Returns whether a process is training in this folder."""
        try:
            with file_lock(self.path / _LOCK, blocking=False):
                return False
        except TimeoutError:
            return True

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder against other processes. The system releases the lock even if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = file_lock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0.5)  # `is_in_use` holds it for an instant
        except TimeoutError:
            raise UserError(f"Another lingtext process is training in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

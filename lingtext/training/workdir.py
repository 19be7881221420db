"""A run's folder. docs/architecture.md lists what it holds."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.blocks import Block
from lingtext.data.store import Store
from lingtext.errors import UserError
from lingtext.storage import read_json, write_json

FORMAT = 1
_LOCK = ".lock"


@dataclasses.dataclass
class Run:
    """What `run.json` says."""

    config: ConfigDict
    labels: list[str]
    blocks: list[Block]
    inputs: dict[str, str]  # digests of the data and the tools


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.run_file = self.path / "run.json"
        self.results_file = self.path / "results.json"
        self.pipeline = self.path / "pipeline"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    def read(self) -> Run:
        if not self.run_file.is_file():
            raise UserError(f"{self.path} is not a lingtext work folder: it has no run.json.")
        saved = read_json(self.run_file)
        if saved["format"] > FORMAT:
            raise UserError(
                f"{self.path} has format {saved['format']}; this lingtext reads up to {FORMAT}. Upgrade it."
            )
        blocks = [Block(**block) for block in saved["blocks"]]
        return Run(configs.resolve(saved["config"]), saved["labels"], blocks, saved["inputs"])

    def check_free_for(self, config: ConfigDict, inputs: dict[str, str]) -> None:
        """Refuses a folder that holds anything but this same run."""
        if not self.run_file.exists():
            if self.path.exists() and {entry.name for entry in self.path.iterdir()} - {_LOCK, "run.json.part"}:
                raise UserError(f"{self.path} holds other files. Give --workdir a new or empty folder.")
            return
        run = self.read()
        old, new = configs.identity(run.config), configs.identity(config)
        changes = [f"{key} was {old.get(key)!r}, now {new.get(key)!r}" for key in _differing(old, new)]
        changes = changes or [f"the content of {key} has changed" for key in _differing(run.inputs, inputs)]
        if changes:
            listed = "; ".join(changes[:3]) + "; ..." * (len(changes) > 3)
            raise UserError(f"{self.path} belongs to another run: {listed}.\nGive --workdir a new folder.")

    def finished_results(self, config: ConfigDict) -> dict[str, Any] | None:
        """The results, unless the run has yet to end or its epoch limit has moved."""
        if self.results_file.exists() and self.read().config.train.max_epochs == config.train.max_epochs:
            return read_json(self.results_file)
        return None

    @contextlib.contextmanager
    def claim(self, config: ConfigDict, inputs: dict[str, str], store: Store) -> Iterator[None]:
        """Holds the folder for one process, and gives it all that prediction needs besides weights."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another lingtext process is training in {self.path}.") from None
        try:
            self.check_free_for(config, inputs)  # again: building the store may have taken minutes
            self.results_file.unlink(missing_ok=True)
            model = {"labels": store.labels, "blocks": [dataclasses.asdict(block) for block in store.blocks]}
            write_json(self.run_file, {"format": FORMAT, "config": config.to_dict(), "inputs": inputs, **model})
            if not self.pipeline.exists():
                draft = self.path / "pipeline.part"
                shutil.copytree(store.folder / "pipeline", draft, dirs_exist_ok=True)
                draft.rename(self.pipeline)
            yield
        finally:
            lock.release()


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in old | new if old.get(key) != new.get(key))

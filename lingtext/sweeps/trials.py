"""A trial is one setting with one seed. Its whole state is on disk, so any process can run or resume it."""

import dataclasses
import logging
import traceback
from pathlib import Path

from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.core.storage import read_json, write_json
from lingtext.workflow.run import train_and_evaluate


@dataclasses.dataclass(frozen=True)
class Trial:
    sweep: Path  # the sweep's folder, as an absolute path
    number: int  # the setting's number in the sweep
    seed: int

    @property
    def name(self) -> str:
        return f"{self.number:03}/seed-{self.seed}"

    @property
    def folder(self) -> Path:
        return self.sweep / "trials" / self.name

    @property
    def failure_file(self) -> Path:
        return self.folder.with_suffix(".failed")

    def settings(self) -> Settings:
        setting = read_json(self.folder.parent / "setting.json")
        return configs.settings_of(read_json(self.sweep / "sweep.json")["config"], setting | {"seed": self.seed})

    def dev_scores(self) -> dict[str, float | None] | None:
        """Returns the dev scores by metric, or None until the trial has finished."""
        path = self.folder / "results.json"
        return read_json(path)["splits"].get("dev") if path.exists() else None

    def failure(self) -> str | None:
        return read_json(self.failure_file) if self.failure_file.exists() else None

    def fail(self, reason: str) -> None:
        write_json(self.failure_file, reason)


def run_trial(trial: Trial) -> str:
    """Trains a trial, in a worker process whose log it redirects. Returns why it failed, or an empty string."""
    if not trial.folder.parent.exists():
        return f"{trial.sweep} must be on a file system that all the workers share."
    logger, handler = logging.getLogger("lingtext"), logging.FileHandler(trial.folder.with_suffix(".log"), "a", "utf-8")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        results = train_and_evaluate(trial.settings(), trial.folder, dev_only=True)
        return "" if "dev" in results["splits"] else "There is no dev set to score it on."
    except Exception as error:  # no failure of one trial may stop the others
        logger.error("%s", traceback.format_exc())
        return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    finally:
        logger.removeHandler(handler)
        handler.close()

"""A trial is one setting with one seed. Its whole state is on disk, so any process can run or resume it."""

import contextlib
import dataclasses
import logging
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.core.storage import read_json, write_json
from lingtext.workdir.folder import is_readable
from lingtext.workflow.bundling import train_together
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
        saved = Settings.from_saved(read_json(self.sweep / "sweep.json")["config"])
        return configs.settings_of(saved, setting | {"seed": self.seed})

    def dev_scores(self) -> dict[str, float | None] | None:
        """Returns the dev scores by metric, or None until the trial has finished and while its results are damaged."""
        path = self.folder / "results.json"
        return read_json(path)["splits"].get("dev") if is_readable(path) else None

    def failure(self) -> str | None:
        return read_json(self.failure_file) if self.failure_file.exists() else None

    def fail(self, reason: str) -> None:
        write_json(self.failure_file, reason)


def run_trials(trials: Sequence[Trial]) -> list[str]:
    """Trains one trial or a bundle of them, in a worker process. Returns why each failed, or an empty string."""
    if not trials[0].folder.parent.exists():
        return [f"{trials[0].sweep} must be on a file system that all the workers share."] * len(trials)
    failures: dict[Trial, str] = {}
    if len(trials) > 1:
        with _recorded(trials, failures):
            errors = train_together({trial.folder: trial.settings() for trial in trials})
            failures |= {trial: str(errors[trial.folder]) for trial in trials if trial.folder in errors}
    for trial in (trial for trial in trials if trial not in failures):
        with _recorded([trial], failures):
            if "dev" not in train_and_evaluate(trial.settings(), trial.folder, dev_only=True)["splits"]:
                failures[trial] = "There is no dev set to score it on."
    return [failures.get(trial, "") for trial in trials]


@contextlib.contextmanager
def _recorded(trials: Sequence[Trial], failures: dict[Trial, str]) -> Iterator[None]:
    """Sends this process's log to the trials' log files. An exception goes no further than into `failures`."""
    logger = logging.getLogger("lingtext")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    handlers = [logging.FileHandler(trial.folder.with_suffix(".log"), "a", "utf-8") for trial in trials]
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    except Exception as error:  # no failure of one trial may stop the others
        logger.error("%s", traceback.format_exc())
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        failures |= dict.fromkeys(trials, reason)
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()

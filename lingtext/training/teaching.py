"""Finds or trains the teacher that a config names."""

import logging
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.data.preflight import fetch_inputs
from lingtext.errors import UserError, naming
from lingtext.training.workdir import Workdir

log = logging.getLogger(__name__)


def with_teacher(config: ConfigDict, train: Callable[[ConfigDict, str], object]) -> ConfigDict:
    """With `distil.teacher` as a folder. One that is a config first learns from this run's data, once."""
    name = config.distil.teacher
    if not name or Path(name).is_dir():
        return config
    if config.hosts.count > 1:
        raise UserError("With several hosts, distil.teacher must be the folder of a model that is already trained.")
    with naming("distil.teacher is not a folder"):
        own = configs.load(name).to_dict()
    if own["distil"]["teacher"]:
        raise UserError(f"The teacher {name} has a teacher of its own. Train it first, and give its folder.")
    data = config.data.to_dict() | {"predict": "", "folds": config.data.folds if config.data.fold else 0}
    teacher = configs.resolve(own | {"data": data, "task": config.task, "limits": config.limits.to_dict()})
    log.info("The teacher: %s", name)
    folder = configs.default_workdir(name, teacher)
    if not Workdir(folder).results_file.exists():
        fetch_inputs(config)  # a file that only the student needs must not be missed after hours of teaching
    train(teacher, folder)
    log.info("The student.")
    return configs.resolve(config.to_dict(), {"distil.teacher": str(Path(folder).absolute())})

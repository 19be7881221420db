"""Finds or trains the teacher that a config names."""

import logging
from collections.abc import Callable
from pathlib import Path

from lingtext import config as configs
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import Settings
from lingtext.data.splits import sources
from lingtext.extraction.preflight import fetch_inputs
from lingtext.extraction.teacher import Teacher
from lingtext.workdir.folder import Workdir

log = logging.getLogger(__name__)


def with_teacher(settings: Settings, train: Callable[[Settings, str], object]) -> Settings:
    """Returns the settings with `distil.teacher` as a folder. A config that it names is first trained on this data."""
    name = settings.distil.teacher
    if not name or Path(name).is_dir():
        if name and settings.data.folds and not settings.data.fold:
            remedy = "name the teacher's config, so that each fold trains its own"
            rows = sources(settings)["train"].labelled()
            Teacher(settings.distil, settings.task).check_unseen("data.train, which the folds score", rows, remedy)
        return settings
    if settings.hosts.count > 1:
        raise UserError("With several hosts, distil.teacher must be the folder of a model that is already trained.")
    with naming("distil.teacher is not a folder"):
        tree = configs.load(name).to_dict()
    if tree["distil"]["teacher"]:
        raise UserError(f"The teacher {name} has a teacher of its own. Train it first, and give its folder.")
    data = settings.data.to_dict() | {"predict": "", "folds": settings.data.folds if settings.data.fold else 0}
    teacher = configs.settings_of(tree | {"data": data, "task": settings.task, "limits": settings.limits.to_dict()})
    log.info("The teacher: %s", name)
    folder = configs.default_workdir(name, teacher)
    if not Workdir(folder).results_file.exists():
        fetch_inputs(settings)  # so that a missing file of the student's shows before the teacher's training
    train(teacher, folder)
    log.info("The student.")
    return configs.settings_of(settings, {"distil.teacher": str(Path(folder).absolute())})

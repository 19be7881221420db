"""lingtext infodens: runs INFODENS's INI files, and writes its report, feature and prediction files."""

import sys
from pathlib import Path

from lingtext.commands.flags import InfodensFlags
from lingtext.infodens.ini import read_ini
from lingtext.infodens.job import Job
from lingtext.infodens.running import run_job


def run(flags: InfodensFlags) -> None:
    job = Job([read_ini(Path(name)) for name in flags.files or ["testconfig.txt"]])
    run_job(job, flags.overrides, flags.workdir, sys.stdout)

"""A sweep, from a config to its ranking. docs/scaling.md describes its folder."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from lingtext import config as configs
from lingtext.core import hardware
from lingtext.core.errors import UserError, new_job
from lingtext.core.names import check_file_name
from lingtext.core.settings import Settings
from lingtext.core.storage import State, file_lock, read_json, read_versioned, write_json
from lingtext.core.variables import environment_defaults
from lingtext.evaluation.metrics import format_score, metric_of
from lingtext.extraction.store import input_digests
from lingtext.inference.released import incomparable_inputs
from lingtext.sweeps.placing import bundles, can_use_accelerators, changes_extraction
from lingtext.sweeps.ranking import SweepRanking, conclude, standings
from lingtext.sweeps.ray_workers import RayWorkers
from lingtext.sweeps.space import Space
from lingtext.sweeps.trials import Trial
from lingtext.sweeps.workers import LocalWorkers, sparing_tpus
from lingtext.training.stopping import stopping_on_sigterm
from lingtext.workdir.folder import Workdir
from lingtext.workflow.claiming import saved_settings
from lingtext.workflow.run import prepare, ready

log = logging.getLogger(__name__)

FORMAT = 2
# JAX and Ray read these only from the environment. This process extracts and scores, and must leave the GPUs' memory
# to the workers, which inherit the variable and so can share a GPU.
_ENVIRONMENT = hardware.SHARING_A_GPU | {"RAY_USAGE_STATS_ENABLED": "0"}


@new_job()
def sweep(config: ConfigDict | Settings, workdir: str | Path, shard: str = "1/1") -> SweepRanking | None:
    """Runs or resumes a sweep: trains a config with some keys varied, and ranks the trials on dev.

    Args:
        config: A config whose `sweep` group gives the keys to vary and the budget.
        workdir: The sweep's folder. The best trial is copied to its subfolder `best`, and scored on test there.
        shard: "I/N" runs only the I-th of N parts, counting from 1. The last part to end ranks all the trials.

    Returns:
        What ranking.json holds, or None while other shards have yet to end.

    Raises:
        UserError: If the config or the shard is invalid, if there is no dev set, if the folder holds anything but
            this sweep, or if every trial fails.
    """
    check_file_name("The work folder", workdir)
    with environment_defaults(_ENVIRONMENT):
        settings = sparing_tpus(ready, config) if config.distil.teacher else ready(config)
        tokenizer = configs.tokenizer_as_in(Path(workdir), settings.text.tokenizer)
        return _sweep(configs.settings_of(settings, {"text.tokenizer": tokenizer}), Path(workdir).absolute(), shard)


def _sweep(settings: Settings, folder: Path, shard: str) -> SweepRanking | None:
    space, (index, shards) = Space(settings), _parse_shard(shard)
    if not (settings.data.dev or settings.data.dev_share or settings.data.split):
        raise UserError("A sweep ranks its trials on dev, and there is no dev set. Set data.dev or data.dev_share.")
    if settings.hosts.count > 1:
        raise UserError("Each trial of a sweep runs on one host. Use --ray or --shard for several machines.")
    _claim(folder, settings, space)
    log.info("Work folder: %s", folder)

    def shard_file(number: int) -> Path:
        return folder / "shards" / f"{number}-of-{shards}" / "shard.json"

    budget = [settings.sweep.trials, settings.sweep.minutes, space.seeds]
    with Workdir(shard_file(index).parent).held(), stopping_on_sigterm():
        if not changes_extraction(space):
            sparing_tpus(_extract, settings)  # with all the cores; otherwise the first trial to need a store builds it
        _run_trials(settings, space, folder, range(index - 1, space.size, shards), shard_file(index))
        write_json(shard_file(index), read_json(shard_file(index)) | {"spent_budget": budget})
        with file_lock(folder / ".lock"):
            records = [shard_file(number) for number in range(1, shards + 1)]
            if not all(path.exists() and read_json(path).get("spent_budget") == budget for path in records):
                return None
            return conclude(folder, space.seeds, metric_of(settings))


def _extract(settings: Settings) -> None:
    prepare(settings)  # the store stays in the cache, and need not pass between processes


def _parse_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"--shard is {shard!r}, but must be I/N with I from 1 to N, as in 2/8.")
    return int(found[1]), int(found[2])


def _claim(folder: Path, settings: Settings, space: Space) -> None:
    """Refuses a folder that holds anything but this same sweep. Its budget, seeds and limits may grow."""
    plain = configs.settings_of(settings.to_dict() | {"sweep": {}})
    identity = {f"the content of {name}": value for name, value in input_digests(settings).items()}
    identity |= {"what it is over": repr(space.axes), "being a search or a grid": repr(space.is_search)}
    record = folder / "sweep.json"
    if {entry.name for entry in folder.glob("*")} - {".lock", "sweep.json.part"} and not record.exists():
        raise UserError(f"{folder} holds other files. Give --workdir a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / ".lock"):
        saved: State = read_versioned(record, FORMAT) if record.exists() else {"format": FORMAT}
        if record.exists() and (changed := _changes(saved, plain, identity)):
            raise UserError(f"{folder} belongs to another sweep: {changed[0]} has changed. Give --workdir a new one.")
        write_json(record, saved | {"config": plain.to_dict(), "identity": identity})


def _changes(saved: State, settings: Settings, identity: dict[str, str]) -> list[str]:
    """Returns the settings, and then the other parts of a sweep's identity, that differ from its saved record's."""
    if tuple(saved["config"]["plugins"]) != settings.plugins:  # its extractors may then not be registered
        return ["the setting plugins"]
    old, new = (configs.flatten(each.to_dict() | {"limits": {}}) for each in (saved_settings(saved), settings))
    changed = [f"the setting {key}" for key in old | new if old.get(key) != new.get(key)]
    inputs = [name.removeprefix("the content of ") for name in identity]
    unknown = {f"the content of {name}" for name in incomparable_inputs(saved["config"], inputs)}
    others = [name for name, value in identity.items() if saved["identity"].get(name, value) != value]
    return changed + [name for name in others if name not in unknown]


def _run_trials(settings: Settings, space: Space, folder: Path, numbers: range, record: Path) -> None:
    """Runs the unfinished and failed trials. The file `record` keeps the time spent, for a sweep that resumes."""
    started, metric = time.monotonic() - (read_json(record)["seconds"] if record.exists() else 0), metric_of(settings)
    has_another_dev = read_json(folder / "sweep.json")["format"] < 2 and not (settings.data.dev or settings.data.split)

    def unfinished() -> Iterator[list[Trial]]:
        """Yields each setting's trials."""
        for number in numbers:
            path = Trial(folder, number, 0).folder.with_name("setting.json")
            if not path.exists():
                if settings.sweep.minutes and time.monotonic() - started > 60 * settings.sweep.minutes:
                    return
                known = standings(folder, space.seeds, metric) if space.is_search else []
                setting = space.setting(number, [(row["setting"], row["merit"]) for row in known])
                if setting is None:
                    return
                path.parent.mkdir(parents=True, exist_ok=True)
                write_json(path, setting)
            trials = [trial for seed in space.seeds if not (trial := Trial(folder, number, seed)).dev_scores()]
            if trials and has_another_dev:
                raise UserError(
                    f"{folder} was begun by a release that drew another dev set, so no more trials can be ranked with "
                    "its own. Those still open and predict. Give --workdir a new folder."
                )
            yield trials

    def collect() -> None:
        for trial, failure in workers.wait().items():
            if scores := trial.dev_scores():
                log.info("Trial %s: dev %s %s", trial.name, metric, format_score(scores[metric], metric))
            elif failure:
                trial.fail(failure)
                log.warning("Trial %s failed: %s", trial.name, failure)
        write_json(record, {"seconds": time.monotonic() - started})

    write_json(record, {"seconds": time.monotonic() - started})
    asked, running, use_accelerators = settings.sweep.workers, 0, can_use_accelerators(settings, space)
    workers: LocalWorkers | RayWorkers
    if settings.sweep.ray:
        workers = RayWorkers(settings.sweep.ray, asked, use_accelerators)
    else:
        workers = LocalWorkers(asked, len(numbers) * len(space.seeds), use_accelerators)
    with contextlib.closing(workers):
        for trials in bundles(unfinished(), space, settings.sweep.bundle, workers):
            for trial in trials:
                trial.failure_file.unlink(missing_ok=True)
            workers.start(trials)
            if (running := running + 1) == workers.count:
                collect()  # before the next is chosen, so that a search learns from this one
                running -= 1
        for _ in range(running):
            collect()

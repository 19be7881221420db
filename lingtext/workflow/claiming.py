"""Takes a work folder for one run, and records in it what the run is."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator

import numpy as np

from lingtext import config as configs
from lingtext.core import hosts
from lingtext.core.errors import UserError, writing
from lingtext.core.model_files import write_description
from lingtext.core.settings import Settings, Tree
from lingtext.core.storage import State
from lingtext.evaluation.results import RunResults
from lingtext.extraction.store import Store
from lingtext.heads import heads_of
from lingtext.inference import released
from lingtext.inference.loading import pipeline_of
from lingtext.workdir.folder import Workdir

_MORE_WORK = (".max_epochs", ".max_examples", "log.report_texts", "train.precision")


@contextlib.contextmanager
def claimed(folder: Workdir, settings: Settings, inputs: dict[str, str], store: Store) -> Iterator[Workdir]:
    """Locks the work folder, and yields the folder that this host is to write to.

    Every host computes the same results, so all but the first write them to a temporary folder. Only checkpoints go
    to the shared folder from every host.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(writing(folder.path))
        with hosts.together():
            if hosts.index == 0:
                stack.enter_context(folder.held())
                _write_run(folder, settings, inputs, store)
        with hosts.together():
            if not folder.run_file.exists():
                raise UserError(f"{folder.path} must be on a file system that all the hosts share.")
        if hosts.index:
            folder = Workdir(stack.enter_context(tempfile.TemporaryDirectory()), folder.path)
        for split, kinship in store.kinship.items():
            folder.save_truth(split, store.gold(split), kinship)
        yield folder
        hosts.from_each(True)  # the others may go on to read what the first has written


def check_free_for(folder: Workdir, settings: Settings, inputs: dict[str, str]) -> None:
    """Refuses a folder that holds anything but this same run."""
    if folder.holds_other_files():
        raise UserError(f"{folder.path} holds other files. Give --workdir a new or empty folder.")
    if not folder.run_file.exists():
        return
    saved, new = folder.saved(), configs.identity(settings)
    old = new | {"plugins": tuple(saved["config"]["plugins"])}
    if old == new:  # with other plug-ins, the saved config may name extractors that are not registered
        old = configs.identity(saved_settings(saved))
    changes = [f"{key} was {old.get(key)!r}, now {new.get(key)!r}" for key in _differing(old, new)]
    changes = changes or [f"the content of {name} has changed" for name in changed_inputs(saved, inputs)]
    if changes:
        listed = "; ".join(changes[:3]) + ("; ..." if len(changes) > 3 else "")
        # A shipped config may have changed since an earlier version began this run.
        or_go_on = f", or go on with that run by --config={folder.run_file}" if old != new else ""
        raise UserError(f"{folder.path} belongs to another run: {listed}.\nGive --workdir a new folder{or_go_on}.")


def finished_results(folder: Workdir, settings: Settings) -> RunResults | None:
    """Returns the results of a finished run, or None if there is work left to do.

    There is work left after a change to `max_epochs`, `max_examples`, `log.report_texts` or `train.precision`.
    """
    if not (results := folder.finished_results()):
        return None
    changed = _differing(*(configs.flatten(each.to_dict()) for each in (saved_settings(folder.saved()), settings)))
    return None if any(key.endswith(_MORE_WORK) for key in changed) else released.results_of(folder, results)


def saved_settings(run: State) -> Settings:
    """Returns the settings that a run saved, with any options that have been added since. It imports no plug-in."""
    return configs.settings_of(Settings.from_saved(run["config"]), import_plugins=False)


def changed_inputs(run: State, inputs: dict[str, str]) -> list[str]:
    """Returns the names of the inputs whose digests differ from those that a run saved."""
    unknown = released.incomparable_inputs(run["config"], run["inputs"])
    return [name for name in _differing(run["inputs"], inputs) if name not in unknown]


def _differing(old: Tree, new: Tree) -> list[str]:
    return sorted(key for key in old | new if old.get(key) != new.get(key))


def _write_run(folder: Workdir, settings: Settings, inputs: dict[str, str], store: Store) -> None:
    check_free_for(folder, settings, inputs)  # a second time, since building the store may have taken minutes
    if folder.pipeline.exists() and not store.pipeline().is_like(pipeline_of(folder.path)):
        raise UserError(
            f"{folder.path} cannot go on: its features were extracted again, and came out otherwise than those "
            "that it has learnt from. It still predicts. Give --workdir a new folder."
        )
    folder.results_file.unlink(missing_ok=True)
    if folder.run_file.exists():
        if store.parts is not None:  # a folder that is upgraded must have them on record before its format says so
            np.save(folder.parts, store.parts)
        released.upgrade(folder)
    run = {"config": settings.to_dict(), "inputs": inputs, "labels": store.labels}
    run |= {"heads": list(heads_of(settings)), "plugins": {name: inputs[name] for name in settings.plugins}}
    write_description(folder.path, run | {"blocks": list(map(dataclasses.asdict, store.blocks))}, folder.run_file.name)
    if store.parts is not None:
        np.save(folder.parts, store.parts)
    if (record := Workdir(store.folder).seen).exists():
        shutil.copyfile(record, folder.seen)
    if folder.pipeline.exists():
        return
    draft = folder.path / "pipeline.part"
    shutil.copytree(store.folder / "pipeline", draft, dirs_exist_ok=True)
    draft.rename(folder.pipeline)

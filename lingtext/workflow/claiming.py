"""Takes a work folder for one run, and writes into it all that prediction needs besides the weights."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator

import numpy as np

from lingtext.core.errors import UserError, writing
from lingtext.core.settings import Settings
from lingtext.core.storage import write_json
from lingtext.core.version import FORMAT
from lingtext.extraction.store import Store
from lingtext.features.pipeline import Pipeline
from lingtext.inference.workdir import FOLDS, Workdir
from lingtext.training import hosts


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
            folder.save_truth(split, store.splits[split].labels, kinship)
        yield folder
        hosts.from_each(True)  # the others may go on to read what the first has written


def _write_run(folder: Workdir, settings: Settings, inputs: dict[str, str], store: Store) -> None:
    folder.check_free_for(settings, inputs)  # a second time, since building the store may have taken minutes
    if folder.pipeline.exists() and not store.pipeline().is_like(Pipeline.load(folder.pipeline)):
        raise UserError(
            f"{folder.path} cannot go on: its features were extracted again, and came out otherwise than those "
            "that it has learnt from. It still predicts. Give --workdir a new folder."
        )
    folder.results_file.unlink(missing_ok=True)
    if folder.run_file.exists() and folder.saved()["format"] < FORMAT:
        _prepare_to_go_on(folder, store)
    model = {"labels": store.labels, "blocks": [dataclasses.asdict(block) for block in store.blocks]}
    write_json(folder.run_file, {"format": FORMAT, "config": settings.to_dict(), "inputs": inputs, **model})
    if store.parts is not None:
        np.save(folder.parts, store.parts)
    for record in (folder.seen, folder.seen_rows):
        if (store.folder / record.name).exists():
            shutil.copyfile(store.folder / record.name, record)
    if folder.pipeline.exists():
        return
    draft = folder.path / "pipeline.part"
    shutil.copytree(store.folder / "pipeline", draft, dirs_exist_ok=True)
    draft.rename(folder.pipeline)


def _prepare_to_go_on(folder: Workdir, store: Store) -> None:
    """Readies a folder of an earlier format, whose run is about to go on in this one."""
    if store.parts is not None:  # they must be on record before the format says so
        np.save(folder.parts, store.parts)
    shutil.rmtree(folder.path / FOLDS, ignore_errors=True)  # its folds would overlap those that are drawn now

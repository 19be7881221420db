"""Opens one head of a work folder or an exported model."""

from typing import Any

from lingtext.errors import UserError
from lingtext.heads import MatrixHead, NetworkHead, heads_of
from lingtext.training.matrices import MatrixModel
from lingtext.training.network_model import NetworkModel
from lingtext.training.workdir import Run, Workdir


def open_head(workdir: Workdir, run: Run, name: str, step: int | None = None) -> Any:
    """A MatrixModel or a NetworkModel: the checkpoint at `step`, or the one that did best on dev."""
    heads, place = heads_of(run.config), workdir.head(name)
    if name not in heads:
        raise UserError(f"{workdir.path} has no head {name!r}. It has {', '.join(heads)}.")
    head, is_saved = heads[name], (place.model / "state.json").exists()
    if step is not None and not place.checkpoints.is_dir() and (is_saved or isinstance(head, MatrixHead)):
        raise UserError(f"{workdir.path} keeps no checkpoints of the head {name}, so there is no step to choose.")
    if isinstance(head, MatrixHead):
        if not head.can_be_saved:
            raise UserError(f"The head {name} is for comparison only, and was not saved. See {place.predictions}.")
        if not is_saved:
            raise UserError(f"The head {name} has not been trained yet.")
        return MatrixModel.load(place.model, head, run.blocks, len(run.labels))

    assert isinstance(head, NetworkHead)
    if not (is_saved or place.checkpoints.is_dir()):
        raise UserError(f"{workdir.path} has no checkpoint yet: its first epoch has not ended.")
    return NetworkModel.load(place, run, head, step)

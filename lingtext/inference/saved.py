"""Opens one head of a work folder or an exported model."""

from lingtext.core.errors import UserError
from lingtext.core.storage import load_state
from lingtext.evaluation.calibration import Reading
from lingtext.heads import Ensemble, MatrixHead, NetworkHead, heads_of
from lingtext.inference.backend import Backend
from lingtext.inference.ensemble_model import EnsembleModel, Mix
from lingtext.inference.flax_model import FlaxModel
from lingtext.inference.matrix_model import MatrixModel
from lingtext.inference.workdir import Run, Workdir

HeadModel = MatrixModel | FlaxModel | EnsembleModel


def open_head(workdir: Workdir, run: Run, name: str, backend: Backend, step: int | None = None) -> HeadModel:
    """Opens the checkpoint at `step`, or the one that did best on dev."""
    heads, place = heads_of(run.settings), workdir.head(name)
    if name not in heads:
        raise UserError(f"{workdir.path} has no head {name!r}. It has {', '.join(heads)}.")
    head, is_saved = heads[name], (place.model / "state.json").exists()
    if step is not None and not place.checkpoints.is_dir() and (is_saved or not isinstance(head, NetworkHead)):
        raise UserError(f"{workdir.path} keeps no checkpoints of the head {name}, so there is no step to choose.")
    if isinstance(head, MatrixHead) and not head.can_be_saved:
        raise UserError(f"The head {name} is for comparison only, and was not saved. See {place.predictions}.")
    if not (is_saved or isinstance(head, NetworkHead)):
        raise UserError(f"The head {name} has not been trained yet.")
    if isinstance(head, Ensemble):
        saved = load_state(place.model)
        members = {member: open_head(workdir, run, member, backend) for member in saved["weights"]}
        return EnsembleModel(Mix(saved["weights"], Reading(**saved["reading"])), members)
    if isinstance(head, MatrixHead):
        return MatrixModel.load(place.model, head, run.blocks, len(run.labels))

    assert isinstance(head, NetworkHead)
    if not (is_saved or place.checkpoints.is_dir()):
        raise UserError(f"{workdir.path} has no checkpoint yet: its first epoch has not ended.")
    return FlaxModel.load(place, run, head, step, backend)

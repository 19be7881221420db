"""Opens one head of a work folder or an exported model."""

from lingtext.core.errors import UserError
from lingtext.core.storage import load_state
from lingtext.evaluation.calibration import Calibration
from lingtext.heads import Ensemble, MatrixHead, NetworkHead, heads_of
from lingtext.inference.backend import Backend
from lingtext.inference.ensemble_model import EnsembleModel, HeadModel, Mix
from lingtext.inference.flax_model import FlaxModel
from lingtext.inference.matrix_model import MatrixModel
from lingtext.inference.workdir import Run, Workdir


def open_head(workdir: Workdir, run: Run, name: str, backend: Backend, step: int | None = None) -> HeadModel:
    """Returns a trained head. For a Flax head, `step` selects a checkpoint other than the best on dev."""
    heads, folder = heads_of(run.settings), workdir.head(name)
    if name not in heads:
        raise UserError(f"{workdir.path} has no head {name!r}. It has {', '.join(heads)}.")
    head, is_saved = heads[name], (folder.model / "state.json").exists()
    if step is not None and not folder.checkpoints.is_dir() and (is_saved or not isinstance(head, NetworkHead)):
        raise UserError(f"{workdir.path} keeps no checkpoints of the head {name}, so there is no step to choose.")
    if isinstance(head, MatrixHead) and not head.can_be_saved:
        raise UserError(f"The head {name} is for comparison only, and was not saved. See {folder.predictions}.")
    if not (is_saved or isinstance(head, NetworkHead)):
        raise UserError(f"The head {name} has not been trained yet.")
    if isinstance(head, Ensemble):
        saved = load_state(folder.model)
        members = {member: open_head(workdir, run, member, backend) for member in saved["weights"]}
        return EnsembleModel(Mix(saved["weights"], Calibration(**saved["reading"])), members)
    if isinstance(head, MatrixHead):
        return MatrixModel.load(folder.model, head, run)

    assert isinstance(head, NetworkHead)
    if not (is_saved or folder.checkpoints.is_dir()):
        raise UserError(f"{workdir.path} has no checkpoint yet: its first epoch has not ended.")
    return FlaxModel.load(folder, run, head, step, backend)

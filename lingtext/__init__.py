"""lingtext trains text classifiers on learned and engineered features together."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lingtext.errors import UserError

if TYPE_CHECKING:
    from lingtext.classifier import Classifier

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def load(path: str | Path, step: int | None = None) -> Classifier:
    """Opens the model in a work folder: the checkpoint at `step`, or the one that did best on dev."""
    from lingtext.classifier import Classifier  # here, so that importing lingtext does not import JAX

    return Classifier(path, step)

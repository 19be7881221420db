"""lingtext trains text classifiers on learned and engineered features together."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lingtext.errors import UserError

if TYPE_CHECKING:
    from lingtext.classifier import Classifier
    from lingtext.estimators import TextClassifier, TextFeatures, TextRegressor

__version__ = "0.1.0"
__all__ = ["TextClassifier", "TextFeatures", "TextRegressor", "UserError", "load"]


def load(path: str | Path, step: int | None = None, head: str | None = None, plugins: Sequence[str] = ()) -> Classifier:
    """Opens the model in a work folder or an export. The head and the checkpoint default to those that did best on dev.

    `plugins` are files to import in place of those that it was trained with.
    """
    from lingtext.classifier import Classifier  # here, so that importing lingtext stays quick

    return Classifier(path, step, head, plugins)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lingtext' has no attribute {name!r}")
    from lingtext import estimators

    return getattr(estimators, name)

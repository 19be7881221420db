"""lingtext trains text classifiers on learned and engineered features together."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lingtext.core.errors import UserError
from lingtext.core.version import __version__ as __version__

if TYPE_CHECKING:
    from lingtext.classifier import Classifier
    from lingtext.estimators import TextClassifier, TextFeatures, TextRegressor
    from lingtext.inference.explaining import Explanation
    from lingtext.report.comparing import Scored, compare
    from lingtext.sweeps.sweep import sweep
    from lingtext.workflow.run import prepare, train_and_evaluate

__all__ = [
    "Classifier",
    "Explanation",
    "Scored",
    "TextClassifier",
    "TextFeatures",
    "TextRegressor",
    "UserError",
    "compare",
    "load",
    "prepare",
    "sweep",
    "train_and_evaluate",
]
# Where they live. Each is imported on first use, so that importing lingtext stays quick.
_MODULES = {"Classifier": "classifier", "Explanation": "inference.explaining", "sweep": "sweeps.sweep"}
_MODULES |= dict.fromkeys(("TextClassifier", "TextFeatures", "TextRegressor"), "estimators")
_MODULES |= dict.fromkeys(("Scored", "compare"), "report.comparing")
_MODULES |= dict.fromkeys(("prepare", "train_and_evaluate"), "workflow.run")


def load(
    path: str | Path,
    step: int | None = None,
    head: str | None = None,
    plugins: Sequence[str] = (),
    encoder_dtype: str = "",
) -> Classifier:
    """Opens the model in a work folder or an export. The head and the checkpoint default to those that did best on dev.

    `plugins` are files to import in place of those that it was trained with, and `encoder_dtype` replaces the
    `dtype` of its pretrained encoders.
    """
    from lingtext.classifier import Classifier

    return Classifier(path, step, head, plugins, encoder_dtype)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lingtext' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lingtext.{_MODULES[name]}"), name)

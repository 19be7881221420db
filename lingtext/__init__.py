"""lingtext trains text classifiers on learned and engineered features together."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lingtext.core.errors import UserError
from lingtext.core.version import __version__ as __version__

if TYPE_CHECKING:
    from threading import Event

    from lingtext.core.eviction import CacheUsage
    from lingtext.estimators import TextClassifier, TextFeatures, TextRegressor
    from lingtext.inference.classifier import Classifier
    from lingtext.inference.explanation import Explanation, Feature, Reason, Span, Word
    from lingtext.labelling.auditing import audit
    from lingtext.labelling.suggesting import suggest
    from lingtext.report.comparing import Scored, compare
    from lingtext.studies.studying import study
    from lingtext.sweeps.auto import auto
    from lingtext.sweeps.sweep import sweep
    from lingtext.workflow.run import prepare, train_and_evaluate

__all__ = [
    "CacheUsage",
    "Classifier",
    "Explanation",
    "Feature",
    "Reason",
    "Scored",
    "Span",
    "TextClassifier",
    "TextFeatures",
    "TextRegressor",
    "UserError",
    "Word",
    "audit",
    "auto",
    "cache",
    "compare",
    "load",
    "prepare",
    "serve",
    "study",
    "suggest",
    "sweep",
    "train_and_evaluate",
]
# The module of each name. It is imported on first use, so that importing lingtext stays quick.
_MODULES = {
    "CacheUsage": "core.eviction",
    "Classifier": "inference.classifier",
    "Explanation": "inference.explanation",
    "Feature": "inference.explanation",
    "Reason": "inference.explanation",
    "Span": "inference.explanation",
    "Word": "inference.explanation",
    "Scored": "report.comparing",
    "TextClassifier": "estimators",
    "TextFeatures": "estimators",
    "TextRegressor": "estimators",
    "audit": "labelling.auditing",
    "auto": "sweeps.auto",
    "compare": "report.comparing",
    "prepare": "workflow.run",
    "study": "studies.studying",
    "suggest": "labelling.suggesting",
    "sweep": "sweeps.sweep",
    "train_and_evaluate": "workflow.run",
}
# These modules need the whole package, and not only lingtext-predict.
_TRAINING_MODULES = (
    "estimators",
    "labelling.auditing",
    "studies.studying",
    "sweeps.auto",
    "sweeps.sweep",
    "workflow.run",
)


def load(
    path: str | Path,
    step: int | None = None,
    head: str | None = None,
    plugins: Sequence[str] = (),
    encoder_dtype: str = "",
) -> Classifier:
    """Opens a trained model.

    Args:
        path: A run's work folder, an exported model, or a supervised fastText .bin or .ftz file.
        step: The checkpoint to open. The default is the one that scored best on dev.
        head: The name of the head to open. The default is the one that scored best on dev.
        plugins: Python files to import instead of the plug-ins that the model was trained with.
        encoder_dtype: "float32", "bfloat16", "int16" or "int8", to replace the `dtype` of the model's encoders.

    Returns:
        The model, ready to predict, evaluate and explain.

    Raises:
        UserError: If the folder holds no such model, head or checkpoint, if a plug-in is missing or has changed, or
            if the model needs a package that is not installed.
    """
    from lingtext.inference.classifier import Classifier

    return Classifier(path, step, head, plugins, encoder_dtype)


def serve(
    model: Classifier | str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    on_ready: Callable[[str], object] | None = None,
    stop: Event | None = None,
    allow_host: Sequence[str] = (),
    allow_origin: Sequence[str] = (),
) -> None:
    """Answers HTTP requests as `lingtext serve` does, until it is stopped. It needs the `serve` extra.

    Args:
        model: A loaded model, or a path that `load` takes.
        host: The address to listen on.
        port: The port to listen on. 0 takes any free port.
        workers: How many processes answer requests. With more than 1, they are forked from this one.
        on_ready: Is called with the server's URL once the model is warm. By default the URL is printed.
        stop: Setting this event stops the server. So do SIGTERM and SIGINT, if it runs in the main thread.
        allow_host: The names that a request's Host header may have besides localhost, or `["*"]` for all. A server
            that listens beyond loopback checks that header only if there are some.
        allow_origin: The sites whose pages may call the server, such as `https://example.org`, or `["*"]` for all.

    Raises:
        UserError: If the model cannot be opened, the port cannot be used, or the extra is not installed.
    """
    from lingtext.serving import server

    opened = load(model) if isinstance(model, str | Path) else model
    server.serve(opened, host, port, workers, on_ready, stop, allow_host, allow_origin)


def cache(clear: bool = False) -> CacheUsage:
    """Measures the cache folder, as `lingtext cache` does.

    Args:
        clear: First removes every entry that no running process is using. Downloads are kept.

    Returns:
        The cache's folder, its limit and the size of what it holds.

    Raises:
        UserError: If `$LINGTEXT_MAX_CACHE_GB` is not a number.
    """
    from lingtext.core.cache import cache_dir
    from lingtext.core.eviction import usage

    return usage(cache_dir(), clear)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lingtext' has no attribute {name!r}")
    if _MODULES[name] in _TRAINING_MODULES:
        from lingtext.core.installation import require_jax

        require_jax(f"lingtext.{name}")
    return getattr(importlib.import_module(f"lingtext.{_MODULES[name]}"), name)

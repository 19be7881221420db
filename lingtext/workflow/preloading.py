"""Imports the training loop while a child process extracts the features, since the imports take about two seconds."""

import functools
import importlib
from collections.abc import Callable

import pyarrow as pa

from lingtext.core.children import can_fork, run_in_child
from lingtext.core.parallel import cores
from lingtext.core.settings import Settings
from lingtext.features.encoders import Pretrained
from lingtext.features.learned import Learned
from lingtext.features.pipeline import Pipeline
from lingtext.heads import NetworkHead, heads_of
from lingtext.text.hashing import hash_strings

_SLOW_IMPORTS = ("jax", "flax.nnx", "lingtext.training.loop", "scipy.optimize")


def extract_while_importing(settings: Settings, extract: Callable[[], None]) -> None:
    """Calls `extract`, which must leave its result in files. That is done in a child process if it saves time."""
    needs_loop = any(isinstance(head, NetworkHead) for head in heads_of(settings).values())
    if needs_loop and cores() > 1 and can_fork() and not _runs_other_code(settings):
        imports = [functools.partial(importlib.import_module, name) for name in _SLOW_IMPORTS]
        run_in_child(extract, [*imports, _start_arrow_and_numba])
    else:
        extract()


def _start_arrow_and_numba() -> None:
    """Makes an array and calls a kernel, since each library finishes its own imports at its first use."""
    hash_strings(pa.array([""]))


def _runs_other_code(settings: Settings) -> bool:
    """Returns whether extraction runs a teacher, a network, TensorFlow or a plug-in, which a fork might break."""
    pipeline = Pipeline(settings.text, settings.features)
    parts = [pipeline.tokenizer, *pipeline.extractors.values()]
    return (
        bool(settings.distil.teacher or settings.plugins)
        or "tfds:" in repr(settings)
        or any(isinstance(part, Pretrained | Learned) or not part.__module__.startswith("lingtext.") for part in parts)
    )

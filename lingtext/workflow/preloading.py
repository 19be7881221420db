"""Imports the training loop on a spare core while the data is read, since JAX, Flax and Orbax take a second or two."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lingtext.core.parallel import cores
from lingtext.core.settings import Settings
from lingtext.features.backend import BackedExtractor
from lingtext.features.pipeline import Pipeline
from lingtext.heads import NetworkHead, heads_of
from lingtext.kernels.hashing import hash_runs

_SWITCH_SECONDS = 0.0003


@contextlib.contextmanager
def importing_loop(settings: Settings) -> Iterator[None]:
    """Runs the import during the block, if the run has a Flax head and the block cannot import JAX itself.

    Two threads that import one package can deadlock. If the import fails, it fails again where the loop is needed.
    """
    is_needed = any(isinstance(head, NetworkHead) for head in heads_of(settings).values())
    with ThreadPoolExecutor(1, "lingtext") as pool:
        if is_needed and cores() > 1 and not _may_import_jax(settings):
            pool.submit(_import_loop)
        yield


def _import_loop() -> None:
    # The reading thread needs the GIL after each call of Arrow, and by default would wait 5 ms for it each time.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        # Numba sets itself up at the first call of any kernel, which the reading thread will make next.
        hash_runs(np.zeros(0, np.uint64), np.zeros(1, np.int64))
        for module in ("lingtext.training.loop", "scipy.optimize"):
            importlib.import_module(module)
    finally:
        sys.setswitchinterval(interval)


def _may_import_jax(settings: Settings) -> bool:
    """Returns whether extraction runs a teacher, a network, TensorFlow, or code that is not lingtext's."""
    pipeline = Pipeline(settings.text, settings.features)
    parts = [pipeline.tokenizer, *pipeline.extractors.values()]
    return (
        bool(settings.distil.teacher or settings.plugins)
        or "tfds:" in repr(settings)
        or any(isinstance(part, BackedExtractor) or not part.__module__.startswith("lingtext.") for part in parts)
    )

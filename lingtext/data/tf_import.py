"""Imports TensorFlow on demand, since it takes seconds to import and may not be installed."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.variables import environment_with

if TYPE_CHECKING:
    import tensorflow

_IMPORTING = threading.Lock()


def import_tensorflow(if_absent: str) -> ModuleType:
    """Imports TensorFlow without its start-up messages, or raises a UserError with the message `if_absent`.

    The visible devices are left as the calling program set them. Build pipelines under `tf.device("CPU")`, so that
    they leave the accelerators' memory to JAX.
    """
    with _IMPORTING, environment_with({} if "tensorflow" in sys.modules else _quiet_variables()):
        try:
            import tensorflow as tf
        except ImportError:
            raise UserError(if_absent) from None
    return tf


def _quiet_variables() -> dict[str, str]:
    """Returns the variables that silence TensorFlow as it loads. A value that the user has chosen is kept."""
    level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1")
    return {
        # oneDNN announces itself at any log level, and is of no use to an input pipeline.
        "TF_ENABLE_ONEDNN_OPTS": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "0"),
        # Importing JAX sets the level to 1, at which tf.data warns whenever a step is slow to compile.
        "TF_CPP_MIN_LOG_LEVEL": "3" if level == "1" else level,
    }


def as_numpy(dataset: tensorflow.data.Dataset) -> Iterator[tuple[np.ndarray, ...]]:
    """Iterates over a dataset of tuples as NumPy arrays.

    Autotuning is off: its thread sleeps with exponential back-off, which delays the end of the data.
    """
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options).as_numpy_iterator()

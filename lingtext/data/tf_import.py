"""TensorFlow takes seconds to import and may be absent, so only what needs it asks for it."""

import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from lingtext.core.errors import UserError


def import_tensorflow(if_absent: str) -> ModuleType:
    """TensorFlow, quiet and with the accelerators left to JAX."""
    # Importing JAX sets it to 1, at which tf.data warns whenever a step is slow to compile.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it announces itself, and only batches pass through
    try:
        import tensorflow as tf
    except ImportError:
        raise UserError(if_absent) from None
    for kind in ("GPU", "TPU"):
        if tf.config.get_visible_devices(kind):
            tf.config.set_visible_devices([], kind)
    return tf


def as_numpy(dataset: Any) -> Iterator[Any]:
    """Without tf.data's tuner. Its naps keep doubling, and the end of the data would wait for it to wake."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options).as_numpy_iterator()

"""TensorFlow takes seconds to import and may be absent, so only what needs it asks for it."""

import os
from types import ModuleType

from lingtext.errors import UserError


def import_tensorflow(if_absent: str) -> ModuleType:
    """TensorFlow, quiet and with the accelerators left to JAX."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it announces itself, and only batches pass through
    try:
        import tensorflow as tf
    except ImportError:
        raise UserError(if_absent) from None
    for kind in ("GPU", "TPU"):
        if tf.config.get_visible_devices(kind):
            tf.config.set_visible_devices([], kind)
    return tf

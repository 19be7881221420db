"""Pickles a loaded model with its weights, so that the copy needs no files except those of any plug-ins.

What a model builds on first use, such as a compiled function, is held by a `cached_property`. Those values are left
out, and the copy builds its own.
"""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lingtext.core.plugins import import_files


def reduced(model: object, kept: tuple[str, ...]) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Returns what a model's `__reduce__` should. `kept` names cached properties to keep, since users change them."""
    left_out = _cached_properties(type(model)) - set(kept)
    pickler = _Pickler(content := io.BytesIO())
    pickler.dump({name: value for name, value in vars(model).copy().items() if name not in left_out})
    # The arrays stay outside the inner pickle, so that Ray can leave them in a machine's shared memory.
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in pickler.buffers]
    return _restored, (type(model), pickler.plugins, content.getvalue(), arrays)


def _restored(cls: type, plugins: dict[str, str], content: bytes, arrays: list[np.ndarray]) -> object:
    import_files(path for module, path in plugins.items() if module not in sys.modules)
    model: object = object.__new__(cls)
    vars(model).update(pickle.loads(content, buffers=arrays))
    return model


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        super().__init__(file, pickle.HIGHEST_PROTOCOL, buffer_callback=self.buffers.append)
        self.plugins: dict[str, str] = {}  # the file of each plug-in module that the pickle names

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls.__module__.startswith("lingtext_plugin_"):
            self.plugins[cls.__module__] = str(sys.modules[cls.__module__].__file__)
        if not (left_out := _cached_properties(cls)) or not left_out & getattr(value, "__dict__", {}).keys():
            return NotImplemented
        state = {name: item for name, item in vars(value).copy().items() if name not in left_out}
        return object.__new__, (cls,), state


def _cached_properties(cls: type) -> set[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("lingtext")]
    return {name for base in ours for name, item in vars(base).items() if isinstance(item, functools.cached_property)}

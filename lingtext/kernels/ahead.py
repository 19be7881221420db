"""Shortens a first command's wait for Numba, whose compiler uses one core, by compiling in a second process as well.

`ahead.json` lists the kernels that the usual commands call. Once a command has missed a kernel that only one of its
verb's lists has, the second process works through that list. Its order is roughly the reverse of the command's, so the
two meet in the cache. A list that is out of date only saves less time.
`python -m experiments.kernel_lists` writes the file.
"""

import atexit
import contextlib
import json
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numba import types

from lingtext.core.children import Child
from lingtext.core.memory import without_collecting
from lingtext.core.parallel import cores
from lingtext.kernels import jobs

LISTS = Path(__file__).with_suffix(".json")
_children: list[Child] = []


def call_of(function: Callable[..., object], arguments: Sequence[types.Type]) -> list[Any]:
    """Returns an entry of a list: the kernel's name, and then the type of each argument."""
    return [_name_of(function), *map(_spelt, arguments)]


def start(verb: str, function: Callable[..., object]) -> None:
    """Starts the second process, if the kernel that is about to be compiled shows which list applies."""
    if _children or cores() < 2:
        return
    lists = json.loads(LISTS.read_text("utf-8")).get(verb, {}).values()
    fitting = [calls for calls in lists if any(name == _name_of(function) for name, *_ in calls)]
    if len(fitting) == 1:
        _children.append(Child(_compile_all, fitting[0], environment={}, imports_main=False))
        atexit.register(_children[0].kill)  # or Python would wait for it


def compile_call(name: str, *arguments: Any) -> None:
    """Compiles an entry of a list, or loads it from the cache."""
    kernel = pkgutil.resolve_name(name)
    if hasattr(kernel, "py_func"):
        kernel.compile(tuple(map(_parsed, arguments)))
    else:
        jobs.address_of(kernel, len(arguments))


@without_collecting()
def _compile_all(_: object, calls: list[list[Any]]) -> None:
    for call in calls:
        with contextlib.suppress(Exception):  # the command compiles whatever is missing, and reports any real fault
            compile_call(*call)


def _name_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _spelt(kind: types.Type) -> Any:
    """Returns a scalar's or an array's type as a string, and a tuple's as a list that starts with its class."""
    if isinstance(kind, types.BaseTuple):
        return [_name_of(getattr(kind, "instance_class", tuple)), *map(_spelt, kind)]
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout}{'' if kind.mutable else ' fixed'}"
    return str(kind)


def _parsed(spelt: Any) -> types.Type:
    if isinstance(spelt, list):
        return types.BaseTuple.from_types(list(map(_parsed, spelt[1:])), pkgutil.resolve_name(spelt[0]))
    name, *array = spelt.split()
    return types.Array(getattr(types, name), int(array[0]), array[1], len(array) > 2) if array else getattr(types, name)

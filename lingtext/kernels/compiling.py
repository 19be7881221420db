"""The decorator that compiles a kernel, and keeps the compiled code in the cache folder between runs.

Numba's own cache is not used. It writes beside the source, and notices a change only in a function's own file, although
the compiled code includes every kernel and constant that the function imports.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import _nrt_python
from numba.extending import register_jitable

from lingtext.core.cache import cache_dir, entry_at
from lingtext.core.errors import UserError, notice
from lingtext.core.eviction import trim
from lingtext.core.storage import digest

# The settings of Numba that change the code which it generates, besides those that choose the target.
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML")
_IMPORT = re.compile(r"^ *(?:from (lingtext[\w.]*) import (\([^)]*\)|.*)|import (lingtext[\w.]*))", re.MULTILINE)
_CODE_FILE = "code.pickle"

# Each is given the function and the argument types of a kernel that is called and that the cache lacks.
watchers: list[Callable[[Callable[..., Any], tuple], None]] = []

# Decorates a function that is compiled into the kernels which call it. It must allocate no array, since Numba's
# reference counting is turned off in it: counting the references to its arguments would slow down every call.
helper = register_jitable(_nrt=False, no_cfunc_wrapper=True)
# Decorates a helper whose call would cost more than its work.
inlined = register_jitable(_nrt=False, no_cfunc_wrapper=True, forceinline=True)


def compiled(**options: object) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator like `numba.njit(**options)`, whose functions release the GIL and are cached on disk."""
    options = {"nopython": True, "nogil": True, "boundscheck": None, "no_cfunc_wrapper": True, **options}
    return lambda function: _Kernel(function, {}, options)


def kernel_cache() -> Path:
    """Returns the cache folder that holds compiled code."""
    return Path(os.environ.get("LINGTEXT_KERNEL_CACHE_DIR") or cache_dir()).expanduser()


def target_features() -> set[str]:
    """Returns the instruction sets that kernels are compiled for, such as "avx2". They need not be the host's."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


@functools.cache
def sources_of(module: str) -> dict[str, str]:
    """Returns the digest of each file that a module's kernels can depend on, by the name of its module.

    Those are the module, the modules of lingtext that it imports, and whatever the kernel modules among them import.
    The digests are taken at import, so that if the files are upgraded later, the old code is not cached as the new.
    """
    source = Path(sys.modules[module].__file__ or "").read_text("utf-8")
    digests = {module: hashlib.sha256(source.encode()).hexdigest()}
    if module == __name__ or (module.startswith("lingtext.") and not module.startswith("lingtext.kernels.")):
        return digests
    for parent, names, plain in _IMPORT.findall(source):
        for name in (plain or parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))):
            if name in sys.modules and name != module:
                digests |= sources_of(name)
    return digests


class _Kernel(CPUDispatcher):
    """A function that Numba compiles for each set of argument types, unless the cache has that code."""

    def __init__(self, function: Callable[..., Any], *arguments: dict[str, object]) -> None:
        if function.__closure__:
            raise TypeError(f"{function.__qualname__} is a closure, whose values the cache's key would miss.")
        super().__init__(function, *arguments)
        self.sources = sources_of(function.__module__)

    def _compilation_chain_init_hook(self) -> None:
        """Skips Numba's search of every installed package for extensions, of which no kernel uses any."""

    def get_call_template(self, arguments: tuple, keywords: dict) -> object:
        """Keeps Numba from compiling the kernel again for each constant that another kernel gives it."""
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)

    @global_compiler_lock
    def compile(self, signature: object) -> object:
        """Loads or compiles the code for a signature, and returns its entry point. Numba calls this."""
        types, result_type = sigutils.normalize_signature(signature)
        if tuple(types) not in self.overloads:
            try:
                self._load_or_build(signature, tuple(types), result_type)
            except (OSError, UserError) as error:
                cause = f"The cache cannot be written: {error.strerror}." if isinstance(error, OSError) else error
                notice(f"Kernels are compiled again in each run, which takes some seconds. {cause}")
        return super().compile(signature)

    def _load_or_build(self, signature: object, types: tuple[object, ...], result_type: object) -> None:
        def build(folder: Path) -> None:
            for watcher in watchers:
                watcher(self.py_func, types)
            CPUDispatcher.compile(self, signature)
            if self.overloads[types].library.has_dynamic_globals:
                raise TypeError(f"{self.__qualname__} holds an address or a large global array, so it cannot be saved.")
            # The last part lists the Python environments of the functions that the kernel calls. No kernel calls back
            # into Python, and restoring them would import much of Numba's compiler.
            *parts, _ = _Serializer().reduce(self.overloads[types])
            (folder / _CODE_FILE).write_bytes(serialize.dumps((*parts, ())))

        function = [self.py_func.__module__, self.py_func.__qualname__, self.py_func.__code__.co_firstlineno]
        key = digest([function, list(map(str, (*types, result_type))), self.sources, _toolchain()])
        folder, is_new = entry_at((root := kernel_cache()) / "kernels" / key, build)
        if is_new:
            _trim_once(root)
            return
        _link_allocator()
        result = _Serializer().rebuild(self.targetctx, pickle.loads((folder / _CODE_FILE).read_bytes()))
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.add_overload(result)


class _Serializer(CompileResultCacheImpl):
    """Numba's conversion of compiled code to plain values and back, without its search for a folder to keep them in."""

    def __init__(self) -> None:
        pass


@functools.cache
def _link_allocator() -> None:
    """Tells LLVM where Numba's allocator is, which is all that compiled code needs from outside.

    Numba's own start would also import its whole compiler, and compile the reference counting that each kernel holds.
    """
    for name, address in _nrt_python.c_helpers.items():
        llvmlite.binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _toolchain() -> list[object]:
    """Returns all that decides the compiled code besides its source: the versions, the target and the settings."""
    versions = [sys.version, numba.__version__, llvmlite.__version__, np.__version__]
    settings = [repr(getattr(numba.config, name, None)) for name in _SETTINGS]
    return [versions, cpu_target.target_context.codegen().magic_tuple(), settings]


@functools.cache
def _trim_once(root: Path) -> None:
    """Evicts old cache entries, but only once in a process, since it may compile dozens of small kernels."""
    with contextlib.suppress(UserError):  # a wrong limit is reported by whatever adds a larger entry
        trim(root)

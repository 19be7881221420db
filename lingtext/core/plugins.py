"""Imports plug-ins: files that a config names, and packages with a `lingtext.plugins` entry point.

A plug-in registers its classes as it is imported.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path

from lingtext.core.cache import cache_dir
from lingtext.core.errors import UserError
from lingtext.core.storage import digest, file_digest


def import_files(names: Iterable[str | Path]) -> None:
    """Imports each plug-in file once, and records in the cache that the user has chosen to run it."""
    for name in names:
        path = Path(name).resolve()
        if not os.path.isfile(path) or path.suffix != ".py":
            raise UserError(f"The plug-in {name!s:.300} is not a .py file.")
        with contextlib.suppress(OSError):  # with a read-only cache, the user must name the file each time
            _consent_marker(path).mkdir(parents=True, exist_ok=True)
        module_name = f"lingtext_plugin_{file_digest(path)[:16]}"
        if module_name in sys.modules:
            continue
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[module_name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise UserError(f"The plug-in {name}{where}: {type(error).__name__}: {error}") from error


def _consent_marker(path: Path) -> Path:
    """Returns the cache entry whose existence says that the user has run a file with this content."""
    return cache_dir() / "plugins" / file_digest(path)


def import_for_model(folder: Path, digests: Mapping[str, str]) -> list[str]:
    """Imports the files that a model was trained with, if they are unchanged and the user has run them before."""
    for name, expected in digests.items():
        path = Path(name)
        if path != path.resolve() or path.is_relative_to(folder.resolve()):
            problem = "is not in a place that a model may import from"
        elif not path.is_file():
            problem = "is missing"
        elif file_digest(path) != expected:
            problem = "has changed since training"
        elif not _consent_marker(path).exists():
            problem = "is not one that you have run before"
        else:
            import_files([path])
            continue
        raise UserError(f"This model's plug-in {name} {problem}. Name the file to use with --plugins.")
    return list(digests)


@functools.cache
def import_packages() -> None:
    """Imports every installed package that has a `lingtext.plugins` entry point."""
    for entry in importlib.metadata.entry_points(group="lingtext.plugins"):
        try:
            entry.load()
        except Exception as error:
            raise UserError(f"The plug-in {entry.name} ({entry.value}): {type(error).__name__}: {error}") from error


def code_digest(classes: Iterable[type]) -> str:
    """Returns a digest of the files that define any plug-ins among these classes, for use in cache keys."""
    modules = [sys.modules.get(cls.__module__) for cls in classes if not cls.__module__.startswith("lingtext.")]
    files = [Path(name) for module in modules if (name := getattr(module, "__file__", None))]
    return digest(sorted({file_digest(file) for file in files if file.is_file()})) if files else ""

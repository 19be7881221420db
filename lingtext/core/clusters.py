"""Connects to a Ray cluster that is already running."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator
from types import ModuleType

from lingtext.core.errors import UserError


@contextlib.contextmanager
def connected(address: str, module: str, extra: str) -> Iterator[ModuleType]:
    """Yields the `ray` package, connected to `address`, unless the program has its own connection, which is kept.

    `module` is the part of Ray that the caller needs, and `extra` is the extra of lingtext that installs it.
    """
    if (os.environ.get("RAY_ADDRESS") if address == "auto" else address) == "local":  # Ray would start one
        raise UserError("--ray takes a cluster that is running. Without it, the work is done on this machine.")
    try:
        ray, _ = importlib.import_module("ray"), importlib.import_module(module)
    except ImportError:
        raise UserError(f"--ray needs Ray: pip install '.[{extra}]'.") from None
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"There is no Ray cluster at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()

"""How lingtext tells users what they can fix, and what it has decided for them."""

import contextlib
import functools
import importlib
import logging
from collections.abc import Iterator
from types import ModuleType


class UserError(ValueError):
    """A mistake in a config, a file or a command, which the user can fix.

    The command line prints the message without a traceback.
    """


class Stopped(KeyboardInterrupt):
    """Raised once a signal has made training save a checkpoint and stop. The argument is the signal's number."""


@functools.lru_cache(maxsize=1000)
def notice(message: str) -> None:
    """Logs a warning only the first time that it is given, since a file may be read several times."""
    logging.getLogger("lingtext").warning("%s", message)


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Prefixes the message of any UserError raised in the block with `place`, unless that is empty."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from None


def import_extra(name: str) -> ModuleType:
    """Imports a package of the `encoder` extra, or raises a UserError that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(
            f"An encoder needs {name}. Install the whole lingtext package with its extra: pip install '.[encoder]'"
        ) from None

"""How lingtext tells users what they can fix, and what it has decided for them."""

import contextlib
import functools
import importlib
import logging
from collections.abc import Iterator
from types import ModuleType


class UserError(ValueError):
    """A mistake in a config, a file or a command. The command line prints it without a traceback."""


class Stopped(KeyboardInterrupt):
    """Training has saved a checkpoint and stopped, because of the signal whose number this holds."""


@functools.lru_cache(maxsize=1000)
def notice(message: str) -> None:
    """Warns once, although a file may be read several times."""
    logging.getLogger("lingtext").warning("%s", message)


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Starts the message of any UserError inside with the place that it concerns, unless that is empty."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from None


def import_extra(name: str) -> ModuleType:
    """Imports a package of the `encoder` extra, or raises a UserError that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(f"An encoder needs {name}. Install the extra: pip install '.[encoder]'") from None

"""How lingtext tells users what they can fix, and what it has decided for them."""

import contextlib
import errno
import importlib
import logging
import os
import re
from collections.abc import Iterator
from types import ModuleType

_MOST_REMEMBERED = 1000
given_notices: set[str] = set()
_jobs_under_way = 0


class UserError(ValueError):
    """A mistake in a config, a file or a command, which the user can fix.

    The command line prints the message without a traceback.
    """


class Stopped(KeyboardInterrupt):
    """Raised once a signal has made training save a checkpoint and stop. The argument is the signal's number."""


def notice(message: str) -> None:
    """Logs a warning only the first time that a job gives it, since a file may be read several times."""
    if message not in given_notices:
        if len(given_notices) >= _MOST_REMEMBERED:
            given_notices.clear()
        given_notices.add(message)
        logging.getLogger("lingtext").warning("%s", message)


@contextlib.contextmanager
def new_job() -> Iterator[None]:
    """Lets every notice be given again, unless this job is a part of another. It also works as a decorator."""
    global _jobs_under_way
    if not _jobs_under_way:
        given_notices.clear()
    _jobs_under_way += 1
    try:
        yield
    finally:
        _jobs_under_way -= 1


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Prefixes the message of any UserError raised in the block with `place`, unless that is empty."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from None


@contextlib.contextmanager
def writing(target: str | os.PathLike[str], draft: os.PathLike[str] | None = None) -> Iterator[None]:
    """Makes a write that fails in the block name `target` and the cause. `draft` is a temporary file written for it.

    The system names a file that it cannot open, but not one that fills the disk.
    """
    try:
        yield
    except OSError as error:
        if error.filename is None and re.search(r"\d+ requested and \d+ written", str(error)):  # NumPy drops the cause
            raise OSError(errno.ENOSPC, "The disk is full, or the file is too large", os.fspath(target)) from None
        is_unnamed = error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if error.errno and (is_unnamed or (draft and str(error.filename) == os.fspath(draft))):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(target)) from None
        raise


def import_extra(name: str) -> ModuleType:
    """Imports a package of the `encoder` extra, or raises a UserError that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(
            f"An encoder needs {name}. Install the whole lingtext package with its extra: pip install '.[encoder]'"
        ) from None

"""Reads environment variables, and sets them for the length of a block."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from lingtext.core.errors import UserError


def whole_number(name: str, default: int = 0) -> int:
    """Returns a variable's value, which must be a whole number from 1, or `default` if it is not set."""
    if not (value := os.environ.get(name)):
        return default
    if not value.isdecimal() or int(value) < 1:
        raise UserError(f"{name} is {value!r}, but must be a whole number from 1.")
    return int(value)


@contextlib.contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets the variables inside the block, and then restores what they were."""
    originals = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(originals)


def environment_defaults(variables: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
    """Works like `environment_with`, but leaves alone any variable that the user has set."""
    return environment_with({name: value for name, value in variables.items() if name not in os.environ})

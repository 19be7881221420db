"""The one exception that means "the user can fix this"."""

import contextlib
from collections.abc import Iterator


class UserError(ValueError):
    """A mistake in a config, a file or a command. The command line prints it without a traceback."""


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Starts the message of any UserError inside with the place that it concerns, unless that is empty."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from None

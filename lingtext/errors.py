"""The one exception that means "the user can fix this"."""


class UserError(ValueError):
    """A mistake in a config, a file or a command. The command line prints it without a traceback."""

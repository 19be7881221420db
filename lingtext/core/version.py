"""The version of this release, and that of the format in which it saves models and work folders."""

__version__ = "0.1.0"
FORMAT = 3

"""Compiled loops over plain arrays. Nothing here knows about configs, files or texts as strings."""

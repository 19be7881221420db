"""Configs as users write them, and their conversion to the typed settings that the rest of lingtext reads."""

from lingtext.config.identity import default_workdir, identity
from lingtext.config.resolving import defaults, flatten, load, resolve, settings_of

__all__ = ["default_workdir", "defaults", "flatten", "identity", "load", "resolve", "settings_of"]
